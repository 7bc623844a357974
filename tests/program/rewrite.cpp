#include <numbers>

#include "harness/enrol.hpp"
#include "harness/judge.hpp"
#include "harness/sweep.hpp"
#include "interpret.hpp"

using namespace xloss;
using namespace harness;

// Each spelling is held to a form that is stable by hand, in long double, where the spelling itself overflows
// or cancels. Both of its programs are: the general one, and the specialised one where its numbers allow.

namespace {

using xloss::detail::program;

struct programs {
    std::vector<const char*> names;
    std::vector<double> numbers;
    const program *general, *specialised;
};

template <class T>
outcome<T> interpret(const program& p, const programs& f, const subject& s, const batch<T>& b) {
    outcome<T> found{0, {}, b.inputs};
    std::vector<std::size_t> places;
    for (const char* name : f.names)
        places.push_back(
            static_cast<std::size_t>(std::ranges::find(s.inputs, name, &role::name) - s.inputs.begin()));
    for (std::size_t row = 0; row < b.rows(); ++row) {
        std::vector<std::span<const T>> inputs;
        for (const std::size_t place : places) inputs.push_back(b.inputs[place][row]);
        interpreter<T> result(p.code, f.numbers.data(), inputs, b.inputs.back().step());
        found.rows.push_back(result(p.value, 0));
        for (std::size_t i = 0; i < places.size(); ++i) {
            for (std::size_t column = 0; T & slope : found.gradients[places[i]][row])
                slope = result(p.gradients[i], column++);
        }
    }
    return found;
}

template <class T>
void judge(verdict& errors, const program& p, const programs& f, const subject& s) {
    engine random(7);
    const std::size_t width = s.least_width();
    for (const batch<T>& b : {draw<T>(s, 40, width, random), extreme_rows<T>(s, width, false, random, true),
                              extreme_rows<T>(s, width, true, random, true)}) {
        const outcome<T> found = interpret(p, f, s, b);
        for (std::size_t row = 0; row < b.rows(); ++row) errors.judge(s, b, found, row);
    }
}

void check(const programs& f, const subject& s) {
    for (const program* p : {f.general, f.specialised}) {
        if (p == nullptr || !p->assumed.hold_for(f.numbers.data())) continue;
        verdict errors;
        judge<float>(errors, *p, f, s);
        judge<double>(errors, *p, f, s);
        CAPTURE(s.text, p == f.specialised, errors.value.where, errors.gradient.where);
        CHECK(errors.value.error <= s.accuracy->value);
        CHECK(errors.gradient.error <= s.accuracy->gradient);
    }
}

template <class F>
void check(const entry<F>& e) {
    using compiled = xloss::detail::compiled<F, reals_of<F>>;
    programs f{{}, {e.formula.numbers.begin(), e.formula.numbers.end()}, &compiled::value, nullptr};
    for (const auto& input : compiled::inputs) f.names.push_back(input.name);
    if constexpr (compiled::value.assumed.wanted) f.specialised = &compiled::specialised::value;
    check(f, e.test);
}

const std::vector<double> sizes{faint, 1e-7, 1e-3, 0.3, 0.8, 5, 15, 30, 80, 95, 200, 800, 3e8};

std::vector<double> with(std::vector<double> numbers, std::initializer_list<double> more) {
    numbers.insert(numbers.end(), more);
    return numbers;
}

std::vector<double> negated(std::vector<double> numbers) {
    for (double& x : numbers) x = -x;
    return numbers;
}

const domain any_size{-6, 6, with(both_signs(sizes), {0})};
const domain below_0{-6, -0.001, negated(sizes)};
const domain above_0{0.001, 6, sizes};
const domain no_overflow{-6, 6, with(negated(sizes), {0, faint, 1e-7, 0.3, 5, 30, 80})};
const domain scores{-6, 6, both_signs({0, 1, 17, 40, 95, 200, 800, 1e4}), domain::pattern::softmax};
const domain weights{0.1, 1, {0.25, 1}};
const domain any_scale{
    -3, 3, both_signs({0x1p-120, 0x1p-100, 0x1p-62, 0x1p-41, 0x1p-39, 0x1p39, 0x1p41, 0x1p64, 0x1p100})};

const role one[] = {{pred, any_size}};
const role two[] = {{truth, any_size}, {pred, any_size}};
const role labelled[] = {{label, classes}, {logits, scores}};

exact log_sigmoid(exact x) { return -softplus(-x); }
exact log_add_exp(exact a, exact b) { return where(a > b, a + softplus(b - a), b + softplus(a - b)); }
exact log_1_minus_exp(exact x) { return where(x > -1, log(-expm1(x)), log1p(-exp(x))); }
exact crossentropy(exact y, exact x) { return -at(log_softmax(x), y); }

/// The logarithm of the probability of all classes but the label.
exact log_of_rest(exact y, exact x) {
    return logsumexp(where(one_hot(y, x), -1e6, centred(x))) - logsumexp(centred(x));
}

struct textbook_softplus {
    static constexpr auto value(auto x) { return log(1 + exp(x)); }
    static constexpr auto derivative(auto x) { return exp(x) / (exp(x) + 1); }
};

/// Its derivative is twice the true one, which shows whether a rewrite has bypassed it.
struct steep_sigmoid {
    static constexpr auto value(auto x) { return 1 / (1 + exp(-x)); }
    static constexpr auto derivative(auto x) { return 2 * value(x) * (1 - value(x)); }
};

}  // namespace

