#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <xloss/array/shape.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// A bit for each axis.
using axis_set = unsigned;

constexpr axis_set axes_from(std::size_t first) { return ~axis_set{0} << first; }

/// Which of some axes varies fastest as their entries are numbered.
enum class fastest : bool { last, first };

/// Some axes of a layout, whose entries are numbered as one. Those come in runs that are evenly spaced: `x[:,
/// :-1]` has one for each entry of its first axis.
struct merged_axes {
    std::ptrdiff_t stride = 1;   ///< within a run
    std::size_t run = SIZE_MAX;  ///< its length, if there are several
    axis_set outer = 0;          ///< the axes that number the runs
    fastest order = fastest::last;

    constexpr bool is_even() const { return outer == 0; }

    /// How many of `most` entries from `first` on lie in one run.
    constexpr std::size_t in_run(std::size_t first, std::size_t most) const {
        return is_even() ? most : std::min(most, run - first % run);
    }
};

/// Where an array's elements lie relative to its first. Strides count elements and have any sign; that of
/// an axis of length 1 means nothing.
struct layout {
    using stride_list = std::array<std::ptrdiff_t, xloss::shape::max_rank>;

    // Were this constexpr, gcc would clear the whole with `rep stos`, which costs as much as all of staging.
    XLOSS_PER_ISA layout() : strides{} {}
    XLOSS_PER_ISA constexpr layout(const xloss::shape& lengths, const stride_list& steps = {})
        : shape(lengths), strides(steps) {}

    xloss::shape shape;
    stride_list strides;

    constexpr void push_back(length n, std::ptrdiff_t stride) {
        shape.push_back(n);
        strides[shape.rank() - 1] = stride;
    }

    constexpr std::ptrdiff_t extent(std::size_t axis) const {
        return static_cast<std::ptrdiff_t>(shape[axis]);
    }

    /// Some axes taken as one. If they hold one entry, their stride is `lone`.
    XLOSS_PER_ISA constexpr merged_axes merge(axis_set axes, std::ptrdiff_t lone,
                                              fastest order = fastest::last) const {
        merged_axes merged{lone};
        std::ptrdiff_t entries = 1;
        for (std::size_t k = 0; k < shape.rank(); ++k) {
            const std::size_t axis = kth_fastest(k, order);
            if ((axes >> axis & 1U) == 0 || shape[axis] == 1) continue;
            if (entries == 1) merged.stride = strides[axis];
            if (strides[axis] != merged.stride * entries)
                return {merged.stride, static_cast<std::size_t>(entries), axes, order};
            entries *= extent(axis);
            axes &= ~(axis_set{1} << axis);
        }
        return merged;
    }

    constexpr std::ptrdiff_t offset_of(const merged_axes& axes, std::size_t index) const {
        if (axes.is_even()) [[likely]]
            return static_cast<std::ptrdiff_t>(index) * axes.stride;
        std::ptrdiff_t offset = static_cast<std::ptrdiff_t>(index % axes.run) * axes.stride;
        for (std::size_t k = 0, rest = index / axes.run; rest != 0 && k < shape.rank(); ++k) {
            const std::size_t axis = kth_fastest(k, axes.order);
            if ((axes.outer >> axis & 1U) == 0) continue;
            offset += static_cast<std::ptrdiff_t>(rest % shape[axis]) * strides[axis];
            rest /= shape[axis];
        }
        return offset;
    }

    /// Gives the offsets of consecutive entries. It divides only where two axes start again.
    class cursor {
    public:
        constexpr cursor(const layout& of, const merged_axes& axes, std::size_t first)
            : of_(of), axes_(axes), index_(first) {}

        constexpr std::ptrdiff_t operator()() {
            if (left_in_run_ == 0) next_run();
            --left_in_run_;
            ++index_;
            return std::exchange(offset_, offset_ + axes_.stride);
        }

    private:
        constexpr void next_run() {
            if (runs_left_ != 0) {
                --runs_left_;
                offset_ += skip_;
                left_in_run_ = axes_.run;
                return;
            }
            offset_ = of_.offset_of(axes_, index_);
            left_in_run_ = axes_.in_run(index_, SIZE_MAX);
            if (axes_.is_even()) return;
            const merged_axes runs = of_.merge(axes_.outer, 0, axes_.order);
            runs_left_ = runs.in_run(index_ / axes_.run, SIZE_MAX) - 1;
            skip_ = runs.stride - static_cast<std::ptrdiff_t>(axes_.run) * axes_.stride;
        }

        const layout& of_;
        merged_axes axes_;
        std::size_t index_, left_in_run_ = 0, runs_left_ = 0;
        std::ptrdiff_t offset_ = 0, skip_ = 0;
    };

    constexpr std::size_t kth_fastest(std::size_t k, fastest order) const {
        return order == fastest::first ? k : shape.rank() - 1 - k;
    }

    /// The same elements, without the axes of length 1.
    layout squeezed() const {
        layout result;
        for (std::size_t axis = 0; axis < shape.rank(); ++axis) {
            if (shape[axis] != 1) result.push_back(shape[axis], strides[axis]);
        }
        return result;
    }

    /// Calls `visit(offset, stride, count)` for each run of elements along the last axis, in row-major order.
    template <class Visit>
    XLOSS_PER_ISA void for_each_run(Visit visit) const {
        const std::size_t rank = shape.rank();
        const std::ptrdiff_t n = rank == 0 ? 1 : extent(rank - 1), stride = rank == 0 ? 0 : strides[rank - 1];
        stride_list position{};
        std::ptrdiff_t offset = 0;
        for (std::size_t left = shape.count(); left != 0; left -= static_cast<std::size_t>(n)) {
            visit(offset, stride, n);
            for (std::size_t axis = std::max<std::size_t>(rank, 1) - 1; axis-- > 0;) {
                offset += strides[axis];
                if (++position[axis] < extent(axis)) break;
                offset -= position[axis] * strides[axis];
                position[axis] = 0;
            }
        }
    }
};

XLOSS_PER_ISA constexpr layout row_major(const shape& lengths) {
    layout dense{lengths};
    std::size_t stride = 1;
    for (std::size_t axis = lengths.rank(); axis-- > 0;) {
        dense.strides[axis] = static_cast<std::ptrdiff_t>(stride);
        stride *= lengths[axis];
    }
    return dense;
}

/// Whether elements that do not repeat fill the memory from the origin on, in any order of the axes.
inline bool is_dense(const layout& a) {
    std::ptrdiff_t last = 0;
    for (std::size_t axis = 0; axis < a.shape.rank(); ++axis) {
        if (a.strides[axis] < 0) return false;
        last += (a.extent(axis) - 1) * a.strides[axis];
    }
    return static_cast<std::size_t>(last) + 1 == a.shape.count();
}

}  // namespace xloss::detail
