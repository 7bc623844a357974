// Segmentation with cross-entropy plus Dice over the whole batch, accumulated over micro-batches. Dice is a
// ratio of sums, so the Dice of each micro-batch is another loss, and most so for a class that few images
// show. Here `count` finds the batch's sums first, and each call then gives its own pixels' gradients.

#include <cmath>
#include <cstdlib>

#include "splits.hpp"

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::ignore_label;

constexpr auto pixel_loss =
    xl::sparse_categorical_crossentropy(label, logits) + xl::batch_dice(one_hot(label), softmax(logits));
constexpr auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(pixel_loss);

constexpr std::size_t images = 11, side = 12, classes = 3;
constexpr int no_label = 255;

/// Image n shows a square of class 1 and of side n + 2, but class 2 in the last two. Its first n / 2 columns
/// are unlabelled.
int class_at(std::size_t n, std::size_t y, std::size_t x) {
    if (x < n / 2) return no_label;
    if (x >= n + 2 || y >= n + 2) return 0;
    return n + 2 < images ? 1 : 2;
}

int main() {
    xt::xtensor<int, 3> regions({images, side, side}, 0);
    xt::xtensor<float, 4> scores({images, side, side, classes}, 0), gradient = scores;
    for (std::size_t i = 0; i < regions.size(); ++i)
        regions.flat(i) = class_at(i / (side * side), i / side % side, i % side);
    for (std::size_t i = 0; i < scores.size(); ++i) {
        const bool is_right = static_cast<int>(i % classes) == regions.flat(i / classes);
        scores.flat(i) = (is_right ? 3.0f : 0.0f) + std::sin(static_cast<float>(i * i % 1009));
    }

    // Passes some images to a loss or to a count. A model would run its forward pass here.
    const auto pass = [&](const auto& to, const xl::shard& part, auto&&... first) {
        return to(first..., label = part.of(regions), ignore_label = no_label, logits = part.of(scores));
    };
    const auto whole = [&](mirrored::replica& replica, const micro_batches& parts) {
        const auto step = loss.count(replica, [&](auto add) {
            for (const xl::shard& part : parts) pass(add, part);
        });
        xl::share total;
        for (const xl::shard& part : parts) total += pass(loss, part, step, grad(logits) = part.of(gradient));
        return step.reduce(total);
    };
    const auto alone = [&](const xl::shard& part) {
        return pass(xl::make_loss(pixel_loss), part, grad(logits) = part.of(gradient));
    };
    return compare_splits("Cross-entropy plus batch Dice", images, gradient, whole, alone) ? EXIT_SUCCESS
                                                                                           : EXIT_FAILURE;
}
