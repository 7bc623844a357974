#include <xloss/mpi.hpp>

#include "catch.hpp"
#include "estimator/rig_on.hpp"
#include "estimator/sequence_job.hpp"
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

TEST_CASE("ranks have the bits of one thread with statistics, penalties and accumulators of vectors") {
    sequences::job j;
    const temporary_folder of_ranks, of_thread;
    world::multi_worker ranks(MPI_COMM_WORLD, world::uneven_threads());
    xl::strategy::mirrored alone{1};
    const auto result_on = [&](auto& replicas, const temporary_folder& folder) {
        const auto trainer = j.on(replicas, folder.path(), uneven_replicas());
        trainer.train(j.data(), {.max_steps = 3});
        return j.evaluate(trainer);
    };
    CHECK(result_on(ranks, of_ranks) == result_on(alone, of_thread));
    if (world::size() == 1) return;
    if (world::rank() == 0) j.rule.alpha = 0.8;
    CHECK_THROWS_WITH(result_on(ranks, of_ranks), Contains("a step of the optimizer"));
}

TEST_CASE("all ranks take the chief's learning rate, and a signal to one saves and stops all") {
    trial t;
    t.config.micro_batches = std::nullopt;
    scripted each;
    each.on_after = [](xl::training& run) {
        if (run.step() == 1 && run.is_chief()) run.set_learning_rate(0.25);
        if (run.step() == 2) CHECK(run.values()["top/learning_rate"] == 0.25);
        if (run.step() == 3 && world::rank() + 1 == world::size()) std::raise(SIGTERM);
    };
    xl::save_on_signal saver;
    CHECK_THROWS_AS(on_ranks(t).train({.max_steps = 9}, {&each, &saver}), xl::interrupted);
    if (world::rank() == 0) CHECK(t.checkpoints() == std::vector<std::uint64_t>{3});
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

TEST_CASE("an exception on one rank is thrown on all, once the chief has saved the last step") {
    trial t;
    t.config.micro_batches = uneven_replicas();
    t.order.shuffle = false;
    const auto fail_if = [](bool now) {
        if (now && world::rank() + 1 == world::size()) throw std::runtime_error("broken off");
    };
    scripted each;
    const int place = GENERATE(0, 1, 2, 3);
    each.on_after = [&](xl::training& run) { fail_if(place == 0 && run.step() == 2); };
    t.config.evaluation_steps = 2;
    t.on_forward = [&](const xl::context& context) {
        fail_if(context.step == 2 && place == (context.mode == xl::mode::train ? 1 : 2));
    };
    if (place == 3) t.change_data = [](examples& data) { data.x(47, 0) = NAN; };
    CHECK_THROWS_WITH(on_ranks(t).train_and_evaluate({.max_steps = 4}, {&each}),
                      Contains(place == 3 ? "example 47" : "broken off"));
    if (world::rank() == 0) CHECK(t.checkpoints() == std::vector<std::uint64_t>{2});
}

TEST_CASE("a schedule that throws on one rank is thrown on all") {
    trial t;
    t.config.micro_batches = uneven_replicas();
    bool throws = false;
    t.top.learning_rate = [&](std::uint64_t /*step*/) {
        return throws ? throw std::runtime_error("broken off") : 0.1;
    };
    scripted each;
    each.on_after = [&](xl::training& run) {
        throws = run.step() == 2 && world::rank() + 1 == world::size();
    };
    CHECK_THROWS_WITH(on_ranks(t).train({.max_steps = 4}, {&each}), "broken off");
    if (world::rank() == 0) CHECK(t.checkpoints() == std::vector<std::uint64_t>{2});
}

TEST_CASE("ranks with different settings get an error that names the setting, before any step") {
    if (world::size() == 1) return;
    const auto refused = [](const char* name, const std::function<void(job&)>& change) {
        trial t;
        t.config.micro_batches = uneven_replicas();
        if (world::rank() + 1 == world::size()) change(t);
        CHECK_THROWS_WITH(on_ranks(t).train_and_evaluate({.max_steps = 9}, {}),
                          Contains("settings differ") && Contains(name));
        CHECK(t.checkpoints().empty());
    };
    refused("micro_batches", [](job& j) { *j.config.micro_batches *= 2; });
    refused("seed", [](job& j) { j.config.seed = 1; });
    refused("evaluation_steps", [](job& j) { j.config.evaluation_steps = 2; });
    refused("\"body/first\" F32[9,5]", [](job& j) { j.width = 9; });
    refused("batch size", [](job& j) { j.batch = 8; });
    refused("body/beta2", [](job& j) { j.body.beta2 = 0.9; });
    refused("class_weight", [](job& j) { j.class_weight = 3; });
    refused("top/learning_rate after 5 steps", [](job& j) {
        j.top.learning_rate = xl::piecewise_constant(0.1, {{5, 1}});
    });
}

TEST_CASE("a rate that a hook changes on one rank alone stops training") {
    if (world::size() == 1) return;
    trial t;
    t.config.micro_batches = uneven_replicas();
    double rate = 0.1;
    t.top.learning_rate = [&](std::uint64_t /*step*/) { return rate; };
    scripted halver;
    halver.on_after = [&](xl::training& run) { rate /= run.is_chief() ? 2 : 1; };
    CHECK_THROWS_WITH(on_ranks(t).train({.max_steps = 9}, {&halver}),
                      Contains("step 2 had another learning_rate"));
}

}  // namespace
