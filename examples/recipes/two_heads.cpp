// A model with two heads on one feature. All 6 examples have a class, and only 2 have a size, so each head
// keeps its own divisor. The weights' penalty counts once.

#include <array>
#include <vector>

#include "compare.hpp"

namespace xl = xloss;
using namespace xl::reduction;
using xl::truth, xl::pred, xl::logits, xl::grad, xl::add_grad, xl::strategy::mirrored;

constexpr xl::input<"weights"> weights;

constexpr auto classify =
    xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(xl::binary_crossentropy(truth, logits));
constexpr auto measure = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(0.5 * xl::huber(truth, pred, 1.0));
constexpr auto decay = xl::make_loss<SUM, mirrored>(xl::l2_penalty(weights, 1e-3));

constexpr std::array<float, 6> feature{-3, -2, -1, 1, 2, 3}, size{0, -4, 0, 0, 4, 0};
constexpr std::array<bool, 6> positive{false, false, false, true, true, true},
    has_size{false, true, false, false, true, false};

std::vector<double> train(mirrored::replica& replica) {
    const xl::shard mine = replica.shard(feature.size());  // on 8 replicas, two are empty
    const auto x = mine.of(feature);
    std::array<float, 2> slopes{0.1f, 0.1f};
    std::vector<float> score(x.size()), estimate(x.size());
    std::vector<double> losses;
    for (int step = 0; step < 10; ++step) {
        for (std::size_t i = 0; i < x.size(); ++i) {
            score[i] = slopes[0] * x[i];
            estimate[i] = slopes[1] * x[i];
        }
        const auto main_task =
            classify(replica, truth = mine.of(positive), logits = score, grad(logits) = score);
        const auto side_task = measure(replica, truth = mine.of(size), pred = estimate,
                                       xl::mask = mine.of(has_size), grad(pred) = estimate);

        std::array<float, 2> gradient{};
        for (std::size_t i = 0; i < x.size(); ++i) {
            gradient[0] += score[i] * x[i];
            gradient[1] += estimate[i] * x[i];
        }
        const auto penalty = decay(xl::once(replica), weights = slopes, add_grad(weights) = gradient);
        replica.all_reduce(gradient);

        double total = 0;
        for (const xl::share& share : {main_task, side_task, penalty}) total += replica.reduce(share);
        losses.push_back(total);
        for (std::size_t i = 0; i < slopes.size(); ++i) slopes[i] -= 0.3f * gradient[i];
    }
    return losses;
}

int main() { return compare_replica_counts(train); }
