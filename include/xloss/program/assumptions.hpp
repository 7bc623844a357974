#pragma once

#include <algorithm>
#include <initializer_list>
#include <iterator>

#include <xloss/program/graph.hpp>

namespace xloss::detail {

struct interval {
    double low = 0, high = 0;

    constexpr bool contains(double x) const { return low <= x && x <= high; }
};

/// What a specialised program takes for granted about the formula's numbers, which are run-time values. The 1
/// in `1 - sigmoid(x)` might be any number, so the general program allows for all. A kernel compiles both,
/// and each call takes the specialised one if its numbers are as assumed.
struct assumptions {
    bool allowed = false;  ///< whether this is the specialised program
    bool wanted = false;   ///< whether a rewrite of the general program could have used an assumption
    bool closed = false;   ///< set in derivatives, so that a gradient never changes which program runs

    struct {
        int parameter = 0;
        interval range;
    } list[32]{};
    int size = 0;

    constexpr bool hold_for(const double* parameters) const {
        return std::all_of(list, list + size,
                           [&](const auto& a) { return a.range.contains(parameters[a.parameter]); });
    }

    /// Whether the instruction is 0, assuming that its parameters are 1.
    constexpr bool is_zero(const graph& code, int id) { return lies_in(code, id, {0, 0}, {1, 1}); }

    /// Whether it is positive and far from the ends of float's range, assuming that its parameters are.
    constexpr bool is_positive(const graph& code, int id) {
        return lies_in(code, id, {1e-30, 1e30}, {1e-14, 1e14});
    }

private:
    static constexpr interval unknown{-1e100, 1e100};

    constexpr bool lies_in(const graph& code, int id, interval target, interval parameters) {
        if (!code[id].constant) return false;
        const interval found = bounds(code, id, parameters);
        return target.contains(found.low) && target.contains(found.high) && assume(code, id, parameters);
    }

    constexpr bool assume(const graph& code, int id, interval range) {
        if (id == none) return true;
        const auto [a, b, c] = code[id].operands;
        if (code[id].code != op::parameter) return assume(code, a, range) && assume(code, b, range);
        for (int i = 0; i < size; ++i) {
            const auto [low, high] = list[i].range;
            if (list[i].parameter == code[id].index && range.contains(low) && range.contains(high))
                return true;
        }
        if (closed || size == static_cast<int>(std::size(list))) return false;
        if (allowed) list[size++] = {code[id].index, range};
        wanted = !allowed;
        return allowed;
    }

    /// Bounds an instruction by interval arithmetic. Whatever may be infinite or NaN is `unknown`.
    static constexpr interval bounds(const graph& code, int id, interval parameters) {
        const instruction& inst = code[id];
        if (inst.code == op::parameter) return parameters;
        if (inst.code == op::width) return {1, 1e10};
        if (inst.code == op::literal)
            return is_known({inst.value, inst.value}) ? interval{inst.value, inst.value} : unknown;
        if (inst.operands[0] == none) return unknown;
        const interval a = bounds(code, inst.operands[0], parameters);
        if (inst.code == op::negate) return {-a.high, -a.low};
        if (inst.operands[1] == none || !is_known(a)) return unknown;
        const interval b = bounds(code, inst.operands[1], parameters);
        if (!is_known(b)) return unknown;
        switch (inst.code) {
            case op::add: return {a.low + b.low, a.high + b.high};
            case op::subtract: return {a.low - b.high, a.high - b.low};
            case op::multiply: return product(a, b);
            case op::divide:
                return b.low < 1e-100 && b.high > -1e-100 ? unknown : product(a, {1 / b.high, 1 / b.low});
            default: return unknown;
        }
    }

    static constexpr bool is_known(interval x) { return unknown.low < x.low && x.high < unknown.high; }

    static constexpr interval product(interval a, interval b) {
        const std::initializer_list<double> corners{a.low * b.low, a.low * b.high, a.high * b.low,
                                                    a.high * b.high};
        return {std::min(corners), std::max(corners)};
    }
};

}  // namespace xloss::detail
