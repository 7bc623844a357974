// Direct preference optimization on packed pairs. A pair's two answers lie end to end, with no padding, and
// `offsets` says where each pair begins. The loss is a mean over the pairs, so a mean of the replicas' means
// is wrong whenever they hold different numbers of pairs.

#include <cmath>
#include <cstdlib>
#include <span>
#include <vector>

#include "splits.hpp"

namespace xl = xloss;
using xl::label, xl::logits, xl::grad;

constexpr xl::input<"chosen", xl::kind::row> chosen;        // 1 on the preferred answer's tokens
constexpr xl::input<"reference", xl::kind::row> reference;  // the frozen model's log-probabilities

constexpr auto pair_loss = xl::dpo(chosen, xl::log_prob(label, logits), reference, 0.1);
constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(pair_loss);

constexpr std::size_t pairs = 11, vocabulary = 20;

struct packed_batch {
    std::vector<std::size_t> starts{0};
    std::vector<int> tokens, sides;
    std::vector<float> frozen, scores, gradient;

    /// Pair n has a preferred answer of 2 + n tokens, and another of 3 + n % 4.
    packed_batch() {
        for (std::size_t n = 0; n < pairs; ++n) {
            sides.insert(sides.end(), 2 + n, 1);
            sides.insert(sides.end(), 3 + n % 4, 0);
            starts.push_back(sides.size());
        }
        for (std::size_t row = 0; row < sides.size(); ++row) {
            tokens.push_back(static_cast<int>(row * 7 % vocabulary));
            frozen.push_back(std::cos(static_cast<float>(row)) - 3);
        }
        for (std::size_t i = 0; i < sides.size() * vocabulary; ++i)
            scores.push_back(2 * std::sin(static_cast<float>(i * i % 1009)));
        gradient.resize(scores.size());
    }

    /// Where some pairs begin among their own rows.
    std::vector<std::size_t> offsets_of(const xl::shard& part) const {
        std::vector<std::size_t> offsets;
        for (std::size_t n = part.begin(); n <= part.end(); ++n)
            offsets.push_back(starts[n] - starts[part.begin()]);
        return offsets;
    }

    /// The rows of some pairs, in an array with a number for each row.
    auto rows(const xl::shard& part, const auto& array) const {
        return std::span(array).subspan(starts[part.begin()], starts[part.end()] - starts[part.begin()]);
    }

    /// The same, in one with a number for each word.
    xl::view<float> matrix(const xl::shard& part, std::vector<float>& array) const {
        return {array.data() + starts[part.begin()] * vocabulary, {rows(part, tokens).size(), vocabulary}};
    }

    /// Calls a loss on some pairs.
    auto call(const auto& on, const xl::shard& part, auto&... step) {
        const xl::view<float> written = matrix(part, gradient);
        return on(step..., xl::offsets = offsets_of(part), label = rows(part, tokens),
                  chosen = rows(part, sides), reference = rows(part, frozen), logits = matrix(part, scores),
                  grad(logits) = written);
    }
};

int main() {
    packed_batch batch;
    const auto whole = [&](mirrored::replica& replica, const micro_batches& parts) {
        const auto step = loss.count(replica, [&](auto add) {
            for (const xl::shard& part : parts)
                add(xl::offsets = batch.offsets_of(part), label = batch.rows(part, batch.tokens));
        });
        xl::share total;
        for (const xl::shard& part : parts) total += batch.call(loss, part, step);
        return step.reduce(total);
    };
    const auto alone = [&](const xl::shard& part) { return batch.call(xl::make_loss(pair_loss), part); };
    return compare_splits("DPO", pairs, batch.gradient, whole, alone) ? EXIT_SUCCESS : EXIT_FAILURE;
}
