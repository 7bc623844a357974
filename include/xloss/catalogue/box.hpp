#pragma once

#include <cstddef>
#include <numbers>

#include <xloss/catalogue/checks.hpp>
#include <xloss/catalogue/series.hpp>

// Losses on a predicted box p and a target box t. A row is x₁, y₁, x₂, y₂, and a call throws for any other
// width. As in torchvision, each denominator has 1e-7 added, and corners are taken in the order given. Where
// two edges coincide they share the gradient equally.

namespace xloss {

namespace detail::ops {

struct box_op {
    static constexpr std::size_t least_width = 4, most_width = 4;
    static constexpr auto value(auto corners) { return corners; }
};

/// tan(θ/2) from tan θ.
struct half_angle_op {
    static constexpr auto value(auto x) { return x / (1 + raw<op::sqrt>(fused(x, x, 1))); }
};

/// atan x for |x| up to tan(π/16), by Gregory's series.
struct small_atan_op {
    static constexpr double coefficient(std::size_t k) {
        return (k % 2 == 0 ? 1 : -1) / static_cast<double>(2 * k + 1);
    }
    static constexpr auto value(auto x) { return x * power_series<11>(x * x, coefficient); }
};

/// atan(w / h). A box with no height has the limit, and a point has the angle 0 and no gradient.
struct aspect_angle_op {
    static constexpr auto value(auto w, auto h) {
        const auto is_wide = abs(w) > abs(h);
        const auto tangent = where(is_wide, h, w) / where(is_wide, w, where(h == 0, 1, h));
        const auto angle = 4 * make<small_atan_op>(make<half_angle_op>(make<half_angle_op>(tangent)));
        return where(is_wide, raw<op::copysign>(std::numbers::pi / 2, tangent) - angle, angle);
    }
    static constexpr auto derivative(auto w, auto h) {
        const auto diagonal = w * w + h * h;
        return partials(where(diagonal == 0, 0, h / diagonal), where(diagonal == 0, 0, -w / diagonal));
    }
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
constexpr auto aspect_angle(auto b) { return primitive<ops::aspect_angle_op>{}(side<0>(b), side<1>(b)); }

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
