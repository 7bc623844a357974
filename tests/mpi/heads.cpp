#include <xloss/mpi.hpp>

#include "catch.hpp"
#include "head/problem.hpp"
#include "world.hpp"

namespace head_test {
namespace {

using xl::strategy::multi_worker;

/// Where a rank's rows begin. The second of three ranks or more has none.
std::size_t first_row(std::size_t rank, std::size_t rows) {
    return rank == world::size() ? rows : std::array<std::size_t, 6>{0, 9, 9, 10, 25, 26}[rank];
}

TEST_CASE("the negatives of a pair are those of all ranks") {
    constexpr auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, multi_worker>(clip);
    std::mt19937 bits(1);
    pairs batch(300, 5, true, bits);
    const std::size_t first = first_row(world::rank(), 300), end = first_row(world::rank() + 1, 300);
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};

    matrix<> by_images(300, 5), by_texts(300, 5);
    double by_scale = 0;
    if (GENERATE(true, false)) {
        CHECK(batch.differentiate(loss, strategy, first, end, by_images, by_texts, by_scale, 100000) ==
              Approx(batch.value).epsilon(1e-12));
        CHECK(by_scale == Approx(batch.d_scale).epsilon(1e-12));
    } else {
        const auto values = world::results(strategy, [&](auto& replica) {
            const xl::shard mine = replica.shard(end - first);
            double part = 0;
            return replica.reduce(batch.differentiate(loss, replica, first + mine.begin(), first + mine.end(),
                                                      by_images, by_texts, part, 100000));
        });
        CHECK(values[0] == Approx(batch.value).epsilon(1e-12));
    }
    CHECK(batch.error(by_images, batch.d_images, first, end) < 1e-12);
    CHECK(batch.error(by_texts, batch.d_texts, first, end) < 1e-12);
}

TEST_CASE("a call that shards gives every rank the whole gradient of a head's weights") {
    constexpr auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, multi_worker>(crossentropy);
    std::mt19937 bits(1);
    layer x(40, 5, 70, 0.3, bits), found = x;
    matrix<> z = x.stored();
    const double expected = xl::make_loss(crossentropy)(label = x.labels, logits = z.view(),
                                                        grad(logits) = z.view(), mask = x.live);

    const std::size_t first = first_row(world::rank(), 40), end = first_row(world::rank() + 1, 40);
    const auto head_of = [&](layer<>& of) {
        return xl::linear(of.hidden.view(first, end), of.weights.view(), of.bias.vector());
    };
    found.hidden = product(z, x.weights.transposed());
    std::fill_n(&found.hidden(first, 0), 5 * (end - first), nan);
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};
    CHECK(loss(strategy, label = xl::view{x.labels.data() + first, {end - first}}, xl::ignore_label = -100,
               logits = head_of(x), grad(logits) = head_of(found),
               head_bytes = 3000) == Approx(expected).epsilon(1e-12));
    CHECK(x.error(found, z) < 1e-12);
}

}  // namespace
}  // namespace head_test
