#include <algorithm>
#include <csignal>
#include <limits>
#include <numeric>

#include "catch.hpp"
#include "rig.hpp"

namespace {

using namespace toy;
using Catch::Contains;

constexpr double no_number = std::numeric_limits<double>::quiet_NaN();

std::int64_t& marks(xl::training& run) { return run.variable<std::int64_t>("marks")(); }

TEST_CASE("hooks are called in order, and what they change is in the last checkpoint") {
    trial t;
    t.config.evaluation_steps = 2;
    t.config.checkpoint_steps = 1;
    std::string calls;
    const auto note = [&](const char* point) {
        return [&calls, point](xl::training& run) {
            calls += point + std::to_string(run.step()) + ' ';
            ++marks(run);
        };
    };
    scripted each;
    each.on_begin = note("begin");
    each.on_before = note("before");
    each.on_after = note("after");
    each.on_evaluation = note("evaluation");
    each.on_end = note("end");
    t->train_and_evaluate({.max_steps = 3}, {&each});
    CHECK(calls == "begin0 before0 after1 before1 after2 evaluation2 before2 after3 evaluation3 end3 ");
    CHECK(t->trained_model().marks == 10);

    t->train_and_evaluate({.max_steps = 3}, {&each});
    CHECK(t->trained_model().marks == 10);
}

TEST_CASE("train_and_evaluate returns the evaluation of the weights that end leaves") {
    trial t;
    scripted flatten;
    flatten.on_end = [](xl::training& run) { run.variable<float>("temperature")() = 0; };
    const xl::named_values result = t->train_and_evaluate({.epochs = 1}, {&flatten});
    CHECK(result == t->evaluate());
    CHECK(result["accuracy"] == Approx(1.0 / 3));  // all scores tie
}

TEST_CASE("any point of a hook can stop training, which then goes on in the next call") {
    trial t;
    t.replicas = 4;
    scripted stopper;
    const auto point = GENERATE(&scripted::on_before, &scripted::on_after, &scripted::on_evaluation);
    stopper.*point = [](xl::training& run) {
        if (run.step() == 4) run.request_stop("enough");
    };
    t->train_and_evaluate({.max_steps = 9}, {&stopper});
    CHECK(t.checkpoints() == std::vector<std::uint64_t>{4});
    CHECK_THAT(t.log.str(), Contains("stopped at step 4: enough"));
    CHECK(t->train({.max_steps = 9}) == 9);
}

TEST_CASE("a stop before the first step leaves nothing trained") {
    trial t;
    scripted stopper;
    stopper.on_begin = [](xl::training& run) { run.request_stop(); };
    CHECK(t->train({}, {&stopper}) == 0);
    CHECK(t.checkpoints().empty());
}

/// Trains with `watcher` on a value "v" that is `series[step - 1]`, and marks the variables with their step.
std::uint64_t steps_until_stop(trial& t, const std::vector<double>& series, xl::early_stopping watcher) {
    scripted source;
    source.on_after = [&](xl::training& run) {
        run.report("v", series.at(run.step() - 1));
        marks(run) = static_cast<std::int64_t>(run.step());
    };
    return t->train({.max_steps = series.size()}, {&source, &watcher});
}

std::uint64_t steps_until_stop(const std::vector<double>& series, const xl::early_stopping& watcher) {
    trial t;
    return steps_until_stop(t, series, watcher);
}

TEST_CASE("early stopping follows its rules") {
    using xl::stop_if_no_decrease, xl::stop_if_no_increase, xl::stop_if_lower, xl::stop_if_higher;
    const std::vector<double> dip{5, 4, 3, 3, 3.5, 2.9, 2.8, 6, 7, 8, 9, 9};
    CHECK(steps_until_stop(dip, stop_if_no_decrease("v", 2)) == 5);  // a tie is no improvement
    CHECK(steps_until_stop(dip, stop_if_no_decrease("v", 3)) == 10);
    CHECK(steps_until_stop(dip, stop_if_no_decrease("v", 3, {.min_delta = 0.5})) == 6);
    CHECK(steps_until_stop(dip, stop_if_no_decrease("v", 2, {.min_steps = 5})) == 9);
    CHECK(steps_until_stop(dip, stop_if_no_increase("v", 4)) == 5);
    CHECK(steps_until_stop(dip, stop_if_no_increase("v", 7)) == 12);
    CHECK(steps_until_stop(dip, stop_if_lower("v", 3)) == 6);
    CHECK(steps_until_stop(dip, stop_if_lower("v", 3, {.min_delta = 0.15})) == 7);
    CHECK(steps_until_stop(dip, stop_if_higher("v", 4.5)) == 1);
    CHECK(steps_until_stop(dip, stop_if_higher("v", 4.5, {.min_steps = 2})) == 8);

    CHECK(steps_until_stop({no_number, 5, 4, 3, no_number, no_number, 1}, stop_if_no_decrease("v", 2)) == 6);
    CHECK(steps_until_stop({no_number, no_number, no_number, 1}, stop_if_no_decrease("v", 2)) == 3);
    CHECK(steps_until_stop({no_number, no_number, 0, 0}, stop_if_lower("v", 1)) == 3);

    CHECK_THROWS_WITH(steps_until_stop(dip, stop_if_lower("w", 1)),
                      Contains("\"w\"") && Contains("top/loss, v"));
    CHECK_THROWS_WITH(stop_if_no_decrease("v", 0), Contains("patience is 0"));
    CHECK_THROWS_WITH(stop_if_lower("v", 1, {.min_delta = -1}), Contains("min_delta is -1"));
}

TEST_CASE("early stopping restores the best, and a stopped run stays stopped") {
    const std::vector<double> dip{5, 2, 3, 3, 1, 4, 4, 4};
    trial t;
    CHECK(steps_until_stop(t, dip, xl::stop_if_no_decrease("v", 2, {.restore_best = true})) == 4);
    CHECK(t->trained_model().marks == 2);
    const std::string stopped = contents(t.checkpoint(4));

    CHECK(steps_until_stop(t, dip, xl::stop_if_no_decrease("v", 2, {.restore_best = true})) == 4);
    CHECK((contents(t.checkpoint(4)) == stopped));

    CHECK(steps_until_stop(t, dip, xl::stop_if_no_decrease("v", 5, {.restore_best = true})) == 8);
    CHECK(t->trained_model().marks == 5);
}

TEST_CASE("early stopping prefers the evaluation's metric, with patience in training steps") {
    trial t;
    t.body.learning_rate = t.top.learning_rate = 0;  // the training loss still varies by batch
    t.config.evaluation_steps = 3;
    auto watcher = xl::stop_if_no_decrease("loss", 4);
    t->train_and_evaluate({.max_steps = 30}, {&watcher});
    CHECK(t.checkpoints().back() == 9);

    auto misspelt = xl::stop_if_higher("acuracy", 0.9);
    CHECK_THROWS_WITH(t->train_and_evaluate({.max_steps = 30}, {&misspelt}), Contains("accuracy"));
}

TEST_CASE("early stopping keeps a record apart for each source and each set of options") {
    trial t;
    auto watcher = xl::stop_if_no_decrease("loss", 1);
    const std::uint64_t stopped = t->train({.max_steps = 30}, {&watcher});
    REQUIRE(stopped < 20);
    t->train_and_evaluate({.max_steps = 30}, {&watcher});
    const std::uint64_t stopped_again = t.checkpoints().back();
    CHECK(stopped_again > stopped + 4);
    auto later = xl::stop_if_no_decrease("loss", 1, {.min_steps = 40});
    CHECK(t->train({.max_steps = 35}, {&later}) == 35);
}

void inflate_sizes(examples& data) { data.sizes += 30; }

TEST_CASE("early stopping drops a record from before a change to the loss or the data") {
    trial t;
    t.config.evaluation_steps = 1;
    const bool evaluates = GENERATE(true, false), loses_best = GENERATE(false, true);
    const auto train_to = [&](int last) {
        auto watcher = xl::stop_if_no_decrease("loss", 5, {.restore_best = true});
        scripted marker;
        marker.on_after = [](xl::training& run) { marks(run) = static_cast<std::int64_t>(run.step()); };
        const hooks all{&marker, &watcher};
        evaluates ? void(t->train_and_evaluate({.max_steps = last}, all))
                  : void(t->train({.max_steps = last}, all));
        return t.checkpoints().back();
    };
    CHECK(train_to(2) == 2);
    CHECK(train_to(4) == 4);
    CHECK_THAT(t.log.str(), !Contains("dropped"));

    t.change_data = t.change_held_out = inflate_sizes;
    if (loses_best) remove(t.config.model_dir / "best.safetensors");
    CHECK(train_to(10) == 10);
    CHECK(t->trained_model().marks > 4);
    CHECK_THAT(t.log.str(), Contains("dropped"));

    t.log.str("");
    train_to(11);
    CHECK_THAT(t.log.str(), !Contains("dropped"));
}

TEST_CASE("noise in the data is not taken for a change, and does not hide one") {
    trial t;
    const bool evaluates = GENERATE(true, false);
    float shift = 0;
    std::vector<examples*> sets;
    t.change_data = t.change_held_out = [&](examples& data) {
        data.sizes += shift;
        sets.push_back(&data);
    };
    t.on_forward = [&](const xl::context&) {
        for (examples* data : sets) data->sizes += 1e-3F;
    };
    for (const int last : {1, 2, 3}) {
        sets.clear();
        shift = last == 3 ? 30 : 1;
        auto watcher = xl::stop_if_no_decrease("loss", 100);
        evaluates ? void(t->train_and_evaluate({.max_steps = last}, {&watcher}))
                  : void(t->train({.max_steps = last}, {&watcher}));
        CHECK((t.log.str().find("dropped") != std::string::npos) == (last == 3));
    }
}

TEST_CASE("weights that a hook spoils are rolled back, and the step is saved") {
    trial t, sound;
    scripted spoiler;
    spoiler.on_after = [](xl::training& run) {
        if (run.step() == 2) run.variable<float>("top/bias")(1) = NAN;
    };
    CHECK_THROWS_WITH(t->train({}, {&spoiler}), Contains("after step 2") && Contains("top/bias"));
    sound->train({.steps = 2});
    CHECK((contents(t->export_weights()) == contents(sound->export_weights())));
}

TEST_CASE("a name that could not be saved is refused when a hook gives it") {
    trial t;
    scripted namer;
    namer.on_begin = GENERATE(
        as<scripted::action>{}, [](xl::training& run) { run.report("\xff", 1); },
        [](xl::training& run) { run.remember("\xff"); },
        [](xl::training& run) { run.keep_variables("\xff"); });
    namer.on_before = [](xl::training&) { FAIL("a step began"); };
    CHECK_THROWS_WITH(t->train({}, {&namer}), Contains("not valid UTF-8"));
}

TEST_CASE("a fault in the held-out data is found before any training") {
    trial t;
    t.fault.kind = fault::held_out_label;
    scripted witness;
    bool stepped = false;
    witness.on_before = [&](xl::training&) { stepped = true; };
    CHECK_THROWS_WITH(t->train_and_evaluate({.epochs = 1}, {&witness}), Contains("label"));
    CHECK_FALSE(stepped);
}

TEST_CASE("log_values prints each period and each evaluation") {
    trial t;
    std::ostringstream out;
    xl::log_values logger(3, out);
    t->train_and_evaluate({.max_steps = 7}, {&logger});
    const std::string text = out.str();
    CHECK(std::count(text.begin(), text.end(), '\n') == 4);
    CHECK_THAT(text, Catch::StartsWith("step 3: body/classes ") && Contains("\nstep 6: ") &&
                         Contains("top/learning_rate 0.1") && Contains("\nevaluation at step 4: accuracy ") &&
                         Contains("\nevaluation at step 7: "));
}

TEST_CASE("the progress bar redraws on a terminal, and prints plain lines elsewhere") {
    trial t;
    const bool terminal = GENERATE(false, true);
    std::ostringstream out;
    xl::progress_bar bar({out, terminal}, 0);
    t->train({.max_steps = 5}, {&bar});
    const std::string text = out.str();
    CHECK(std::count(text.begin(), text.end(), '\n') == (terminal ? 1 : 5));
    CHECK((text.find_first_of("\r\x1b") != text.npos) == terminal);
    CHECK_THAT(text, Contains("epoch 1 [####................] 1/5  loss ") &&
                         Contains("epoch 2 [####################] 5/5") &&
                         Catch::EndsWith(" steps/s  0:00:00 left\n"));
    CHECK_FALSE(xl::console(out).is_terminal());
}

TEST_CASE("a hook's view of a variable is a range too") {
    trial t;
    scripted number;
    number.on_end = [](xl::training& run) {
        const auto first = run.variable<float>("body/first");
        STATIC_REQUIRE(xl::array<decltype(first)>);
        std::iota(first.begin(), first.end(), 0.0F);
        CHECK(first.size() == 8 * inputs);
        CHECK(first[9] == first(1, 1));  // it is column-major
    };
    t->train({.steps = 1}, {&number});
    CHECK(t->trained_model().first(7, 4) == 39);
}

/// Notes a value after each step.
struct value_log : xl::hook {
    explicit value_log(std::string watched) : name(std::move(watched)) {}
    void after_step(xl::training& run) override { seen.push_back(run.values()[name]); }

