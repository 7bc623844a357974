#include <cstdint>

#include "catch.hpp"
#include "compare.hpp"
#include "device_array.hpp"

namespace xl = xloss;
using xl::label, xl::logits, xl::truth, xl::cuda::on, xl::strategy::mirrored;

namespace {

/// It has a gather, a maximum, sums in two passes, and a product that only the gradient uses twice.
constexpr auto subject = sparse_categorical_crossentropy(label, logits) + mean(square(0.3 * logits + truth));
constexpr auto weighted_mean = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT>(subject);
constexpr auto sharded_mean = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT, mirrored>(subject);

template <class T>
struct host_batch {
    host_batch(std::size_t rows, std::size_t width)
        : shape{rows, width},
          scores(draw<T>(rows * width, -4, 4)),
          targets(draw<T>(rows * width, -1, 1)),
          classes(draw<int>(rows, 0, static_cast<float>(width - 1))),
          factors(draw<float>(rows, 0.01f, 5)) {
        classes.back() = static_cast<int>(width - 1);
        factors[1] = 0;
    }

    xl::shape shape;
    std::vector<T> scores, targets;
    std::vector<int> classes;
    std::vector<float> factors;
};

template <class T>
struct on_card {
    explicit on_card(const host_batch<T>& b, placement of_scores = {}, placement of_targets = {},
                     placement of_slopes = {})
        : scores(b.shape, b.scores, of_scores),
          targets(b.shape, b.targets, of_targets),
          slopes(b.shape, of_slopes),
          classes({b.shape[0]}, b.classes, of_scores),
          factors({b.shape[0]}, b.factors, of_targets) {}

    auto call(const auto& loss, auto&&... more) const {
        return loss(more..., label = *classes, logits = *scores, truth = *targets, xl::weight = *factors);
    }

    device_array<T> scores, targets, slopes;
    device_array<int> classes;
    device_array<float> factors;
};

constexpr std::size_t widest = size_for(SIZE_MAX, 20001);

std::size_t rows_for(std::size_t width) {
    if (width < 100) return size_for(301, width < 16 ? 133 : 35);
    return width < 5000 ? size_for(19, width < 1000 ? 9 : 3) : size_for(3, 2);
}

}  // namespace

TEMPLATE_TEST_CASE("a result is the host's, and has the same bits wherever the arrays lie", "", float,
                   xl::float16, xl::bfloat16) {
    using T = TestType;
    xl::cuda::queue queue;
    for (const std::size_t width : all_widths) {
        if (width > widest) break;
        CAPTURE(width);
        const host_batch<T> b(rows_for(width), width);
        const auto scale = xl::grad_scale = 512.0;
        const on_card<T> aligned(b);
        const double value =
            aligned.call(weighted_mean, on = queue, scale, grad(logits) = *aligned.slopes).get();
        const std::vector<T> slopes = aligned.slopes.read();

        const std::vector<double> scores(b.scores.begin(), b.scores.end()),
            targets(b.targets.begin(), b.targets.end());
        std::vector<double> expected(scores.size());
        const double on_host =
            weighted_mean(label = b.classes, logits = xl::view{scores.data(), b.shape},
                          truth = xl::view{targets.data(), b.shape}, xl::weight = b.factors, scale,
                          grad(logits) = xl::view{expected.data(), b.shape});
        CHECK(value == Approx(on_host).epsilon(1e-6));
        CHECK(error_of(slopes, expected) <= (sizeof(T) == 4                   ? 1e-6
                                             : std::is_same_v<T, xl::float16> ? 5e-4
                                                                              : 4e-3));
        CHECK(aligned.call(weighted_mean, on = queue).get() == value);

        for (std::size_t shift = 0; shift < 8; shift += width < 5000 ? 1 : 3) {
            CAPTURE(shift);
            const placement own{shift, shift % 3};
            const on_card<T> moved(b, own, {shift / 2, shift % 2},
                                   shift % 2 == 0 ? own : placement{1, shift / 4});
            CHECK(moved.call(weighted_mean, on = queue, scale, grad(logits) = *moved.slopes).get() == value);
            CHECK(same_bits(moved.slopes.read(), slopes));
            CHECK(moved.call(weighted_mean, on = queue, scale, grad(logits) = *moved.scores).get() == value);
            CHECK(same_bits(moved.scores.read(), slopes));
        }
    }
}

TEST_CASE("a result has the same bits for any split between streams") {
    xl::cuda::queue queue;
    for (const std::size_t width : {10U, 100U, 1000U, 4099U, 50257U}) {
        if (width > widest) break;
        const host_batch<float> b(rows_for(width), width);
        const on_card<float> one(b);
        const double value = one.call(weighted_mean, on = queue, grad(logits) = *one.slopes).get();
        const std::vector<float> slopes = one.slopes.read();
        for (const std::size_t count : {1U, 2U, 3U, 8U}) {
            CAPTURE(width, count);
            mirrored replicas{count};
            std::vector<xl::cuda::queue> queues(count);
            const on_card<float> all(b), each(b);
            CHECK(all.call(sharded_mean, replicas, on = queues, grad(logits) = *all.slopes).get() == value);
            CHECK(same_bits(all.slopes.read(), slopes));

            std::vector<double> values(count);
            replicas.run([&](auto& replica) {
                const auto mine = replica.shard(b.shape[0]);
                const auto share =
                    sharded_mean(replica, label = mine.of(*each.classes), logits = mine.of(*each.scores),
                                 truth = mine.of(*each.targets), xl::weight = mine.of(*each.factors),
                                 grad(logits) = mine.of(*each.slopes), on = queues[replica.index()]);
                values[replica.index()] = replica.reduce(share.get());
            });
            CHECK(values == std::vector(count, value));
            CHECK(same_bits(each.slopes.read(), slopes));
        }
    }
}

TEST_CASE("blocks that take several turns give the bits of blocks that take one", "[slow]") {
    xl::cuda::queue queue;
    mirrored replicas{8};
    std::vector<xl::cuda::queue> queues(8);
    // A block has 128, 4 and 1 rows of these widths.
    constexpr std::size_t blocks = xl::detail::gpu::max_grid_height + 2;
    for (const xl::shape& shape :
         {xl::shape{128 * blocks + 1, 2}, xl::shape{4 * blocks + 1, 260}, xl::shape{blocks, 5000}}) {
        CAPTURE(shape);
        // Each row starts one element after the last, which keeps the inputs small.
        const std::size_t rows = shape[0], count = rows + shape[1];
        const device_array<float> numbers({count}, draw<float>(count, 0, 4)),
            slopes({rows, std::min<std::size_t>(shape[1], 260)});
        const device_array<int> classes({rows}, draw<int>(rows, 0, 2));
        const xl::cuda::view<float> sliding{(*numbers).data(), shape, 1}, factors{sliding.data(), {rows}};
        const auto call = [&](const auto& loss, auto&&... more) {
            return loss(more..., label = *classes, logits = sliding, truth = sliding, xl::weight = factors)
                .get();
        };
        const double value = call(sharded_mean, replicas, on = queues);
        CHECK(call(weighted_mean, on = queue) == value);
        if ((*slopes).shape() != shape) continue;
        CHECK(call(weighted_mean, on = queue, grad(logits) = *slopes) == value);
        const std::vector<float> expected = slopes.read();
        call(sharded_mean, replicas, on = queues, grad(logits) = *slopes);
        CHECK(same_bits(slopes.read(), expected));
    }
}
