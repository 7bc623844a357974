// Group relative policy optimization on padded answers, with its three aggregations. They differ in one
// function, because what a formula ends in decides what the reduction counts. A group of xloss is one answer
// here, and not GRPO's group of answers to a prompt: that has already gone into the advantages.

#include <cmath>
#include <cstdlib>

#include "splits.hpp"

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::ignore_label;

constexpr xl::input<"advantage", xl::kind::group> advantage;  // one for each answer
constexpr xl::input<"old", xl::kind::row> old;                // the log-probabilities when it was sampled
constexpr xl::input<"reference", xl::kind::row> reference;    // those of the frozen model

constexpr auto logp = xl::log_prob(label, logits);
constexpr auto token_loss =
    xl::ppo_clip(advantage, logp, old, 0.2, 0.2) + 0.04 * xl::kl_estimate(logp, reference);

constexpr std::size_t answers = 11, longest = 12, vocabulary = 20;
constexpr int padding = -100;

struct rollouts {
    xt::xtensor<int, 2> tokens = xt::xtensor<int, 2>({answers, longest}, padding);
    xt::xtensor<float, 2> sampled = xt::xtensor<float, 2>({answers, longest}, 0), frozen = sampled;
    xt::xtensor<float, 3> scores = xt::xtensor<float, 3>({answers, longest, vocabulary}, 0),
                          gradient = scores;
    xt::xtensor<float, 1> advantages = xt::xtensor<float, 1>::from_shape({answers});

    /// Answer n has 2 + n tokens, and the longer ones earned more.
    rollouts() {
        for (std::size_t n = 0; n < answers; ++n) {
            advantages(n) = 0.3f * (static_cast<float>(n) - 5);
            for (std::size_t t = 0; t < 2 + n; ++t) {
                tokens(n, t) = static_cast<int>((3 * n + 7 * t) % vocabulary);
                sampled(n, t) = 0.2f * std::cos(static_cast<float>(n + t)) - 3;
                frozen(n, t) = 0.5f * std::sin(static_cast<float>(n * t)) - 3;
            }
        }
        for (std::size_t i = 0; i < scores.size(); ++i)
            scores.flat(i) = 0.3f * std::sin(static_cast<float>(i * i % 1009));
    }

    /// Calls a loss on some answers.
    auto call(const auto& loss, const xl::shard& part, auto&... step) {
        return loss(step..., label = part.of(tokens), ignore_label = padding, logits = part.of(scores),
                    advantage = part.of(advantages), old = part.of(sampled), reference = part.of(frozen),
                    grad(logits) = part.of(gradient));
    }
};

bool compare(const char* title, xl::formula auto aggregated) {
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(aggregated);
    rollouts batch;
    const auto whole = [&](mirrored::replica& replica, const micro_batches& parts) {
        const auto step = loss.count(replica, [&](auto add) {
            for (const xl::shard& part : parts) add(label = part.of(batch.tokens), ignore_label = padding);
        });
        xl::share total;
        for (const xl::shard& part : parts) total += batch.call(loss, part, step);
        return step.reduce(total);
    };
    const auto alone = [&](const xl::shard& part) { return batch.call(xl::make_loss(aggregated), part); };
    return compare_splits(title, answers, batch.gradient, whole, alone);
}

int main() {
    const bool same = compare("The mean of each answer's mean (GRPO)", group_mean(token_loss)) &&
                      compare("\nThe mean over all tokens (DAPO)", token_loss) &&
                      compare("\nThe mean of each answer's sum, over a fixed length (Dr. GRPO)",
                              group_sum(token_loss) / longest);
    return same ? EXIT_SUCCESS : EXIT_FAILURE;
}
