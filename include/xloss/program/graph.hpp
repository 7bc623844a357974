#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include <xloss/formula/opcode.hpp>

namespace xloss::detail {

/// The id of no instruction.
inline constexpr int none = -1;

/// Instructions in one program, value and gradient together. The largest catalogue loss needs about 150.
/// Half is room for the rewrites, which leave unused instructions behind.
inline constexpr int max_instructions = 2048;

/// Not constexpr, so that reaching it ends the compilation with this name in the message.
inline void the_formula_is_too_large_split_it_into_several_losses() {}

struct instruction {
    op code = op::literal;
    int operands[3] = {none, none, none};
    int index = 0;     ///< of the input or the parameter
    double value = 0;  ///< of the literal
    double (*function)(double, double, double) = nullptr;

    bool per_element = false;
    bool constant = false;  ///< whether it depends on the formula's numbers and the width alone
    bool bounded = false;   ///< whether no input can make it infinite
    bool seeded = false;    ///< whether it depends on the seed
    int stage = 0;          ///< how many reductions in series come before it can be computed

    grain rows = grain::constant;
    int phase = 0;  ///< how many reductions over the batch come in series before it can be computed
    int round = 0;  ///< and how many over groups, after the last of those
};

/// Instructions in topological order. Adding one that exists returns the old id, which is
/// common-subexpression elimination by hash-consing. Peephole rules simplify each first. They change no
/// result but the sign of a zero.
struct graph {
    instruction code[max_instructions]{};
    int size = 0;
    std::uint64_t labels = 0;  ///< a bit for each input that is one

    constexpr const instruction& operator[](int id) const { return code[id]; }

    constexpr int literal(double value) { return insert({.value = value}); }
    constexpr int leaf(op kind, int index = 0, grain rows = grain::constant) {
        return insert({.code = kind, .index = index, .rows = rows});
    }
    constexpr bool is_literal(int id) const { return code[id].code == op::literal; }
    constexpr bool is_literal(int id, double value) const {
        return is_literal(id) && code[id].value == value;
    }

    constexpr bool is_label(int id) const {
        return code[id].code == op::row_input && (labels >> code[id].index & 1U) != 0;
    }

    /// The instruction `kind(a, b, c)`. Conditions and numbers convert to what it takes.
    constexpr int emit(op kind, int a = none, int b = none, int c = none) {
        if (is_leaf(kind)) return leaf(kind, 0, grain_after(kind, grain::constant));
        if (kind == op::at) return at(number(a), b);
        const bool logical = kind == op::both || kind == op::either || kind == op::invert;
        a = logical || kind == op::select ? condition(a) : number(a);
        b = logical ? condition(b) : number(b);
        c = number(c);
        const int simpler = simplify(kind, a, b, c);
        return simpler != none ? simpler : insert({.code = kind, .operands = {a, b, c}});
    }

    constexpr int call(double (*function)(double, double, double), int a, int b, int c) {
        // Function pointers do not compare in every compiler's constant evaluation, so calls never merge.
        const instruction next{op::call, {number(a), number(b), number(c)}, size, 0, function};
        return insert(next);
    }

    /// a + b, as a fused multiply-add if either is a per-element product.
    constexpr int add_fused(int a, int b) {
        const auto is_product = [&](int id) { return code[id].code == op::multiply && code[id].per_element; };
        if (!is_product(b)) std::swap(a, b);
        return is_product(b) ? emit(op::multiply_add, code[b].operands[0], code[b].operands[1], a)
                             : emit(op::add, b, a);
    }

    /// A condition as 1 or 0; a number as it is.
    constexpr int number(int id) {
        return id != none && is_condition(code[id].code) ? emit(op::select, id, literal(1), literal(0)) : id;
    }

    /// `id` computed for one column alone: the same arithmetic, once a row, on gathered inputs.
    constexpr int at(int id, int label) {
        if (id == none || !code[id].per_element) return id;
        if (picked_[id].label == label + 1) return picked_[id].result;
        instruction picked = code[id];
        if (picked.code == op::column) return label;
        if (picked.code == op::element_input) {
            picked = {.code = op::gather, .operands = {label, none, none}, .index = picked.index};
        } else if (crosses_rows(picked.code)) {
            picked = {.code = op::gather, .operands = {label, id, none}};  // a sweep makes it an input
        } else {
            for (int& operand : picked.operands) operand = at(operand, label);
        }
        picked_[id] = {label + 1, insert(picked)};
        return picked_[id].result;
    }

    /// Adds an instruction as it is, unless the graph has it, and derives what follows from its operands.
    constexpr int insert(instruction next) {
        int& chain = newest_[hash(next)];
        for (int link = chain; link != 0; link = older_[link - 1]) {
            if (code[link - 1].code == next.code && are_alike(code[link - 1], next)) return link - 1;
        }

        next.per_element = next.code == op::element_input || next.code == op::column;
        next.seeded = next.code == op::seed;
        next.constant = next.code <= op::width || !is_leaf(next.code);
        next.stage = next.phase = next.round = 0;
        if (next.operands[0] != none) next.rows = grain::constant;
        for (const int operand : next.operands) {
            if (operand == none) continue;
            next.per_element |= code[operand].per_element;
            next.seeded |= code[operand].seeded;
            next.constant &= code[operand].constant;
            next.stage = std::max(next.stage, code[operand].stage);
            next.rows = std::max(next.rows, code[operand].rows);
            if (code[operand].phase > next.phase) next.round = 0;
            next.phase = std::max(next.phase, code[operand].phase);
            if (code[operand].phase == next.phase) next.round = std::max(next.round, code[operand].round);
        }
        if (next.code == op::gather) next.per_element = false;
        next.bounded = next.constant || is_bounded(next);
        if (is_reduction(next.code)) {
            next.per_element = false;
            ++next.stage;
        } else if (crosses_rows(next.code)) {
            next.rows = grain_after(next.code, next.rows);
            next.per_element = varies_along_row(next.code, next.per_element);
            next.constant = next.bounded = false;
            next.stage = 0;
            next.phase += reduces_batch(next.code);
            next.round = reduces_batch(next.code) ? 0 : next.round + reduces_group(next.code);
        }

        if (size == max_instructions) the_formula_is_too_large_split_it_into_several_losses();
        code[size] = next;
        older_[size] = chain;
        chain = ++size;
        return size - 1;
    }

private:
    constexpr int condition(int id) {
        return id == none || is_condition(code[id].code) ? id : emit(op::not_equal, id, literal(0));
    }

