#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <random>
#include <thread>

#include "catch.hpp"
#include "rig.hpp"

namespace {

using namespace toy;
using Catch::Contains;
using steps = std::vector<std::uint64_t>;

TEST_CASE("checkpoints come by steps or by seconds, and the last five are kept") {
    trial by_steps, by_time, by_default;
    by_steps.config.checkpoint_steps = 2;
    by_time.config.checkpoint_seconds = 0;
    by_default.config.checkpoint_seconds = xl::run_config{}.checkpoint_seconds;
    for (const trial* t : {&by_steps, &by_time, &by_default}) (*t)->train({.steps = 13});
    CHECK(by_steps.checkpoints() == steps{6, 8, 10, 12, 13});
    CHECK(by_time.checkpoints() == steps{9, 10, 11, 12, 13});
    CHECK(by_default.checkpoints() == steps{13});
}

TEST_CASE("the best evaluation's checkpoint is kept, over several calls, and can be exported") {
    trial t;
    t.config.keep_checkpoints = 1;
    t.config.best = GENERATE(xl::lowest("loss"), xl::highest("accuracy"));
    t.top.learning_rate = xl::piecewise_constant(0.1, {{12, 30}});
    std::vector<xl::named_values> seen;
    scripted note;
    note.on_evaluation = [&](xl::training& run) { seen.push_back(run.values()); };
    t->train_and_evaluate({.epochs = 4}, {&note});
    t->train_and_evaluate({.epochs = 6}, {&note});

    const xl::objective& goal = t.config.best;
    const auto best = std::min_element(seen.begin(), seen.end(), [&](auto& a, auto& b) {
        return goal.improves(a[goal.name], b[goal.name]);
    });
    REQUIRE(best - seen.begin() < 4);
    CHECK(t->evaluate(xl::best) == *best);
    CHECK(t->evaluate(t->export_weights(xl::best)) == *best);
    CHECK(t->evaluate(t->export_weights().parent_path()) == seen.back());
    CHECK(t->evaluate(t.checkpoint(24)) == seen.back());
    CHECK(xl::detail::weights_file(t->export_weights()).tensors().size() == t->variable_names().size());

    net warm(t.width);
    xl::load_weights(warm, t.config.model_dir);
    CHECK((warm.first == t->trained_model().first));
}

TEST_CASE("after a change to the data, the best checkpoint competes on its new value") {
    trial t;
    t->train_and_evaluate({.epochs = 2});
    const std::string first_best = contents(t->export_weights(xl::best));
    t.change_data = t.change_held_out = [](examples& data) { data.sizes += 30; };
    const bool improves = GENERATE(true, false);
    if (!improves) t.top.learning_rate = 300;
    const xl::named_values last = t->train_and_evaluate({.epochs = 4});
    CHECK_THAT(t.log.str(), Contains("\"loss\" of the best checkpoint") && Contains("dropped"));
    CHECK(t->evaluate(xl::best)["loss"] <= last["loss"]);
    CHECK((contents(t->export_weights(xl::best)) != first_best) == improves);

    t.log.str("");
    t->train_and_evaluate({.steps = 1});
    CHECK_THAT(t.log.str(), !Contains("dropped"));
}

TEST_CASE("a run that starts again sets the old best aside") {
    trial t;
    t->train_and_evaluate({.epochs = 3});
    const std::string old_best = contents(t.config.model_dir / "best.safetensors");
    remove(t.checkpoint(12));
    if (GENERATE(false, true)) remove(t.config.model_dir / ".xloss-manifest");
    t.width = GENERATE(as<std::size_t>{}, 8, 9);
    const xl::named_values last = t->train_and_evaluate({.steps = 1});
    CHECK(t->evaluate(xl::best) == last);
    CHECK((contents(t.config.model_dir / "best.safetensors.stale") == old_best));
    CHECK_THAT(t.log.str(), Contains("dropped"));
}

TEST_CASE("files that the directory's runs did not write are left as they are") {
    trial t, other;
    other.config.seed = 1;
    other->train_and_evaluate({.steps = 1});
    const std::string foreign = GENERATE_REF(as<std::string>{}, "notes", contents(other->export_weights()),
                                             contents(other.checkpoint(1)));
    t.config.keep_checkpoints = 1;
    t->train({.max_steps = 2});
    if (GENERATE(false, true)) remove(t.config.model_dir / ".xloss-manifest");
    const std::filesystem::path best = t.config.model_dir / "best.safetensors";
    for (const auto& path : {best, t.checkpoint(1)}) files::put(path, foreign);

    for (const int last : {3, 4}) {
        const xl::named_values found = t->train_and_evaluate({.max_steps = last});
        CHECK(t->evaluate(xl::best) == found);
    }
    CHECK(t.checkpoints() == steps{1, 4});
    CHECK((contents(best) == foreign && contents(t.checkpoint(1)) == foreign));
    CHECK_THAT(t.log.str(), Contains("best.xloss.safetensors"));
}

TEST_CASE("a user's copy of the last checkpoint is not taken for the best") {
    trial t;
    t->train({.max_steps = 2});
    const std::filesystem::path best = t.config.model_dir / "best.safetensors";
    copy_file(t.checkpoint(2), best);
    remove(t.config.model_dir / ".xloss-manifest");
    t->train_and_evaluate({.max_steps = 4});
    CHECK((contents(best) == contents(t.checkpoint(2))));
}

TEST_CASE("another's file under a name that an earlier run used pushes out no checkpoint") {
    trial t;
    t.config.keep_checkpoints = 1;
    t->train({.max_steps = 3});
    remove(t.checkpoint(3));
    scripted intruder;
    intruder.on_begin = [&](xl::training&) { files::put(t.checkpoint(3), "notes"); };
    t->train({.max_steps = 2}, {&intruder});
    CHECK(t.checkpoints() == steps{2, 3});
}

TEST_CASE("a directory without a manifest is pruned, and keeps its best") {
    trial t;
    t.config.checkpoint_steps = 1;
    t->train_and_evaluate({.epochs = 1});
    const std::string best = contents(t.config.model_dir / "best.safetensors");
    remove(t.config.model_dir / ".xloss-manifest");
    t.config.keep_checkpoints = 2;
    t.top.learning_rate = 300;
    t->train_and_evaluate({.epochs = 2});
    CHECK(t.checkpoints() == steps{7, 8});
    CHECK((contents(t.config.model_dir / "best.safetensors") == best));
    CHECK(t->evaluate(xl::best)["loss"] < t->evaluate()["loss"]);
}

/// A run with all kinds of state: hooks that remember and that change variables, and an early stop.
void train_with_everything(const job& settings, const xl::train_length& length, xl::hook* extra) {
    scripted meddler;
    meddler.on_after = [](xl::training& run) {
        run.variable<float>("temperature")() =
            1 + static_cast<float>(run.remember("total", 1) += run.values()["loss"]) / 100;
    };
    meddler.on_before = [](xl::training& run) {
        if (run.step() >= 4) run.remember("total") += run.values()["loss"] - run.metrics()["accuracy"];
    };
    meddler.on_end = [](xl::training& run) { ++run.variable<std::int64_t>("marks")(); };
    auto stopper = xl::stop_if_no_decrease("loss", 8, {.min_delta = 0.3, .restore_best = true});
    on_threads(settings)->train_and_evaluate(length, {&stopper, &meddler, extra});
}

/// Runs `work` in a child process, kills that after `delay` if there is one, and says whether it got to its
/// end.
bool ends_in_child(const std::function<void()>& work, std::optional<std::chrono::microseconds> delay = {}) {
    const pid_t child = ::fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        try {
            work();
        } catch (const std::exception& error) {
            std::fprintf(stderr, "%s\n", error.what());
            ::_exit(1);
        }
        ::_exit(0);
    }
    if (delay) {
        std::this_thread::sleep_for(*delay);
        ::kill(child, SIGKILL);
    }
    int status = 0;
    ::waitpid(child, &status, 0);
    REQUIRE((WIFSIGNALED(status) ? WTERMSIG(status) == SIGKILL : WEXITSTATUS(status) == 0));
    return WIFEXITED(status);
}