TEST_CASE("a sigmoid's complement neither cancels nor underflows", "[rewrite]") {
    const auto complement = [](exact x) { return sum(log_sigmoid(-x)); };
    check(entry(FORMULA(sum(log(1 - sigmoid(pred)))), one, relative, complement));
    check(entry(FORMULA(sum(log1p(-sigmoid(pred)))), one, relative, complement));
    check(entry(FORMULA(sum(let(sigmoid(pred), [](auto p) { return log(-p + 1); }))), one, relative,
                complement));
    check(entry(FORMULA(sum(log(1 - 1 / (1 + exp(-pred))))), one, relative, complement));
    check(entry(FORMULA(sum(sigmoid(pred) - 1)), one, absolute, [](exact x) { return -sum(sigmoid(-x)); }));
    check(entry(FORMULA(sum(log_sigmoid(pred))), one, relative, [](exact x) { return sum(log_sigmoid(x)); }));
    check(entry(FORMULA(sum(log(where(truth > 0, sigmoid(pred), 1 - sigmoid(pred))))), two, relative,
                [](exact t, exact x) { return sum(log_sigmoid(where(t > 0, x, -x))); }));
}

TEST_CASE("a logarithm passes through powers and products", "[rewrite]") {
    check(entry(FORMULA(sum(log(pow(sigmoid(pred), 3) * sqrt(sigmoid(-pred))))), one, absolute,
                [](exact x) { return sum(3 * log_sigmoid(x) + log_sigmoid(-x) / 2); }));
    check(entry(FORMULA(sum(log(pow(1 + exp(pred), 2)))), one, absolute,
                [](exact x) { return 2 * sum(softplus(x)); }));
    check(entry(FORMULA(sum(1 - stop_gradient(sigmoid(pred)))), {{pred, {-6, 6, {20, 60}}}}, relative,
                [](exact x) { return sum(frozen(sigmoid(-x))); }));
    const domain likely{-6, 6, {-200, 17, 30}};
    check(entry(FORMULA(sum(log(1 - sigmoid(truth) * sigmoid(pred)))), {{truth, likely}, {pred, likely}},
                absolute,
                [](exact a, exact b) { return sum(log_1_minus_exp(log_sigmoid(a) + log_sigmoid(b))); }));
}

