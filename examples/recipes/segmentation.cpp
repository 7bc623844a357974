// Segmentation with cross-entropy plus Dice, where some pixels have no label. The cross-entropy is a mean
// over the labelled pixels and Dice is a mean over the images, so each is a loss of its own.

#include <array>
#include <vector>

#include "compare.hpp"

namespace xl = xloss;
using xl::truth, xl::logits, xl::grad, xl::add_grad, xl::example_axes;

constexpr xl::input<"labelled"> labelled;

constexpr auto on_replicas(auto formula) {
    return xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, xl::strategy::mirrored>(formula);
}
constexpr auto by_pixel = on_replicas(xl::binary_crossentropy(truth, logits));
constexpr auto by_image =
    on_replicas(xl::dice(where(labelled, truth, 0), where(labelled, sigmoid(logits), 0)));

constexpr std::size_t images = 5, side = 12;
constexpr int no_label = 255;

std::vector<double> train(xl::strategy::mirrored::replica& replica) {
    // Image n shows a bright square of side n + 4. Its first n columns are unlabelled.
    const xl::shard mine = replica.shard(images);
    xt::xtensor<float, 3> brightness({mine.size(), side, side}, 0), scores = brightness,
                                                                    by_score = brightness;
    xt::xtensor<int, 3> region({mine.size(), side, side}, 0);
    xt::xtensor<bool, 3> known({mine.size(), side, side}, false);
    for (std::size_t i = 0; i < brightness.size(); ++i) {
        const std::size_t n = mine.begin() + i / (side * side), y = i / side % side, x = i % side;
        const bool inside = x < n + 4 && y < n + 4;
        brightness.flat(i) = (inside ? 1.0f : -1.0f) + 0.1f * static_cast<float>((x + y) % 7);
        known.flat(i) = x >= n;
        region.flat(i) = known.flat(i) ? inside : no_label;
    }

    float slope = 0, offset = 0;
    std::vector<double> losses;
    for (int step = 0; step < 10; ++step) {
        scores = slope * brightness + offset;
        const auto pixels = by_pixel(replica, truth = region, logits = scores, xl::mask = known,
                                     example_axes = 0, grad(logits) = by_score);
        const auto overlap = by_image(replica, truth = region, logits = scores, labelled = known,
                                      example_axes = 2, add_grad(logits) = by_score);
        losses.push_back(replica.reduce(pixels) + replica.reduce(overlap));

        std::array<double, 2> gradient{};
        for (std::size_t i = 0; i < scores.size(); ++i) {
            gradient[0] += by_score.flat(i) * brightness.flat(i);
            gradient[1] += by_score.flat(i);
        }
        replica.all_reduce(gradient);
        slope -= static_cast<float>(gradient[0]);
        offset -= static_cast<float>(gradient[1]);
    }
    return losses;
}

int main() { return compare_replica_counts(train); }