void check_same_files(const trial& broken, const trial& unbroken) {
    const std::uint64_t last = unbroken.checkpoints().back();
    REQUIRE(broken.checkpoints().back() == last);
    CHECK((contents(broken.checkpoint(last)) == contents(unbroken.checkpoint(last))));
    CHECK((contents(broken.config.model_dir / "best.safetensors") ==
           contents(unbroken.config.model_dir / "best.safetensors")));
}

TEST_CASE("killed at any call of a hook, the same command ends with the bits of an unbroken run", "[long]") {
    const xl::train_length length = GENERATE(xl::train_length{.epochs = 20}, xl::train_length{.steps = 6});
    int calls = 0, fatal = -1;
    scripted killer;
    killer.on_begin = killer.on_before = killer.on_evaluation = killer.on_end = [&](xl::training&) {
        if (calls++ == fatal) std::raise(SIGKILL);
    };
    trial unbroken;
    train_with_everything(unbroken, length, &killer);
    CHECK((unbroken.log.str().find("has not improved") != std::string::npos) == length.epochs.has_value());

    for (int call = std::exchange(calls, 0); call-- > 0;) {
        CAPTURE(call);
        trial broken;
        broken.config.checkpoint_steps = 2;
        REQUIRE_FALSE(ends_in_child([&] {
            fatal = call;
            train_with_everything(broken, length, &killer);
        }));
        broken.replicas = 1 << call % 3;
        scripted nothing;
        train_with_everything(broken, length, &nothing);
        check_same_files(broken, unbroken);
    }
}

