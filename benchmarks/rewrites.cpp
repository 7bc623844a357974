// Times losses as a textbook spells them against twins that are stable by hand, value and gradient.

#include <benchmark/benchmark.h>

#include <cmath>

#include "batch.hpp"
#include "turns.hpp"

namespace {

namespace xl = xloss;
using xl::truth, xl::pred, xl::label, xl::grad;

template <xl::formula F>
double run(const F& formula, turns::batch& data) {
    const auto call = [&](auto... targets) {
        return xl::make_loss(formula)(targets..., pred = data.matrix(data.scores),
                                      grad(pred) = data.matrix(data.gradient));
    };
    using inputs = xl::detail::inputs_of<F>;
    if constexpr (boost::mp11::mp_size<inputs>::value == 1) {
        return call();
    } else if constexpr (boost::mp11::mp_contains<inputs, xl::detail::truth_key>::value) {
        return call(truth = data.matrix(data.targets));
    } else {
        return call(label = data.labels);
    }
}

void compare(const char* name, xl::formula auto textbook, xl::formula auto twin) {
    const auto time = [=](benchmark::State& state) {
        turns::batch data(static_cast<std::size_t>(state.range(0)), static_cast<std::size_t>(state.range(1)));
        if (!(std::abs(run(textbook, data) / run(twin, data) - 1) < 1e-4))
            return state.SkipWithError("the results differ");
        turns::compare(
            state, 1, [&] { benchmark::DoNotOptimize(run(textbook, data)); },
            [&] { benchmark::DoNotOptimize(run(twin, data)); });
    };
    benchmark::RegisterBenchmark(name, time)
        ->Args({32768, 10})
        ->Args({256, 1000})
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
}

}  // namespace

int main(int argc, char** argv) {
    constexpr auto negative = -abs(pred);
    compare("log(1 - sigmoid(x))", mean(log(1 - sigmoid(pred))), mean(log_sigmoid(-pred)));
    compare("log(2 - sigmoid(x))", mean(log(2 - sigmoid(pred))), mean(log1p(sigmoid(-pred))));
    compare("binary cross-entropy", -mean(truth * log(sigmoid(pred)) + (1 - truth) * log(1 - sigmoid(pred))),
            mean(truth * softplus(-pred) + (1 - truth) * softplus(pred)));
    compare("log(1 + exp(x))", mean(log(1 + exp(pred))), mean(softplus(pred)));
    compare("log(2 + exp(x))", mean(log(2 + exp(pred))), mean(std::log(2) + softplus(pred - std::log(2))));
    compare("log(1 - exp(x))", mean(log(1 - exp(negative))), mean(log(-expm1(negative))));
    compare("1 / (1 + exp(-x))", mean(1 / (1 + exp(-pred))), mean(sigmoid(pred)));
    compare("log(1 + x)", mean(log(1 + square(pred))), mean(log1p(square(pred))));
    compare("log(1 - tanh(x)^2)", mean(log(1 - square(tanh(pred)))),
            mean(2 * (std::log(2) - pred - softplus(-2 * pred))));
    compare("log(sum(exp(x)))", log(sum(exp(pred))) - at(pred, label), logsumexp(pred) - at(pred, label));
    compare("log(at(softmax(x), label))", -log(at(softmax(pred), label)), -at(log_softmax(pred), label));
    benchmark::Initialize(&argc, argv);
    benchmark::RunSpecifiedBenchmarks();
}
