#include <cmath>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

/// The gradient passes straight through, as no derivative of the value would.
struct straight_step {
    static constexpr auto value(auto x) { return where(x > 0, 1, 0 * x); }
    static constexpr auto derivative(auto /*x*/) { return 1; }
};

/// x, with its gradient times s. If s is a reduction, a plain mean needs a second stage for its gradient
/// alone.
struct scaled_slope {
    static constexpr auto value(auto x, auto /*s*/) { return x; }
    static constexpr auto derivative(auto /*x*/, auto s) { return partials(s, 0); }
};

constexpr auto rescaled =
    mean(square(primitive<scaled_slope>{}(pred, max(abs(pred)) + mean(abs(pred))) - truth));

struct distance {
    static constexpr auto value(auto a, auto b) { return sqrt(square(a) + square(b)); }
    static constexpr auto derivative(auto a, auto b) { return partials(a / value(a, b), b / value(a, b)); }
};

struct hyperbolic_sine {
    static double value(double x) { return std::sinh(x); }
    static double derivative(double x) { return std::cosh(x); }
};

struct scaled_exp {
    static double value(double a, double b) { return a * std::exp(b); }
    static auto derivative(double a, double b) { return partials(std::exp(b), value(a, b)); }
};

constexpr auto twice = let(2 * pred - truth, [](auto e) { return mean(square(e)) + square(mean(e)); });
constexpr auto nested = let(3 * pred, 0.5, mean(truth), [](auto p, auto half, auto centre) {
    return let(p - centre, half, [](auto e, auto h) { return h * mean(square(e + 0.25)); });
});

const role pair[] = {{truth, moderate}, {pred, moderate}};
const role apart[] = {{truth, moderate}, {pred, positives}};

const bool enrolled = enrol_packed(
    entry(FORMULA(twice), pair, cancelling,
          [](exact t, exact p) { return mean(square(2 * p - t)) + square(mean(2 * p - t)); }),
    entry(FORMULA(nested), pair, cancelling,
          [](exact t, exact p) { return mean(square(3 * p - mean(t) + 0.25)) / 2; }),
    entry(FORMULA(mean(primitive<straight_step>{}(pred)*truth)), pair, cancelling,
          [](exact t, exact p) { return mean(t * ((p > 0) + (p - frozen(p)))); }),
    entry(FORMULA(rescaled), pair, cancelling,
          [](exact t, exact p) {
              return mean(square(frozen(p) + (p - frozen(p)) * frozen(max(abs(p)) + mean(abs(p))) - t));
          }),
    entry(FORMULA(mean(primitive<distance>{}(truth, pred))), apart, relative,
          [](exact t, exact p) { return mean(sqrt(t * t + p * p)); }),
    entry(FORMULA(mean(primitive<hyperbolic_sine>{}(pred)*truth)), pair, cancelling,
          [](exact t, exact p) { return mean(t * sinh(p)); }),
    entry(FORMULA(mean(primitive<scaled_exp>{}(pred, mean(truth)))), pair, cancelling,
          [](exact t, exact p) { return mean(p) * exp(mean(t)); }));

template <class F>
constexpr int instructions = detail::compiled<F, boost::mp11::mp_list<>>::value.code.size;

}  // namespace

TEST_CASE("let computes a term once, where writing it twice would not", "[formula]") {
    constexpr auto e = 2 * pred - truth;
    using written_twice = decltype(mean(square(e)) + square(mean(e)));
    STATIC_REQUIRE(instructions<std::remove_const_t<decltype(twice)>> < instructions<written_twice>);
}