TEST_CASE("after an exception at any point, no step is lost, and the same command ends with the same bits") {
    const xl::train_length length = GENERATE(xl::train_length{.epochs = 20}, xl::train_length{.steps = 6});
    std::uint64_t reached = 0;
    int calls = 0, until_end = 0, fatal = -1;
    const auto count = [&] {
        if (calls++ == fatal) throw std::runtime_error("broken off");
    };
    scripted thrower;
    thrower.on_before = thrower.on_after = thrower.on_evaluation = [&](xl::training& run) {
        reached = run.step();
        count();
    };
    thrower.on_end = [&](xl::training& run) {
        thrower.on_after(run);
        until_end = calls;
    };
    const auto prepare = [&](job& settings) {
        settings.count = 20;
        settings.config.micro_batches = 1;
        settings.on_forward = [&](const xl::context& context) {
            if (context.phase != "body") count();  // so after the first phase's update, or in an evaluation
        };
    };
    trial unbroken;
    prepare(unbroken);
    train_with_everything(unbroken, length, &thrower);

    // The last two steps have every kind of point.
    for (int end = until_end, call = end - 12; call < end; ++call) {
        CAPTURE(call);
        trial broken;
        prepare(broken);
        reached = 0;
        calls = 0;
        fatal = call;
        REQUIRE_THROWS_WITH(train_with_everything(broken, length, &thrower), "broken off");
        CHECK(broken.checkpoints() == (reached == 0 ? steps{} : steps{reached}));
        train_with_everything(broken, length, &thrower);
        check_same_files(broken, unbroken);
    }
}

TEST_CASE("killed at random moments, the same command ends with the bits of an unbroken run") {
    scripted nothing;
    trial unbroken, broken;
    train_with_everything(unbroken, {.epochs = 20}, &nothing);
    broken.config.checkpoint_steps = 1;
    std::mt19937 random(1);
    const auto attempt = [&] { train_with_everything(broken, {.epochs = 20}, &nothing); };
    // The delays grow, so that a slow machine gets to the end too.
    for (unsigned most = 1000; !ends_in_child(attempt, std::chrono::microseconds(random() % most));
         most += most / 8) {
        broken.replicas = 1 << random() % 3;
    }
    attempt();
    check_same_files(broken, unbroken);
    CHECK_THAT(broken.log.str(), !Contains("damaged"));
}

TEST_CASE("a run that is broken off just after a change to the data still drops its records") {
    const auto train_to = [](const trial& t, int last, scripted extra = {}) {
        auto stopper = xl::stop_if_no_decrease("loss", 2, {.restore_best = true});
        t->train_and_evaluate({.max_steps = last}, {&stopper, &extra});
    };
    trial unbroken, broken;
    for (trial* t : {&unbroken, &broken}) {
        t->config.evaluation_steps = 1;
        train_to(*t, 2);
        t->change_data = t->change_held_out = [](examples& data) { data.sizes += 30; };
    }
    train_to(unbroken, 6);
    scripted breaker;
    SECTION("by an exception before the first step") {
        breaker.on_before = [](xl::training&) { throw std::runtime_error("broken off"); };
        CHECK_THROWS_WITH(train_to(broken, 6, breaker), "broken off");
    }
    SECTION("by a kill after the first evaluation") {
        breaker.on_evaluation = [](xl::training&) { std::raise(SIGKILL); };
        CHECK_FALSE(ends_in_child([&] { train_to(broken, 6, breaker); }));
    }
    train_to(broken, 6);
    check_same_files(broken, unbroken);
}

