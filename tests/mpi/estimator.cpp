#include <xloss/mpi.hpp>

#include "catch.hpp"
#include "estimator/rig_on.hpp"
#include "world.hpp"

// Each rank has a model directory of its own, as it would without a shared file system.

namespace {

using namespace toy;
using Catch::Contains;

rig_on<world::multi_worker> on_ranks(const job& settings, std::size_t threads = world::uneven_threads()) {
    return rig_on<world::multi_worker>(settings, MPI_COMM_WORLD, threads);
}

std::int64_t uneven_replicas() {
    std::size_t replicas = 0;
    for (std::size_t rank = 0; rank < world::size(); ++rank) replicas += world::uneven_threads(rank);
    return static_cast<std::int64_t>(replicas);
}

TEST_CASE("ranks train, resume, evaluate and predict with the bits of one thread") {
    trial ranks, alone;
    const std::size_t width = GENERATE(as<std::size_t>{}, 8, 2500);
    for (trial* t : {&ranks, &alone}) {
        t->width = width;
        t->count = width > 8 ? 5 : 50;
        t->config.micro_batches = (width > 8 ? 1 : 3) * uneven_replicas();
    }
    auto stopper = xl::stop_if_no_decrease("loss", 100, {.restore_best = true});
    for (const int last : {1, 3}) {
        xl::named_values found = on_ranks(ranks).train_and_evaluate({.max_steps = last}, {&stopper});
        xl::named_values expected = alone->train_and_evaluate({.max_steps = last}, {&stopper});
        CHECK(found["feature_sum"] == Approx(expected["feature_sum"]));
        found.erase("feature_sum");
        expected.erase("feature_sum");
        CHECK(found == expected);
    }
    CHECK((on_ranks(ranks).predict(xl::latest) == alone->predict()));
    if (world::rank() == 0) {
        CHECK((contents(ranks.checkpoint(3)) == contents(alone.checkpoint(3))));
    } else {
        CHECK_FALSE(exists(ranks.config.model_dir));
        CHECK(ranks.log.str().empty());
    }
}

TEST_CASE("one rank's hook stops all, and all take the chief's changes") {
    trial t;
    t.config.micro_batches = std::nullopt;
    scripted each;
    each.on_after = [](xl::training& run) {
        if (run.step() == 1 && run.is_chief()) run.variable<std::int64_t>("marks")() = 7;
        if (run.step() == 2) CHECK(run.variable<const std::int64_t>("marks")() == 7);
        if (run.step() == 3 && world::rank() + 1 == world::size()) run.request_stop();
    };
    CHECK(on_ranks(t).train({.max_steps = 9}, {&each}) == 3);
}

TEST_CASE("the chief's errors, and a step that is not finite, are thrown on all ranks") {
    trial t;
    t.config.micro_batches = 2 * uneven_replicas();
    CHECK_THROWS_WITH(on_ranks(t).evaluate(xl::latest), Contains("nothing has been trained"));
    CHECK_THROWS_AS(on_ranks(t).evaluate(XLOSS_TEST_DATA "/edges.json"), xl::damaged_file);
    CHECK_THROWS_AS(on_ranks(t).evaluate(XLOSS_TEST_DATA "/none"), std::system_error);
    CHECK_THROWS_WITH(on_ranks(t).evaluate(XLOSS_TEST_DATA "/none"),
                      Catch::EndsWith("none\": No such file or directory"));
    t.fault = {fault::infinite_gradient, 2};
    CHECK_THROWS_WITH(on_ranks(t).train({.max_steps = 3}, {}), Contains("at step 2 the gradient"));
    t.config.non_finite = xl::on_non_finite::skip;
    CHECK(on_ranks(t).train({.max_steps = 3}, {}) == 3);
    t.width = 9;
    CHECK_THROWS_WITH(on_ranks(t).train({.max_steps = 4}, {}), Contains("another model"));
}

}  // namespace