TEST_CASE("a rewrite is right for any constant", "[rewrite]") {
    for (const double c : {1.0, 1.0009765625, 2.0, 1e8}) {
        CAPTURE(c);
        check(entry(FORMULA(sum(log(c - sigmoid(pred)))), one, relative, [c](exact x) {
            return sum(c == 1 ? log_sigmoid(-x)
                              : where(x < 0, log1p((c - 1) - sigmoid(x)), log1p((c - 2) + sigmoid(-x))));
        }));
    }
    for (const double c : {0.0, 0x1p-100, 0x1p-24, 0.5, 1.0, 3.0, 0x1p120}) {
        CAPTURE(c);
        check(entry(FORMULA(sum(log(c + exp(pred)))), one, c == 1 ? relative : cancelling,
                    [c](exact x) { return sum(c == 0 ? x : log_add_exp(std::log(real{c}), x)); }));
        check(entry(FORMULA(sum(log(sigmoid(pred) + c))), one, absolute,
                    [c](exact x) { return sum(c == 0 ? log_sigmoid(x) : log(sigmoid(x) + c)); }));
        check(entry(FORMULA(sum(log(1 - sigmoid(pred) + c))), one, absolute,
                    [c](exact x) { return sum(c == 0 ? log_sigmoid(-x) : log(sigmoid(-x) + c)); }));
        check(entry(FORMULA(log(at(softmax(logits), label) + c)), labelled, absolute, [c](exact y, exact x) {
            return c == 0 ? -crossentropy(y, x) : log(exp(-crossentropy(y, x)) + c);
        }));
    }
    check(entry(FORMULA(sum(log(-1 + exp(pred)))), {{pred, above_0}}, cancelling,
                [](exact x) { return sum(x + log_1_minus_exp(-x)); }));
    check(entry(FORMULA(sum(log(2 - 1 / (0.5 + exp(pred))))), one, cancelling, [](exact x) {
        return sum(std::numbers::ln2_v<real> + log_sigmoid(x + std::numbers::ln2_v<real>));
    }));
    check(entry(FORMULA(sum(1 / (-1 + exp(pred)))), {{pred, {0.01, 6, {1e-7, 30, 95, 800}}}}, relative,
                [](exact x) { return sum(1 / expm1(x)); }));
}

TEST_CASE("sums of exponentials neither overflow nor cancel", "[rewrite]") {
    const auto soft = [](exact x) { return sum(softplus(x)); };
    check(entry(FORMULA(sum(log(exp(pred) + 1))), one, relative, soft));
    check(entry(FORMULA(sum(log1p(exp(pred)))), one, relative, soft));
    check(entry(FORMULA(sum(log(exp(truth) + exp(pred)))), two, cancelling,
                [](exact a, exact b) { return sum(log_add_exp(a, b)); }));
    check(entry(FORMULA(sum(log((exp(pred) + exp(-pred)) / 2))), one, absolute,
                [](exact x) { return sum(log_add_exp(x, -x) - std::numbers::ln2_v<real>); }));
    check(entry(FORMULA(sum(log(1 + truth * exp(pred)))), {{truth, weights}, {pred, any_size}}, absolute,
                [](exact w, exact x) { return sum(softplus(x + log(w))); }));

    const auto complement = [](exact x) { return sum(log_1_minus_exp(x)); };
    check(entry(FORMULA(sum(log(1 - exp(pred)))), {{pred, below_0}}, relative, complement));
    check(entry(FORMULA(sum(log1p(-exp(pred)))), {{pred, below_0}}, relative, complement));
    check(entry(FORMULA(sum(log(-expm1(pred)))), {{pred, below_0}}, relative, complement));

    const auto growth = [](exact x) { return sum(expm1(x)); };
    check(entry(FORMULA(sum(expm1(pred))), {{pred, no_overflow}}, relative, growth));
    check(entry(FORMULA(sum(exp(pred) - 1)), {{pred, no_overflow}}, relative, growth));
    check(entry(FORMULA(sum(log(1 + square(pred)))), {{pred, reals}}, relative,
                [](exact x) { return sum(log1p(square(x))); }));

    const auto log_softplus = [](exact x) { return sum(where(x < -100, x, log(softplus(x)))); };
    check(entry(FORMULA(sum(log(softplus(pred)))), one, absolute, log_softplus));
    check(entry(FORMULA(sum(log(log(1 + exp(pred))))), one, absolute, log_softplus));
}