TEST_CASE("any checkpoint, copied alone, resumes with its records") {
    trial whole, copy;
    whole.config.checkpoint_steps = 1;
    whole.config.keep_checkpoints = 100;
    scripted nothing;
    train_with_everything(whole, {.epochs = 20}, &nothing);
    const std::uint64_t last = whole.checkpoints().back();
    const std::uint64_t step = GENERATE_COPY(as<std::uint64_t>{}, 4, 6, last);
    create_directory(copy.config.model_dir);
    copy_file(whole.checkpoint(step), copy.checkpoint(step));
    train_with_everything(copy, {.epochs = 20}, &nothing);
    REQUIRE(copy.checkpoints().back() == last);
    CHECK((contents(copy.checkpoint(last)) == contents(whole.checkpoint(last))));
    CHECK_THAT(copy.log.str(), !Contains("dropped"));
}

TEST_CASE("run again, a program's first call leaves the checkpoint of its second alone") {
    const int second_length = GENERATE(20, 100);
    const auto program = [&](const trial& t, std::uint64_t fatal) {
        job second = t;
        second.class_weight = 9;
        auto stopper = xl::stop_if_lower("loss", 1e9, {.min_steps = 3, .restore_best = true});
        t->train({.max_steps = 100}, {&stopper});
        scripted breaker;
        breaker.on_before = [&](xl::training& run) {
            if (run.step() == fatal) throw std::runtime_error("broken off");
        };
        on_threads(second)->train({.max_steps = second_length}, {&breaker});
        return contents(t.checkpoint(t.checkpoints().back()));
    };
    trial unbroken, broken;
    broken.config.checkpoint_steps = 15;
    CHECK_THROWS_WITH(program(broken, 16), "broken off");
    CHECK((program(broken, 0) == program(unbroken, 0)));
}

TEST_CASE("an export goes to a file or a folder, and never in the place of a checkpoint") {
    trial t;
    t->train({.steps = 1});
    const std::filesystem::path& root = t.folder.path();
    CHECK(t->export_weights() == t.config.model_dir / "export/model.safetensors");
    CHECK(t->export_weights(xl::latest, root) == root / "model.safetensors");
    CHECK(t->export_weights(xl::latest, root / "new/") == root / "new/model.safetensors");
    CHECK(t->export_weights(xl::latest, root / "v1.0") == root / "v1.0/model.safetensors");
    files::put(root / "model.safetensors", "notes");
    CHECK_THROWS_WITH(t->export_weights(xl::latest, root), Contains("not written by xloss"));
    CHECK(t->evaluate(t->export_weights(t.checkpoint(1), root / "best.safetensors")) == t->evaluate());
    CHECK_THROWS_WITH(t->export_weights(xl::latest, t.checkpoint(1)), Contains("name of a checkpoint"));
}

TEST_CASE("a damaged newest checkpoint is reported, kept and passed over") {
    trial t;
    t.config.checkpoint_steps = 2;
    t->train({.max_steps = 6});
    const std::string sound = contents(t.checkpoint(6));
    std::string damaged = sound;
    GENERATE(true, false) ? damaged.resize(sound.size() / 2) : void(damaged.back() ^= 1);
    files::put(t.checkpoint(6), damaged);

    CHECK(t->evaluate() == t->evaluate(t.checkpoint(4)));
    CHECK_THAT(t.log.str(), Contains("checkpoint-6.safetensors") && Contains("passed over"));
    CHECK_THROWS_AS(t->evaluate(t.checkpoint(6)), xl::damaged_file);

    t->train({.max_steps = 6});
    CHECK_THAT(t.log.str(), Contains("kept as") && Contains("from step 4"));
    CHECK((contents(t.checkpoint(6)) == sound));
    CHECK((contents(t.checkpoint(6).string() + ".damaged") == damaged));
}

