#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

#include <xloss/program/polygamma.hpp>
#include <xloss/program/statements.hpp>

// Runs statements on any vector type `V`, whose operations are found by argument-dependent lookup. The loops
// around them, and all memory, belong to a kernel.

namespace xloss::detail {

template <class T>
inline constexpr T infinite = std::numeric_limits<T>::infinity();
template <class T>
inline constexpr T no_number = std::numeric_limits<T>::quiet_NaN();

/// x if it is infinite, and otherwise NaN, which equals nothing.
template <class V>
XLOSS_PORTABLE V only_infinite(const V& x) {
    return select(abs(x) == V(infinite<typename V::value_type>), x, V(no_number<typename V::value_type>));
}

/// An opcode of one or two operands. One of a single operand ignores `b`. For a reduction, `a` is the total
/// so far and `b` the next term.
template <op Code, class A, class B>
XLOSS_PORTABLE auto execute(const A& a, [[maybe_unused]] const B& b) {
    // clang-format off
    if constexpr (Code == op::add || Code == op::sum) return a + b;
    else if constexpr (Code == op::subtract) return a - b;
    else if constexpr (Code == op::max_shift) return drop(a == only_infinite(b), a - b);
    else if constexpr (Code == op::multiply) return a * b;
    else if constexpr (Code == op::divide) return a / b;
    else if constexpr (Code == op::negate) return -a;
    else if constexpr (Code == op::abs) return abs(a);
    else if constexpr (Code == op::copysign) return copysign(a, b);
    else if constexpr (Code == op::round) return round(a);
    else if constexpr (Code == op::larger) return larger(a, b);
    else if constexpr (Code == op::smaller) return smaller(a, b);
    else if constexpr (Code == op::keep) return keep(a, b);
    else if constexpr (Code == op::drop) return drop(a, b);
    else if constexpr (Code == op::sqrt) return sqrt(a);
    else if constexpr (Code == op::exp) return exp(a);
    else if constexpr (Code == op::exp_nonpositive) return exp_nonpositive(a);
    else if constexpr (Code == op::expm1_small) return expm1_small(a);
    else if constexpr (Code == op::log) return log(a);
    else if constexpr (Code == op::log_sum) return log_sum(a, b);
    else if constexpr (Code == op::log1p) return log1p(a);
    else if constexpr (Code == op::log1p_unit) return log1p_unit(a);
    else if constexpr (Code == op::sin) return sin(a);
    else if constexpr (Code == op::cos) return cos(a);
    else if constexpr (Code == op::atan) return atan(a);
    else if constexpr (Code == op::erf) return erf(a);
    else if constexpr (Code == op::lgamma) return lgamma(a);
    else if constexpr (Code == op::digamma) return polygamma<0>(a);
    else if constexpr (Code == op::trigamma) return polygamma<1>(a);
    else if constexpr (Code == op::less) return a < b;
    else if constexpr (Code == op::less_equal) return a <= b;
    else if constexpr (Code == op::equal) return a == b;
    else if constexpr (Code == op::not_equal) return a != b;
    else if constexpr (Code == op::both) return a & b;
    else if constexpr (Code == op::either) return a | b;
    else if constexpr (Code == op::invert) return !a;
    else if constexpr (Code == op::nanmax) return larger(b, a);
    else if constexpr (Code == op::max) return select(b != b, b, larger(b, a));  // NOLINT(misc-redundant-expression)
    // clang-format on
}

/// The total of a reduction over no elements.
template <op Code, class T>
inline constexpr T identity_of = Code == op::sum ? T{0} : -std::numeric_limits<T>::infinity();

/// x as a `T`. Converting what is outside its range would be undefined, and makes nvcc warn.
template <class T>
constexpr T rounded_to(double x) {
    using limits = std::numeric_limits<T>;
    if (x != x) return limits::quiet_NaN();  // NOLINT(misc-redundant-expression): nvcc cannot order a NaN
    if (x > limits::max() || x < limits::lowest()) return x > 0 ? limits::infinity() : -limits::infinity();
    return x != 0 && -limits::denorm_min() < x && x < limits::denorm_min() ? 0 : static_cast<T>(x);
}

template <class V>
XLOSS_INLINE V each_lane(double (*function)(double, double, double), const V& a, const V& b, const V& c) {
    using T = typename V::value_type;
    T x[V::size], y[V::size], z[V::size];
    a.store(x);
    b.store(y);
    c.store(z);
    for (std::size_t lane = 0; lane < V::size; ++lane)
        x[lane] = static_cast<T>(function(x[lane], y[lane], z[lane]));
    return V::load(x);
}

template <op Code, std::uint64_t Literal, double (*Function)(double, double, double)>
struct arithmetic_statement {
    template <class V, class Result, class A, class B, class C>
    static XLOSS_PORTABLE void run(Result& result, [[maybe_unused]] A& a, [[maybe_unused]] B& b,
                                   [[maybe_unused]] C& c, int /*index*/, const void* /*io*/) {
        // clang-format off
        if constexpr (Code == op::literal) result = V(literal<typename V::value_type>);
        else if constexpr (Code == op::call) result = each_lane(Function, a, b, c);
        else if constexpr (Code == op::select) result = select(a, b, c);
        else if constexpr (Code == op::multiply_add) result = fma(a, b, c);
        else result = execute<Code>(a, b);
        // clang-format on
    }