TEST_CASE("quotients of exponentials stay in range", "[rewrite]") {
    const auto logistic = [](exact x) { return sum(sigmoid(x)); };
    const domain saturated{-6, 6, both_signs({0, 15, 40, 95, 800})};
    const role in_range[] = {{pred, saturated}};
    check(entry(FORMULA(sum(1 / (1 + exp(-pred)))), in_range, relative, logistic));
    check(entry(FORMULA(sum(exp(pred) / (1 + exp(pred)))), in_range, relative, logistic));
    check(entry(FORMULA(sum(log(exp(pred) / (exp(truth) + exp(pred))))), two, cancelling,
                [](exact t, exact x) { return sum(log_sigmoid(x - t)); }));
    check(entry(FORMULA(sum(exp(pred) / exp(pred - 1))), {{pred, {1, 2, both_signs({95, 800})}}}, cancelling,
                [](exact x) { return sum(exp(x - (x - 1))); }));
}

TEST_CASE("a softmax is stable however it is spelled", "[rewrite]") {
    check(entry(FORMULA(-log(at(softmax(logits), label))), labelled, absolute, crossentropy));
    check(entry(FORMULA(log(sum(exp(logits))) - at(logits, label)), labelled, absolute, crossentropy));
    check(entry(FORMULA(-at(logits, label) + logsumexp(logits)), labelled, absolute, crossentropy));
    check(entry(FORMULA(-log(exp(at(logits, label)) / sum(exp(logits)))), labelled, absolute, crossentropy));
    check(entry(FORMULA(-at(log(exp(logits) / sum(exp(logits))), label)), labelled, absolute, crossentropy));
    check(entry(FORMULA(-log(sum(one_hot(label) * softmax(logits)))), labelled, absolute, crossentropy));
    check(entry(FORMULA(log(1 - at(softmax(logits), label))), labelled, absolute, log_of_rest));
    check(entry(FORMULA(at(log(1 - softmax(logits)), label)), labelled, absolute, log_of_rest));
    check(entry(FORMULA(log(1 + mean(exp(logits)))), {{logits, scores}}, absolute,
                [](exact x) { return softplus(logsumexp(x) - log(width(x))); }));
    check(entry(FORMULA(log(sum(truth * exp(logits)))), {{truth, weights}, {logits, scores}}, absolute,
                [](exact w, exact x) { return frozen(max(x)) + log(sum(w * exp(centred(x)))); }));
}

TEST_CASE("a masked class takes no part in a plain product with its logarithm", "[rewrite]") {
    const domain masked{-6, 6, {-inf}, domain::pattern::softmax};
    check(entry(FORMULA(-sum(softmax(logits) * log(softmax(logits)))), {{logits, masked}}, absolute,
                [](exact x) { return -sum(softmax(x) * log_softmax(x)); }));
    check(entry(FORMULA(sum(log_softmax(logits) * (logits > -9))), {{logits, masked}}, absolute,
                [](exact x) { return sum(only_if(x > -9, log_softmax(x))); }));
}

TEST_CASE("a tanh keeps its tails under a logarithm", "[rewrite]") {
    check(entry(FORMULA(sum(log((1 + tanh(pred)) / 2))), one, absolute,
                [](exact x) { return sum(log_sigmoid(2 * x)); }));
    const auto log_slope = [](exact x) {
        return sum(std::log(4.0L) + log_sigmoid(2 * x) + log_sigmoid(-2 * x));
    };
    check(entry(FORMULA(sum(log(1 - tanh(pred) * tanh(pred)))), one, absolute, log_slope));
    check(entry(FORMULA(sum(log(1 - pow(tanh(pred), 2)))), one, absolute, log_slope));
    check(entry(FORMULA(sum(log(1 - square(tanh(pred)) + 0x1p-20))), one, absolute,
                [](exact x) { return sum(log(4 * sigmoid(2 * x) * sigmoid(-2 * x) + 0x1p-20L)); }));
}

