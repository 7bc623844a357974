// CLIP with micro-batches. A pair's negatives are the whole batch, so the loss of each micro-batch is
// another, easier one. As in GradCache (Gao et al., 2021), the towers run in micro-batches and the loss runs
// once:
//
//  1. Embed each micro-batch, and keep only the embeddings.
//  2. Call the loss on all of them, which gives their gradients.
//  3. Run each micro-batch forward again, and back from its rows of those.

#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <iostream>
#include <utility>
#include <xloss/linear.hpp>

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::strategy::mirrored;
using matrix = xt::xtensor<double, 2>;

constexpr xl::input<"log_scale", xl::kind::scalar> log_scale;
constexpr auto clip = symmetric_info_nce(label, exp(log_scale) * logits);
constexpr auto contrastive = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(clip);

constexpr std::size_t pair_count = 23, features = 5;

/// A tower multiplies each feature by a gain, and takes its tanh. Row 0 of the gains is the images' tower.
double embed(const matrix& gains, std::size_t tower, std::size_t pair, std::size_t k,
             double* slope = nullptr) {
    const double x =
        std::sin(static_cast<double>(pair * pair + 3 * k * pair + k)) + 0.1 * static_cast<double>(tower);
    const double y = std::tanh(gains(tower, k) * x);
    if (slope != nullptr) *slope = (1 - y * y) * x;
    return y;
}

/// The loss of the batch, and its gradient by the gains.
std::pair<double, matrix> step(mirrored::replica& replica, const matrix& gains, std::size_t micro_batches) {
    const xl::shard mine = replica.shard(pair_count);
    const auto each_embedding = [&](auto f) {
        for (std::size_t part = 0; part < micro_batches; ++part) {
            const xl::split rows(mine.size(), part, micro_batches);
            for (std::size_t i = rows.begin() * features; i < rows.end() * features; ++i) {
                for (const std::size_t tower : {0U, 1U}) f(tower, i / features, i % features);
            }
        }
    };
    const matrix blank({mine.size(), features}, 0);
    matrix embeddings[] = {blank, blank}, by_embeddings[] = {blank, blank}, by_gains({2, features}, 0);

    each_embedding([&](std::size_t tower, std::size_t row, std::size_t k) {
        embeddings[tower](row, k) = embed(gains, tower, mine.begin() + row, k);
    });
    const xl::share total = contrastive(replica, label = xl::diagonal, log_scale = 2.0,
                                        logits = xl::pairwise(embeddings[0], embeddings[1]),
                                        grad(logits) = xl::pairwise(by_embeddings[0], by_embeddings[1]));
    each_embedding([&](std::size_t tower, std::size_t row, std::size_t k) {
        double slope = 0;
        embed(gains, tower, mine.begin() + row, k, &slope);
        by_gains(tower, k) += by_embeddings[tower](row, k) * slope;
    });
    replica.all_reduce(by_gains);
    return {replica.reduce(total), by_gains};
}

int main() {
    const matrix gains({2, features}, 1.5);
    std::pair<double, matrix> first;
    bool agree = true;
    std::cout << "replicas  micro-batches          loss  gradient's distance\n" << std::setprecision(10);
    for (const auto& [count, parts] : {std::pair(1U, 1U), {1U, 3U}, {3U, 2U}, {8U, 4U}}) {
        std::pair<double, matrix> found;
        mirrored replicas{count};
        replicas.run([&, micro_batches = parts](mirrored::replica& replica) {
            auto mine = step(replica, gains, micro_batches);
            if (replica.index() == 0) found = std::move(mine);
        });
        if (count * parts == 1) first = found;
        double distance = std::abs(found.first - first.first);
        for (std::size_t i = 0; i < gains.size(); ++i)
            distance += std::abs(found.second.flat(i) - first.second.flat(i));
        agree &= distance < 1e-12;
        std::cout << std::setw(8) << count << std::setw(15) << parts << std::setw(14) << found.first
                  << std::setw(21) << distance << '\n';
    }
    return agree ? EXIT_SUCCESS : EXIT_FAILURE;
}