    /// x, if `id` is -x for each element. Such signs move outwards, until they cancel or leave the row.
    constexpr int negated(int id) const {
        return code[id].code == op::negate && code[id].per_element ? code[id].operands[0] : none;
    }

    constexpr int simplify(op kind, int a, int b, int c) {
        const instruction first = code[a];
        const int inside = first.operands[0];
        switch (kind) {
            case op::negate:
                if (first.code == op::literal && first.value != 0) return literal(-first.value);
                return first.code == op::negate ? inside : none;
            case op::abs: return first.code == op::negate ? emit(op::abs, inside) : none;
            case op::invert: return first.code == op::invert ? inside : none;
            case op::both:
            case op::either:
                if (a == b) return a;
                if (kind == op::either && first.code == op::both && (inside == b || first.operands[1] == b))
                    return b;
                if (first.code != op::invert || code[b].code != op::invert) return none;
                return emit(op::invert,
                            emit(kind == op::both ? op::either : op::both, inside, code[b].operands[0]));
            case op::multiply:
                if (is_literal(a, 1) || is_literal(b, 1)) return is_literal(a, 1) ? b : a;
                if (negated(a) != none) return emit(op::negate, emit(kind, negated(a), b));
                return negated(b) != none ? emit(op::negate, emit(kind, a, negated(b))) : none;
            case op::add:
                if (negated(b) != none) return emit(op::subtract, a, negated(b));
                return negated(a) != none ? emit(op::subtract, b, negated(a)) : none;
            case op::subtract:
                if (negated(b) != none) return emit(op::add, a, negated(b));
                return negated(a) != none ? emit(op::negate, emit(op::add, negated(a), b)) : none;
            case op::less: return negated(a) != none && is_literal(b, 0) ? emit(kind, b, negated(a)) : none;
            case op::select:
                if (first.code == op::invert) return emit(op::select, inside, c, b);
                if (first.code == op::not_equal && is_literal(inside) && is_literal(first.operands[1]))
                    return code[inside].value != code[first.operands[1]].value ? b : c;
                // A value that rows share has one adjoint for them all, which a finer condition cannot split.
                return b == c && (code[b].rows == grain::row || code[b].rows == grain::constant) ? b : none;
            case op::sum:
                if (negated(a) != none) return emit(op::negate, emit(kind, inside));
                return first.per_element ? none : emit(op::multiply, a, leaf(op::width));
            case op::max:
            case op::nanmax: return first.per_element ? none : a;
            default: return none;
        }
    }

    /// Whether no input can make the result infinite. A wrong false only adds a test for 0 to a gradient.
    constexpr bool is_bounded(const instruction& inst) const {
        const auto [a, b, c] = inst.operands;
        const auto bounded = [&](int id) { return id == none || code[id].bounded; };
        switch (inst.code) {
            case op::exp_nonpositive:
            case op::log1p_unit: return true;
            case op::copysign: return bounded(a);
            case op::divide: return bounded(a) && is_at_least_1(code[b]);
            default:
                if (is_leaf(inst.code) || is_costly(inst.code)) return false;
                return is_condition(inst.code) || (bounded(a) && bounded(b) && bounded(c));
        }
    }

    /// Recognises the denominators of `sigmoid`, `tanh` and `softmax`.
    constexpr bool is_at_least_1(const instruction& inst) const {
        const auto [a, b, c] = inst.operands;
        if (inst.code == op::sum) return code[a].code == op::exp_nonpositive;
        return inst.code == op::add && ((is_literal(a, 1) && code[b].code == op::exp_nonpositive) ||
                                        (is_literal(b, 2) && code[a].code == op::expm1_small));
    }

    // These two are single expressions, because clang limits the statements that a constant may take.

    /// It is symmetric in the first two operands, which may commute.
    static constexpr std::uint64_t hash(const instruction& x) {
        return (static_cast<std::uint64_t>(31 * (x.operands[0] + x.operands[1]) + x.operands[2] + x.index) +
                257 * static_cast<std::uint64_t>(x.code) + std::bit_cast<std::uint64_t>(x.value)) %
               buckets;
    }

    /// For two instructions of one opcode.
    static constexpr bool are_alike(const instruction& x, const instruction& y) {
        return x.index == y.index && x.operands[2] == y.operands[2] &&
               ((x.operands[0] == y.operands[0] && x.operands[1] == y.operands[1]) ||
                (x.operands[0] == y.operands[1] && x.operands[1] == y.operands[0] && commutes(x.code))) &&
               std::bit_cast<std::uint64_t>(x.value) == std::bit_cast<std::uint64_t>(y.value);
    }

    // The hash chains, and the last result of `at` for each id. They hold ids plus one, so that 0 is empty.
    static constexpr int buckets = 2039;  // a prime
    int newest_[buckets]{};
    int older_[max_instructions]{};
    struct {
        int label = 0;
        int result = 0;
    } picked_[max_instructions]{};
};

}  // namespace xloss::detail
