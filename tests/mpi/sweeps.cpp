#include <xloss/mpi.hpp>

#include "catch.hpp"
#include "cpu/packed_batch.hpp"
#include "world.hpp"

using namespace axes_test;

namespace {

using xl::strategy::multi_worker;

constexpr auto formula = group_mean(of_row * of_call) * of_group * batch_max(at(logits, label)) +
                         sum(of_column * square(batch_mean(logits)));

TEST_CASE("a formula that spans rows has the one-device bits on uneven ranks") {
    constexpr auto loss = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT, multi_worker>(formula);
    packed_batch<float> whole({3, 2, 0, 1100, 1, 17, 2}, GENERATE(3U, 500U), true, true, 1);
    real_inputs<float> expected = whole.values;
    mirrored alone{1};
    const double value =
        whole.differentiate(xl::make_loss<SUM_OVER_GLOBAL_WEIGHT, mirrored>(formula), alone, expected);

    // The second of three ranks or more has no groups.
    const std::size_t cuts[] = {0, 2, 2, 4, 5, 6}, first = cuts[std::min<std::size_t>(world::rank(), 5)],
                      end = world::rank() + 1 == world::size()
                                ? 7
                                : cuts[std::min<std::size_t>(world::rank() + 1, 5)];
    const real_inputs<float> mine = whole.part_of(expected, first, end);
    packed_batch<float> held = whole.part(first, end);
    multi_worker strategy{MPI_COMM_WORLD, world::uneven_threads()};

    real_inputs<float> found = held.values;
    CHECK(held.differentiate(loss, strategy, found) == value);
    CHECK(found == mine);

    const auto step = loss.count(strategy, [&](auto add) { held.pass_to(add); });
    CHECK(step.reduce(held.differentiate(loss, step, held.values)) == value);
    CHECK(held.values == mine);
}

}  // namespace