TEST_CASE("probabilities whose scores are in sight need no floor", "[rewrite]") {
    const domain soft_labels{0, 1, {0, 1}};
    const role binary[] = {{truth, soft_labels}, {logits, any_size}};
    check(entry(FORMULA(binary_crossentropy(truth, 1 - sigmoid(logits))), binary, absolute,
                [](exact t, exact x) { return mean(t * softplus(x) + (1 - t) * softplus(-x)); }));
    check(
        entry(FORMULA(let(softmax(logits), [](auto p) { return sparse_categorical_crossentropy(label, p); })),
              labelled, absolute, crossentropy));
    check(entry(FORMULA(let(softmax(logits), [](auto p) { return kl_divergence(truth, p); })),
                {{truth, distributions}, {logits, scores}}, absolute,
                [](exact t, exact x) { return sum(xlogy(t, t) - t * log_softmax(x)); }));
}

TEST_CASE("a primitive's formulas are rewritten, and its derivative is kept", "[rewrite]") {
    check(entry(FORMULA(sum(primitive<textbook_softplus>{}(pred))), one, relative,
                [](exact x) { return sum(softplus(x)); }));
    check(entry(FORMULA(sum(log(1 - primitive<steep_sigmoid>{}(pred)))),
                {{pred, {-6, 6, both_signs({15, 40})}}}, relative,
                [](exact x) { return sum(log_sigmoid(frozen(x) - 2 * x)); }));
    check(entry(FORMULA(sum(log(exp(pred) * stop_gradient(exp(pred))))), {{pred, moderate}}, cancelling,
                [](exact x) { return sum(x + frozen(x)); }));
    check(entry(FORMULA(sum(log(exp(pred) * stop_gradient(sigmoid(pred))))), one, cancelling,
                [](exact x) { return sum(x + frozen(log_sigmoid(x))); }));
}

TEST_CASE("a rewrite costs ordinary numbers nothing", "[rewrite]") {
    check(entry(FORMULA(sum(log1p(-0x1p-27 * sigmoid(pred)))), {{pred, moderate}}, relative,
                [](exact x) { return sum(log1p(-0x1p-27L * sigmoid(x))); }));
    check(entry(FORMULA(sum(truth * exp(logits)) / sum(exp(logits))), {{truth, moderate}, {logits, scores}},
                absolute, [](exact t, exact x) { return sum(t * softmax(x)); }));

    constexpr input<"s", kind::row> s;
    using weighed = decltype(mean_squared_error(truth, pred) / exp(s) + poisson(truth, exp(pred)) * exp(-s));
    STATIC_REQUIRE(xloss::detail::compiled<weighed, boost::mp11::mp_list<>>::value.plain);
}

TEST_CASE("a formula too large to rewrite is computed as written", "[rewrite]") {
    constexpr auto bin = 0.125 * (sigmoid((pred + 0.5) / exp(truth)) - sigmoid((pred - 0.5) / exp(truth)));
    const domain near_0{-1, 1, {}};
    check(entry(FORMULA(sum(log(bin + bin + bin + bin + bin + bin + bin + bin))),
                {{truth, near_0}, {pred, near_0}}, focal, [](exact v, exact x) {
                    return sum(log(sigmoid((x + 0.5) / exp(v)) - sigmoid((x - 0.5) / exp(v))));
                }));
}

TEST_CASE("norms and cosines hold at any scale", "[rewrite]") {
    const auto distance = [](exact t, exact p) { return 1 - sum(t * p) / (norm(t) * norm(p)); };
    check(entry(FORMULA(cosine_distance(truth, pred)), {{truth, any_scale}, {pred, any_scale}}, absolute,
                distance)
              .from_width(3));
    check(entry(FORMULA(sum(truth * pred) / sqrt(sum(square(pred)))), {{truth, ordinary}, {pred, any_scale}},
                absolute, [](exact t, exact p) { return sum(t * p) / norm(p); })
              .from_width(3));
    check(entry(FORMULA(sqrt(sum(square(pred)))), {{pred, any_scale}}, relative, [](exact x) {
              return norm(x);
          }).from_width(3));
    check(entry(FORMULA(sqrt(mean(pred * pred))), {{pred, any_scale}}, relative, [](exact x) {
              return sqrt(mean(square(x)));
          }).from_width(3));
}