    std::string name;
    std::vector<double> seen;
};

TEST_CASE("the rates that hooks set are applied, and outlast a restart") {
    trial t, scheduled;
    t.body.learning_rate = xl::piecewise_constant(0.5, {{3, 0.25}});
    scripted change;
    change.on_after = [](xl::training& run) {
        if (run.step() == 1) run.set_learning_rate(0.125, "top");
        if (run.step() == 2) run.scale_learning_rate(0.5);
        CHECK(run.learning_rate("top") == (run.step() == 1 ? 0.125 : 0.0625));
        CHECK_THROWS_WITH(run.set_learning_rate(-1), Contains("not negative"));
        CHECK_THROWS_WITH(run.learning_rate("tip"), Contains("\"body\", \"top\""));
    };
    t->train({.max_steps = 2}, {&change});
    t->train({.max_steps = 4});
    scheduled.body.learning_rate = xl::piecewise_constant(0.5, {{2, 0.25}, {3, 0.125}});
    scheduled.top.learning_rate = xl::piecewise_constant(0.1, {{1, 0.125}, {2, 0.0625}});
    scheduled->train({.max_steps = 4});
    CHECK((contents(t->export_weights()) == contents(scheduled->export_weights())));

    // A later stage that names another rate gets it.
    t.top.learning_rate = 0.001;
    change.on_after = [](xl::training& run) {
        CHECK(run.learning_rate("top") == 0.001);
        CHECK(run.learning_rate("body") == 0.125);
    };
    t->train({.max_steps = 5}, {&change});
    CHECK(xl::warmup(4, -1.0).value_at(1) == -0.5);
}

TEST_CASE("reduce_on_plateau cuts the rate where PyTorch does, across a restart") {
    trial t;
    t.top.learning_rate = 1.0;
    scripted score;
    score.on_after = [](xl::training& run) {
        run.report("score", std::array{5, 4, 4, 6, 3, 3, 3, 3, 3, 3, 3, 3}.at(run.step() - 1));
    };
    xl::reduce_on_plateau plateau(xl::lowest("score"), 2, {.factor = 0.5, .min_rate = 0.1, .phase = "top"});
    value_log top("top/learning_rate"), body("body/learning_rate");
    t->train({.max_steps = GENERATE(4, 6)}, {&score, &plateau, &top});
    t->train({.max_steps = 12}, {&score, &plateau, &top, &body});
    // From ReduceLROnPlateau(factor=0.5, patience=1, threshold=0, min_lr=0.1).
    CHECK(top.seen == std::vector<double>{1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125, 0.1});
    CHECK(body.seen.back() == 0.05);
    CHECK_THROWS_WITH(xl::reduce_on_plateau(xl::lowest("loss"), 1, {.factor = 1}), Contains("in (0, 1)"));
}

TEST_CASE("a phase with a period rests in between, and keeps its values across a restart") {
    trial t, unbroken;
    t.top_every = unbroken.top_every = 3;
    std::vector<float> biases{0};
    scripted note;
    note.on_after = [&](xl::training& run) { biases.push_back(run.variable<const float>("top/bias")[0]); };
    value_log top("top/loss");
    t->train({.max_steps = 5}, {&note, &top});
    t->train({.max_steps = 8}, {&note, &top});
    for (std::size_t step = 0; step < 8; ++step) {
        CHECK((biases[step + 1] != biases[step]) == (step % 3 == 0));
        CHECK(top.seen[step] == top.seen[step - step % 3]);
    }
    unbroken->train({.max_steps = 8});
    CHECK((contents(t.checkpoint(8)) == contents(unbroken.checkpoint(8))));
}

TEST_CASE("a signal saves its step, and the same call then ends as an unbroken one") {
    const int number = GENERATE(SIGTERM, SIGINT);
    static volatile std::sig_atomic_t passed_on;
    passed_on = 0;
    const auto previous = std::signal(number, [](int) { passed_on = 1; });
    trial t, unbroken;
    t.replicas = 2;
    xl::save_on_signal saver;
    scripted sender;
    sender.*GENERATE(&scripted::on_before, &scripted::on_after,
                     &scripted::on_evaluation) = [&](xl::training& run) {
        if (run.step() == 4) std::raise(number);
    };
    CHECK_THROWS_AS(t->train_and_evaluate({.steps = 9}, {&sender, &saver}), xl::interrupted);
    CHECK(t.checkpoints() == std::vector<std::uint64_t>{4});
    CHECK(passed_on == 0);

    sender = {};
    sender.on_evaluation = [&](xl::training& run) {
        if (run.step() == 9) std::raise(number);
    };
    CHECK_THROWS_AS(t->train_and_evaluate({.steps = 9}, {&sender, &saver}), xl::interrupted);

    // This one comes too late to stop anything, so the program's own handler gets it.
    sender = {};
    sender.on_end = [&](xl::training& /*run*/) { std::raise(number); };
    t->train_and_evaluate({.steps = 9}, {&sender, &saver});
    CHECK(passed_on == 1);
    unbroken->train_and_evaluate({.steps = 9});
    CHECK((contents(t.checkpoint(9)) == contents(unbroken.checkpoint(9))));
    std::signal(number, previous);
}

}  // namespace
