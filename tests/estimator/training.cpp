#include <set>

#include <nlohmann/json.hpp>

#include "catch.hpp"
#include "rig.hpp"

namespace {

using namespace toy;
using Catch::Contains;

void check_close(const table& found, const std::vector<double>& expected) {
    REQUIRE(found.size() == expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i)
        CHECK(found.data()[i] == Approx(expected[i]).margin(2e-5));
}

void check_close(const xl::named_values& found, const std::map<std::string, double>& expected) {
    for (const auto& [name, value] : expected) {
        INFO(name);
        CHECK(found[name] == Approx(value).epsilon(2e-5));
    }
}

TEST_CASE("an estimator trains, evaluates and predicts as PyTorch does") {
    const auto expected = nlohmann::json::parse(contents(XLOSS_TEST_DATA "/estimator.json"));
    trial t;
    t.replicas = GENERATE(1, 3);
    t.config.micro_batches = GENERATE(as<xl::optional_count>{}, std::nullopt, 6);
    t.order = {.remainder = GENERATE(xl::remainder::keep, xl::remainder::pad), .shuffle = false};
    t.dropout = 0;
    t.body = {xl::cosine_decay(0.05, 12, 0.01), 0.8, 0.99, 1e-3, /*weight_decay=*/0.1, /*clip_norm=*/0.2};
    t.top = {.learning_rate = xl::piecewise_constant(0.1, {{5, 0.05}, {9, 0.025}}),
             .momentum = 0.9,
             .clip_norm = 0.8};

    scripted compare;
    compare.on_after = [&](xl::training& run) {
        const xl::named_values& values = run.values();
        check_close(values, expected["steps"].at(run.step() - 1));
        CHECK(values["body/loss"] == values["body/classes"] + values["body/size"]);
        CHECK(values["loss"] == values["body/loss"] + values["top/loss"]);
    };
    CHECK(t->train({.epochs = 3}, {&compare}) == 12);
    check_close(t->evaluate(), expected["evaluation"]);
    check_close(t->predict(), expected["logits"]);
    check_close(t->variable_value("body/first"), expected["body/first"]);
    if (t.order.remainder == xl::remainder::keep)
        check_close(t->variable_value("body/mean"), expected["body/mean"]);
    CHECK(t->trained_model().temperature == 2);
}

TEST_CASE("with fixed micro-batches, every replica count that divides them gives the same bits") {
    const auto [micro_batches, width] =
        GENERATE(Catch::Generators::table<int, std::size_t>({{8, 8}, {6, 8}, {5, 8}, {12, 8}, {6, 3000}}));
    std::vector<std::string> checkpoints;
    std::vector<xl::named_values> evaluations;
    for (int replicas = 1; replicas <= micro_batches; ++replicas) {
        if (micro_batches % replicas != 0) continue;
        CAPTURE(micro_batches, width, replicas);
        trial t;
        t.replicas = replicas;
        t.width = width;
        t.count = 18;
        t.config.micro_batches = micro_batches;
        evaluations.push_back(t->train_and_evaluate({.steps = width > 8 ? 2 : 7}));
        evaluations.back().erase("feature_sum");
        checkpoints.push_back(contents(t.checkpoint(t.checkpoints().back())));
        CHECK((checkpoints.back() == checkpoints.front()));
        CHECK(evaluations.back() == evaluations.front());
    }
}

TEST_CASE("the seed keys the order and the model's random numbers") {
    const auto weights = [](std::uint64_t seed, bool shuffle, double dropout) {
        trial t;
        t.config.seed = seed;
        t.order.shuffle = shuffle;
        t.dropout = dropout;
        t->train({.steps = 3});
        return t->variable_value("body/first");
    };
    CHECK((weights(1, false, 0) == weights(2, false, 0)));
    CHECK((weights(1, true, 0) != weights(2, true, 0)));
    CHECK((weights(1, false, 0.5) != weights(2, false, 0.5)));
}

TEST_CASE("steps are relative, and max_steps and epochs are absolute") {
    trial t;
    CHECK(t->train({}) == 4);
    CHECK(t->train({.steps = 3}) == 7);
    CHECK(t->train({.steps = 3}) == 10);
    CHECK(t->train({.max_steps = 11}) == 11);
    CHECK(t->train({.max_steps = 5}) == 11);
    CHECK_THAT(t.log.str(), Contains("already at step 11"));
    CHECK(t->train({.epochs = 3}) == 12);

    trial at_once;
    at_once->train({.epochs = 3});
    CHECK((contents(t->export_weights()) == contents(at_once->export_weights())));

    CHECK_THROWS_WITH(t->train({.steps = 1, .max_steps = 20}), Contains("only one of"));
    CHECK_THROWS_WITH(t->train({.steps = 0}), Contains("steps is 0"));
    CHECK_THROWS_WITH(t->train({.epochs = -1}), Contains("epochs is -1"));
}

TEST_CASE("evaluation counts each row once, whatever the batch size and remainder") {
    trial t;
    t->train({.steps = 5});
    const xl::named_values expected = t->evaluate();
    const table predicted = t->predict();
    t.batch = GENERATE(as<std::size_t>{}, 1, 7, 64);
    t.order.remainder = GENERATE(xl::remainder::keep, xl::remainder::drop, xl::remainder::repeat);
    t.replicas = 4;
    check_close(t->evaluate(), expected);
    CHECK((t->predict() == predicted));
}

TEST_CASE("outside training, the context's step is that of the weights") {
    trial t;
    std::set<std::uint64_t> seen;
    t.on_forward = [&](const xl::context& context) {
        if (context.mode != xl::mode::train) seen.insert(context.step);
    };
    t->train_and_evaluate({.max_steps = 6});
    CHECK(std::exchange(seen, {}) == std::set<std::uint64_t>{0, 4, 6});
    t->evaluate();
    t->predict(t->export_weights());
    CHECK(seen == std::set<std::uint64_t>{6});
}

TEST_CASE("with nothing trained, nothing uses fresh weights") {
    trial t;
    CHECK_THROWS_WITH(t->evaluate(), Contains("nothing has been trained"));
    CHECK_THROWS_WITH(t->predict(), Contains("nothing has been trained"));
    CHECK_THROWS_WITH(t->export_weights(), Contains("nothing has been trained"));
    CHECK_THROWS_WITH(t->variable_value("top/bias"), Contains("nothing has been trained"));
    CHECK_THROWS_WITH(t->evaluate(t.folder.path() / "none.safetensors"), Contains("none.safetensors"));
    CHECK_FALSE(exists(t.config.model_dir));
    t->train({.steps = 1});
    CHECK_THROWS_WITH(t->export_weights(xl::best), Contains("no best weights"));
}

TEST_CASE("variables are found by name") {
    trial t;
    t->train({.steps = 1});
    CHECK(t->variable_names() == std::vector<std::string>{"body/first", "body/mean", "top/second", "top/bias",
                                                          "temperature", "marks"});
    CHECK((t->variable_value("body/first") == t->trained_model().first));
    CHECK(t->variable_value("temperature")() == 2);
    CHECK_THROWS_WITH(t->variable_value("first"),
                      Contains("no variable \"first\"") && Contains("body/first"));
    CHECK_THROWS_WITH(t->variable_value("top/second"), Contains("holds F64, not F32"));
    CHECK_THROWS_WITH(t->evaluate()["acuracy"], Contains("no value \"acuracy\"") && Contains("accuracy"));
}

TEST_CASE("a step that is not finite stops training, or is skipped whole on all replicas") {
    trial t;
    t.replicas = 2;
    t.config.checkpoint_steps = 1;
    t.fault = {GENERATE(fault::nan_loss, fault::infinite_gradient), 3, GENERATE("body", "top")};
    const std::string cause = t.fault.kind == fault::nan_loss ? '"' + t.fault.phase + "/loss\" is NaN"
                                                              : "gradient of \"" + t.fault.phase;
    CHECK_THROWS_AS(t->train({.max_steps = 5}), xl::non_finite_error);
    CHECK_THROWS_WITH(t->train({.max_steps = 5}), Contains("at step 3") && Contains(cause));
    CHECK(t.checkpoints() == std::vector<std::uint64_t>{1, 2});

    t.config.non_finite = xl::on_non_finite::skip;
    CHECK(t->train({.max_steps = 5}) == 5);
    CHECK_THAT(t.log.str(), Contains("skipped step 3") && Contains(cause));
    // All but the step's values, of which the one that is not finite must be missing.
    const auto tensors = [&](std::uint64_t step) {
        const xl::detail::weights_file file(t.checkpoint(step));
        std::vector<std::byte> all;
        for (const xl::detail::tensor_header& header : file.tensors()) {
            const xl::detail::named_tensor tensor = file.load(header);
            const std::span<std::byte> bytes = tensor.bytes();
            if (header.name.starts_with("xloss.value/")) {
                CHECK(std::isfinite(tensor.scalar<double>()));
            } else {
                all.insert(all.end(), bytes.begin(), bytes.end());
            }
        }
        return all;
    };
    CHECK((tensors(3) == tensors(2)));
    CHECK((tensors(4) != tensors(3)));
}

TEST_CASE("a step that is not finite names its first example, and the step before it is saved") {
    trial t;
    t.replicas = GENERATE(1, 4);
    t.config.micro_batches = t.replicas;
    t.order.shuffle = false;
    const auto [example, in_features, cause] =
        GENERATE(Catch::Generators::table<std::size_t, bool, const char*>(
            {{32, true, "loss"},
             {41, true, "loss"},
             {37, false, "loss"},
             {45, true, "gradient"}}));  // its label is ignored and it has no size, so no loss counts it
    t.change_data = [at = example, of_features = in_features](examples& data) {
        for (const std::size_t each : {at, at == 45 ? 48 : at + 3})
            (of_features ? data.x : data.sizes)(each, 0) = NAN;
    };
    CHECK_THROWS_WITH(t->train({.max_steps = 4}), Contains("at step 3") && Contains(cause) &&
                                                      Contains("example " + std::to_string(example) + '.'));
    CHECK(t.checkpoints() == std::vector<std::uint64_t>{2});
}

TEST_CASE("a gradient whose square overflows is clipped") {
    trial t;
    t.top = {.learning_rate = 1};
    t.fault = {GENERATE(fault::huge_float, fault::huge_double), 1, "top"};
    CHECK_THROWS_WITH(t->train({.steps = 1}), Contains("too large to square") && Contains("clip_norm"));

    t.top.clip_norm = 1e-3;
    const bool in_float = t.fault.kind == fault::huge_float;
    scripted check_norm;
    check_norm.on_after = [&](xl::training& run) {
        CHECK(run.values()["top/gradient_norm"] == Approx(in_float ? 5e37 : 1e300));
    };
    t->train({.steps = 1}, {&check_norm});
    const net trained = t->trained_model();
    CHECK(trained.bias[0] == Approx(in_float ? -6e-4 : 0).margin(1e-30));
    CHECK(trained.bias[1] == Approx(in_float ? 8e-4 : 0).margin(1e-30));
    CHECK(trained.second(1, 0) - net(t.width).second(1, 0) == Approx(in_float ? 0 : 1e-3));
}

TEST_CASE("weights that overflow are not saved") {
    trial t;
    t.top = {.learning_rate = 1e39};
    CHECK_THROWS_WITH(t->train({.steps = 1}), Contains("after step 1") && Contains("top/bias"));
    CHECK(t.checkpoints().empty());
}

TEST_CASE("after backward has resized a gradient, the step before is saved") {
    trial t;
    t.fault = {fault::wrong_shape, 2};
    auto watcher = xl::stop_if_no_decrease("loss", 100);  // with which a save runs backward once more
    CHECK_THROWS_WITH(t->train({.steps = 3}, {&watcher}), Contains("\"top/bias\" has shape [3]"));
    CHECK(t.checkpoints() == std::vector<std::uint64_t>{1});
}

TEST_CASE("wrong settings and a wrong backward are named") {
    const auto refusal = [](const std::function<void(job&)>& change) -> std::string {
        trial t;
        change(t);
        try {
            t->train_and_evaluate({.steps = 2});
        } catch (const std::invalid_argument& error) {
            CHECK(t.checkpoints().empty());
            return error.what();
        }
        return "";
    };
    CHECK_THAT(refusal([](job& j) { j.config.model_dir = ""; }), Contains("model_dir"));
    CHECK_THAT(refusal([](job& j) { j.replicas = 3; }),
               Contains("micro_batches is 4") && Contains("3 replicas"));
    CHECK_THAT(refusal([](job& j) { j.config.keep_checkpoints = 0; }), Contains("keep_checkpoints is 0"));
    CHECK_THAT(refusal([](job& j) { j.config.checkpoint_seconds = -1; }),
               Contains("checkpoint_seconds is -1"));
    CHECK_THAT(refusal([](job& j) { j.config.best = xl::highest("auc"); }),
               Contains("\"auc\"") && Contains("accuracy"));
    CHECK_THAT(refusal([](job& j) { j.body.beta2 = 1; }), Contains("beta2 is 1"));
    CHECK_THAT(refusal([](job& j) { j.body.epsilon = 0; }), Contains("epsilon is 0"));
    CHECK_THAT(refusal([](job& j) { j.top.clip_norm = 0; }), Contains("clip_norm is 0"));
    CHECK_THAT(refusal([](job& j) { j.top.learning_rate = -1; }),
               Contains("learning rate") && Contains("-1"));
    CHECK_THAT(refusal([](job& j) {
                   j.fault = {fault::wrong_shape, 1};
               }),
               Contains("\"top/bias\" has shape [3]") && Contains("[4]"));
}

}  // namespace
