#pragma once

#include <cstddef>
#include <numbers>

#include <xloss/catalogue/checks.hpp>

// Losses on a predicted box p and a target box t. A row is x₁, y₁, x₂, y₂, and a call throws for any other
// width. As in torchvision, each denominator has 1e-7 added, and corners are taken in the order given. Where
// two edges coincide they share the gradient equally.

namespace xloss {

namespace detail::ops {

struct box_op {
    static constexpr std::size_t least_width = 4, most_width = 4;
    static constexpr auto value(auto corners) { return corners; }
};

}  // namespace detail::ops

namespace detail::box {

inline constexpr double epsilon = 1e-7;

/// `body(t, p)`, for a loss's two arguments.
constexpr auto of(const expression auto& t, const expression auto& p, auto body) {
    return let(target_for(t, p), over_row<ops::box_op>(prediction(p)), body);
}

// `Axis` is 0 for x and 1 for y.

template <std::size_t Axis>
constexpr auto side(auto b) {
    return column<Axis + 2>(b) - column<Axis>(b);
}

/// A side of the intersection.
template <std::size_t Axis>
constexpr auto shared_side(auto t, auto p) {
    return relu(minimum(column<Axis + 2>(t), column<Axis + 2>(p)) -
                maximum(column<Axis>(t), column<Axis>(p)));
}

/// A side of the smallest box that encloses both.
template <std::size_t Axis>
constexpr auto enclosing_side(auto t, auto p) {
    return maximum(column<Axis + 2>(t), column<Axis + 2>(p)) - minimum(column<Axis>(t), column<Axis>(p));
}

/// How far the centre of p lies from that of t.
template <std::size_t Axis>
constexpr auto centre_offset(auto t, auto p) {
    return 0.5 * ((column<Axis>(p) - column<Axis>(t)) + (column<Axis + 2>(p) - column<Axis + 2>(t)));
}

constexpr auto own_area(auto b) { return side<0>(b) * side<1>(b); }
constexpr auto intersection(auto t, auto p) { return shared_side<0>(t, p) * shared_side<1>(t, p); }
constexpr auto union_area(auto t, auto p) { return own_area(t) + own_area(p) - intersection(t, p); }
constexpr auto iou(auto t, auto p) { return intersection(t, p) / (union_area(t, p) + epsilon); }

/// atan(w / h). A box with no height has the limit, and a point has the angle 0 and no gradient.
constexpr auto aspect_angle(auto b) {
    return let(side<0>(b), side<1>(b),
               [](auto w, auto h) { return atan2(where(h < 0, -w, w), where(h < 0, -h, h + 0)); });
}

/// The squared distance between the centres, over the squared diagonal of the enclosing box.
constexpr auto distance_penalty(auto t, auto p) {
    return (square(centre_offset<0>(t, p)) + square(centre_offset<1>(t, p))) /
           (square(enclosing_side<0>(t, p)) + square(enclosing_side<1>(t, p)) + epsilon);
}

}  // namespace detail::box

/// 1 - IoU, the intersection over the union. Boxes that do not overlap have no gradient.
constexpr auto iou_loss(const expression auto& target, const expression auto& predicted) {
    return detail::box::of(target, predicted, [](auto t, auto p) { return 1 - detail::box::iou(t, p); });
}

/// 1 - IoU + (C - union) / C, for the area C of the enclosing box (Rezatofighi et al., 2019).
constexpr auto giou_loss(const expression auto& target, const expression auto& predicted) {
    using namespace detail::box;
    return of(target, predicted, [](auto t, auto p) {
        const auto enclosing = enclosing_side<0>(t, p) * enclosing_side<1>(t, p);
        return 1 - iou(t, p) + (enclosing - union_area(t, p)) / (enclosing + epsilon);
    });
}

/// 1 - IoU + d² / c², for the distance d between the centres and the diagonal c of the enclosing box (Zheng
/// et al., 2020).
constexpr auto diou_loss(const expression auto& target, const expression auto& predicted) {
    using namespace detail::box;
    return of(target, predicted, [](auto t, auto p) { return 1 - iou(t, p) + distance_penalty(t, p); });
}

/// `diou_loss` + αv, where v is 4/π² times the squared difference of the boxes' atan(width / height), and
/// α = v / (1 - IoU + v) passes no gradient (Zheng et al., 2020). A box that is a point has the angle 0.
constexpr auto ciou_loss(const expression auto& target, const expression auto& predicted) {
    using namespace detail::box;
    return of(target, predicted, [](auto t, auto p) {
        return let(1 - iou(t, p), square(2 * std::numbers::inv_pi * (aspect_angle(t) - aspect_angle(p))),
                   [](auto miss, auto v) { return miss + stop_gradient(v / (miss + v + epsilon)) * v; }) +
               distance_penalty(t, p);
    });
}

}  // namespace xloss
