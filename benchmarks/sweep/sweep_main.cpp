// Times losses on random shapes, layouts, element types and front ends, and lists the slowest for each
// element.

#include <algorithm>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <xloss/any_loss.hpp>

#include "trial.hpp"

namespace sweep {
namespace {

/// Times `make(formula)(first..., arguments)`.
double on_arrays(const trial& t, auto make, auto&... first) {
    return t.visit([&]<class F, class T>(const F& formula, T) {
        std::vector<T> targets = t.numbers<T>(), scores = targets, gradient = targets;
        std::reverse(scores.begin(), scores.end());
        const auto loss = make(formula);
        const auto call = [&](const auto& target) {
            return best_seconds([&] {
                loss(first..., target, xl::logits = t.view(scores), grad(xl::logits) = t.view(gradient));
            });
        };
        if constexpr (reads_labels<F>) {
            return call(xl::label = t.label_view());
        } else {
            return call(xl::truth = t.view(targets));
        }
    });
}

double directly(trial& t) {
    return on_arrays(t, [](const auto& formula) { return xl::make_loss(formula); });
}

double through_any_loss(trial& t) {
    return on_arrays(t, [](const auto& formula) { return xl::any_loss<>(xl::make_loss(formula)); });
}

/// The time of both threads.
double on_two_replicas(trial& t) {
    using xl::strategy::mirrored;
    static mirrored replicas{2};
    const auto make = [](const auto& formula) {
        return xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(formula);
    };
    return (t.entries == 1 ? 1 : 2) * on_arrays(t, make, replicas);
}

constexpr struct {
    const char* name;
    double (*seconds)(trial&);
} front_ends[] = {{"plain call", directly},
                  {"any_loss", through_any_loss},
                  {"two replicas", on_two_replicas},
                  {"LibTorch", through_libtorch},
                  {"estimator", through_estimator}};

struct result {
    double nanoseconds;  ///< for each element
    std::string text;
};

void report(unsigned seed, std::size_t trials, std::size_t listed) {
    std::mt19937 random(seed);
    std::vector<result> results;
    while (results.size() < trials) {
        trial t(random);
        const auto& through = front_ends[random() % std::size(front_ends)];
        const double seconds = through.seconds(t);
        results.push_back(
            {1e9 * seconds / static_cast<double>(t.labels.size() * t.width), t.text() + ", " + through.name});
    }
    std::ranges::sort(results, std::greater{}, &result::nanoseconds);
    std::printf("Seed %u, in nanoseconds an element: the median is %.2f, and nine in ten are within %.2f\n",
                seed, results[trials / 2].nanoseconds, results[trials / 10].nanoseconds);
    for (std::size_t i = 0; i < std::min(listed, trials); ++i)
        std::printf("%6.2f  %s\n", results[i].nanoseconds, results[i].text.c_str());
}

}  // namespace
}  // namespace sweep

int main(int argc, char** argv) {
    unsigned seed = std::random_device{}();
    std::size_t trials = 500, listed = 25;
    CLI::App options("Lists the slowest of many random calls");
    options.add_option("--seed", seed, "A fresh one by default");
    options.add_option("--trials", trials)->check(CLI::PositiveNumber);
    options.add_option("--list", listed, "How many to list");
    CLI11_PARSE(options, argc, argv);
    sweep::report(seed, trials, listed);
}
