#include <xloss/mpi.hpp>

#include <cmath>
#include <vector>

#include "catch.hpp"
#include "strategy/scenario.hpp"
#include "world.hpp"

namespace {

namespace xl = xloss;
using xl::label, xl::logits, xl::grad, xl::strategy::multi_worker;

constexpr std::size_t classes = 10;
constexpr auto crossentropy = xl::sparse_categorical_crossentropy(label, logits);

struct batch {
    explicit batch(const xl::split& rows) : gradient(rows.size() * classes) {
        for (std::size_t row = rows.begin(); row < rows.end(); ++row) {
            labels.push_back(static_cast<int>(row % classes));
            for (std::size_t c = 0; c < classes; ++c)
                scores.push_back(9 * std::sin(float(row * classes + c)));
        }
    }

    xl::view<float> matrix(std::vector<float>& values) const {
        return {values.data(), {labels.size(), classes}};
    }

    std::vector<int> labels;
    std::vector<float> scores, gradient;
};

double sharded_loss(multi_worker& strategy, batch& held) {
    const auto loss = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, multi_worker>(crossentropy);
    return loss(strategy, label = held.labels, logits = held.matrix(held.scores),
                grad(logits) = held.matrix(held.gradient));
}

}  // namespace

TEST_CASE("the loss and its gradient have the one-device bits on any ranks and threads") {
    multi_worker strategy{MPI_COMM_WORLD, GENERATE(std::size_t{1}, world::uneven_threads())};
    const std::size_t rows = GENERATE(0U, 2U, 17U, 1000U);
    batch whole({rows, 0, 1});
    const double expected =
        xl::make_loss(crossentropy)(label = whole.labels, logits = whole.matrix(whole.scores),
                                    grad(logits) = whole.matrix(whole.gradient));

    const xl::split part(rows, strategy.host(), strategy.hosts());
    batch held(part);
    CHECK(sharded_loss(strategy, held) == expected);
    const float* const gradient = whole.gradient.data();
    CHECK(held.gradient == std::vector(gradient + part.begin() * classes, gradient + part.end() * classes));
}

TEST_CASE("ranks and threads give the one-device answer, however a step is dealt and cut") {
    multi_worker strategy{MPI_COMM_WORLD, GENERATE(std::size_t{1}, world::uneven_threads())};
    for (unsigned seed = 0; seed < 10; ++seed) {
        const scenario step(seed, strategy.count());
        CAPTURE(seed);
        CHECK(world::results(strategy, [&](auto& replica) { return int{step.holds_on(replica)}; }) ==
              std::vector(strategy.local_count(), 1));
    }
}

TEST_CASE("a bad label on the last rank", "[.bad_label]") {
    multi_worker strategy{MPI_COMM_WORLD, 2};
    batch held({4, 0, 1});
    if (strategy.host() + 1 == strategy.hosts()) held.labels[3] = 12;
    sharded_loss(strategy, held);
}
