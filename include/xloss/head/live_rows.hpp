#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include <xloss/cpu/convert.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A second description of an array's elements.
inline array_argument reference_to(const array_argument& a) {
    array_argument same{typed_name(a), a.as_rows(0, 1).data, a.footprint().layout, size_of(a.type)};
    same.stays_on_host = a.stays_on_host;
    return same;
}

inline std::vector<array_argument> references_to(std::span<const array_argument> arrays) {
    std::vector<array_argument> all;
    for (const array_argument& a : arrays) all.push_back(reference_to(a));
    return all;
}

/// Which rows of an array take part in a product. It moves those between the array and consecutive places in
/// a buffer, which needs `slack` numbers to spare.
class live_rows {
public:
    static constexpr std::size_t slack = max_block_rows;

    /// The rows [begin, end), which are all live at first.
    explicit live_rows(std::size_t begin = 0, std::size_t end = 0)
        : begin_(begin), is_live_(end - begin, true) {}

    void set(std::size_t row, bool is_live) { is_live_[row - begin_] = is_live; }
    bool operator[](std::size_t row) const { return is_live_[row - begin_]; }

    std::size_t count(std::size_t first, std::size_t end) const {
        std::size_t live = 0;
        for (std::size_t row = first; row < end; ++row) live += (*this)[row] ? 1U : 0U;
        return live;
    }

    /// Calls `f(row, count, place)` for each run of up to `most` live rows in [first, end), and `dead(row)`
    /// for the others. `place` counts the live rows before it.
    void each_run(std::size_t first, std::size_t end, std::size_t most, auto f, auto dead) const {
        for (std::size_t row = first, place = 0; row < end;) {
            std::size_t run = 0;
            while (run < most && row + run < end && (*this)[row + run]) ++run;
            run != 0 ? f(row, run, place) : dead(row);
            place += run;
            row += std::max<std::size_t>(run, 1);
        }
    }

    template <class T>
    void gather(const array_argument& a, std::size_t first, std::size_t end, T* to) const {
        const std::size_t width = a.rows.width;
        if (width == 0) return;
        const auto read = [&](std::size_t row, std::size_t count, std::size_t place) {
            converter_for<T, real_elements>.read(a, row, count, width, to + place * width);
        };
        each_run(first, end, longest_run(width), read, [](std::size_t /*row*/) {});
    }

    /// The inverse, for a gradient. That of a dead row is 0.
    template <class T>
    void scatter(const array_argument& a, std::size_t first, std::size_t end, const T* from) const {
        const std::size_t width = a.rows.width;
        if (width == 0) return;
        const converter<T>& convert = converter_for<T, real_elements>;
        const simd::scratch<T> zeros(width + slack);
        std::fill_n(zeros.data(), width + slack, T{0});
        const auto write = [&](std::size_t row, std::size_t count, std::size_t place) {
            convert.write(a, row, count, width, from + place * width);
        };
        each_run(first, end, longest_run(width), write, [&](std::size_t row) {
            if (a.is == role::grad) convert.write(a, row, 1, width, zeros.data());
        });
    }

private:
    /// A conversion may take a buffer as large as its rows.
    static std::size_t longest_run(std::size_t width) {
        return std::max<std::size_t>((1U << 15U) / width, 1);
    }

    std::size_t begin_;
    std::vector<bool> is_live_;
};

}  // namespace xloss::detail::XLOSS_ISA
