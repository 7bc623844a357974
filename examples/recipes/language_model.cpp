// A bigram language model with z-loss. Sequences are padded, and a step is accumulated over micro-batches
// that hold different numbers of tokens.

#include <vector>

#include "compare.hpp"

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::ignore_label;

constexpr std::size_t vocabulary = 20, longest = 6, micro_batches = 3;
constexpr int padding = -100;

constexpr auto token_loss =
    xl::sparse_categorical_crossentropy(label, logits) + 1e-4 * square(logsumexp(logits));
constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, xl::strategy::mirrored>(token_loss);

/// Sequence s counts upwards from s, and has 1 + s % longest tokens.
std::size_t token(std::size_t sequence, std::size_t time) { return (sequence + time) % vocabulary; }

xt::xtensor<int, 2> next_tokens(const xl::batch_part& part) {
    xt::xtensor<int, 2> next({part.size(), longest}, padding);
    for (std::size_t i = 0; i < part.size(); ++i) {
        const std::size_t sequence = part.example(i);
        for (std::size_t t = 0; t <= sequence % longest; ++t)
            next(i, t) = static_cast<int>(token(sequence, t + 1));
    }
    return next;
}

/// Calls `visit(its entry in scores, the entry of table that it comes from)` for every score of a
/// micro-batch.
void each_score(const xl::batch_part& part, auto& scores, auto& table, auto visit) {
    for (std::size_t i = 0; i < part.size(); ++i) {
        for (std::size_t t = 0; t < longest; ++t) {
            for (std::size_t v = 0; v < vocabulary; ++v)
                visit(scores(i, t, v), table(token(part.example(i), t), v));
        }
    }
}

std::vector<double> train(xl::strategy::mirrored::replica& replica) {
    xt::xtensor<float, 2> table({vocabulary, vocabulary}, 0), gradient = table;
    std::vector<double> losses;
    for (const xl::batch_step batch : xl::batch_plan(101, xl::global_batch_size{32}, {.epochs = 3})) {
        const auto parts = batch.for_replica(replica).micro_batches(micro_batches);
        const auto step = loss.count(replica, [&](auto add) {
            for (const xl::batch_part part : parts) add(label = next_tokens(part), ignore_label = padding);
        });

        xl::share total;
        gradient.fill(0);
        for (const xl::batch_part part : parts) {
            auto scores = xt::xtensor<float, 3>::from_shape({part.size(), longest, vocabulary});
            each_score(part, scores, table, [](float& score, float entry) { score = entry; });
            total += loss(step, label = next_tokens(part), ignore_label = padding, logits = scores,
                          grad(logits) = scores);
            each_score(part, scores, gradient, [](float by_score, float& by_entry) { by_entry += by_score; });
        }
        losses.push_back(step.reduce(total));
        replica.all_reduce(gradient);
        table -= 10.0f * gradient;
    }
    return losses;
}

int main() { return compare_replica_counts(train); }