    template <class T>
    static constexpr T literal = rounded_to<T>(std::bit_cast<double>(Literal));
};

/// A statement that the kernel's `io` object carries out. That needs only the members which its steps use.
template <action Does, op Code, int Index>
struct io_statement {
    template <class V, class Result, class A, class Io>
    static XLOSS_PORTABLE void run([[maybe_unused]] Result& result, [[maybe_unused]] A& a, A& /*b*/, A& /*c*/,
                                   [[maybe_unused]] int index, Io* io) {
        // clang-format off
        if constexpr (Code == op::parameter) result = io->parameter(index);
        else if constexpr (Code == op::width) result = io->width();
        else if constexpr (Code == op::seed) result = io->seed();
        else if constexpr (Code == op::row_input) result = io->template row_input<Index>();
        else if constexpr (Code == op::element_input) result = io->template element<Index>();
        else if constexpr (Code == op::column) result = io->column();
        else if constexpr (Does == action::divide_by_width) result = io->divide_by_width(a);
        else if constexpr (Does == action::read_row_value) reload(result, io->row_value(index));
        else if constexpr (Does == action::read_uniform_value) reload(result, io->uniform_value(index));
        else if constexpr (Does == action::read_scratch) reload(result, V::load(io->template scratch<Index>()));
        else if constexpr (Does == action::spill_row_value) io->spill(index, as_numbers<V>(a));
        else if constexpr (Does == action::spill_to_scratch) as_numbers<V>(a).store(io->template scratch<Index>());
        else if constexpr (Does == action::reduce) io->template reduce<Code>(index, a);
        else if constexpr (Does == action::write_gradient) io->template write_gradient<Index>(a);
        else if constexpr (Does == action::write_row_gradient) io->template write_row_gradient<Index>(a);
        else if constexpr (Does == action::write_range_check) io->write_range_check(index, a);
        else io->write_value(a);
        // clang-format on
    }

private:
    // In memory a condition is 1 or 0.
    template <class V, class Register>
    static XLOSS_PORTABLE V as_numbers(const Register& value) {
        if constexpr (std::is_same_v<Register, V>) {
            return value;
        } else {
            return keep(value, V(1));
        }
    }

    template <class Register, class V>
    static XLOSS_PORTABLE void reload(Register& result, const V& numbers) {
        if constexpr (std::is_same_v<Register, V>) {
            result = numbers;
        } else {
            result = numbers > V(0);
        }
    }
};

template <int Number, class T>
struct cell {
    T value;
};

template <class V, int Number>
using register_cell = cell<Number, std::conditional_t<Number % 2 != 0, typename V::mask, V>>;

template <class V, int... Numbers>
struct registers : register_cell<V, Numbers>... {};

/// Runs the statements once. `*Local<R>` is an uninitialised `R`, which holds their registers.
template <class V, template <class> class Local, bool FiniteShifts = false, class... S, class Io>
XLOSS_PORTABLE void run_statements(mp::mp_list<S...> /*statements*/, [[maybe_unused]] Io* io) {
    Local<registers<V, S::result...>> storage;
    [[maybe_unused]] auto& r = *storage;
    // Clang would refuse a fold of more than 256 terms.
    [[maybe_unused]] const int in_order[] = {
        0, (S::template runner<FiniteShifts>::template run<V>(
                static_cast<register_cell<V, S::result>&>(r).value,
                static_cast<register_cell<V, S::a>&>(r).value, static_cast<register_cell<V, S::b>&>(r).value,
                static_cast<register_cell<V, S::c>&>(r).value, S::index, io),
            0)...};
}

}  // namespace xloss::detail