TEST_CASE("a checkpoint of another model, optimizer or data set is refused and left alone") {
    trial t;
    t->train({.steps = 2});
    const std::string before = contents(t.checkpoint(2));
    const auto with = [&](const std::function<void(job&)>& change) {
        job other = t;
        change(other);
        return on_threads(other);
    };
    const auto wider = with([](job& j) { j.width = 9; });
    CHECK_THROWS_WITH(
        wider->train({.steps = 1}),
        Contains("another model") && Contains("\"body/first\" is F32[8,5] and ours is F32[9,5]"));
    CHECK_THROWS_WITH(wider->evaluate(), Contains("another model"));
    CHECK_THROWS_WITH(with([](job& j) { j.top.momentum = 0; })->train({.steps = 1}),
                      Contains("another optimizer") && Contains("momentum"));
    CHECK_THROWS_WITH(with([](job& j) { j.batch = 8; })->train({.steps = 1}),
                      Contains("batch size was 16 and is now 8"));
    CHECK(t.checkpoints() == steps{2});
    CHECK((contents(t.checkpoint(2)) == before));

    copy_file(t.checkpoint(2), t.checkpoint(99));
    CHECK_THROWS_WITH(t->train({.steps = 1}), Contains("holds step 2"));
    rename(t->export_weights(), t.checkpoint(99));
    CHECK_THROWS_WITH(t->train({.steps = 1}), Contains("is no checkpoint"));
}

TEST_CASE("a second trainer is refused, while an evaluation is not") {
    trial t;
    t->train({.steps = 1});
    scripted intruder;
    intruder.on_after = [&](xl::training&) {
        CHECK_THROWS_WITH(t->train({.steps = 1}), Contains("another trainer"));
        CHECK_NOTHROW(t->evaluate());
    };
    CHECK(t->train({.steps = 1}, {&intruder}) == 2);
}

TEST_CASE("a full disk is named, and the older checkpoints stay") {
    trial t;
    t.config.keep_checkpoints = 1;
    t->train({.steps = 1});
    CHECK_THAT(files::error_on_full_disk(1000, [&] { t->train({.steps = 1}); }),
               Contains("checkpoint-2.safetensors"));
    CHECK(t.checkpoints() == steps{1});
    CHECK(t->train({.steps = 1}) == 2);
}

TEST_CASE("training outlasts a disk that is full for a while") {
    trial t, undisturbed;
    std::optional<files::full_disk> full;
    scripted filler;
    filler.on_before = [&](xl::training& run) {
        if (run.step() == 1) full.emplace(0);
        if (run.step() == 5) full.reset();
    };
    for (trial* each : {&t, &undisturbed}) {
        each->config.summary_steps = each->config.checkpoint_steps = 1;
        each->top.learning_rate = xl::piecewise_constant(0.1, {{4, 300}});  // the best is at step 4
        (*each)->train_and_evaluate({.max_steps = 8}, each == &t ? hooks{&filler} : hooks{});
    }
    check_same_files(t, undisturbed);
    CHECK_THAT(t.log.str(),
               Contains("gap in its summaries") && Contains("checkpoint-2") && Contains("best.safetensors"));
}

TEST_CASE("a checkpoint of format 1 opens whole, and training goes on from it") {
    const auto train_to = [](const trial& t, int last) {
        auto stopper = xl::stop_if_no_decrease("loss", 100, {.restore_best = true});
        return t->train_and_evaluate({.max_steps = last}, {&stopper});
    };
    trial old, fresh;
    old.dropout = fresh.dropout = 0;  // standard libraries differ in their distributions
    train_to(fresh, 6);
    const std::filesystem::path fixture = XLOSS_TEST_DATA "/format-1.safetensors";
    CHECK(xl::detail::weights_file(fixture).tensors() ==
          xl::detail::weights_file(fresh.checkpoint(6)).tensors());

    create_directory(old.config.model_dir);
    copy_file(fixture, old.checkpoint(6));
    CHECK(train_to(old, 14)["loss"] == Approx(train_to(fresh, 14)["loss"]).epsilon(1e-5));
    CHECK_THAT(old.log.str(), Contains("from step 6"));
}

}  // namespace
