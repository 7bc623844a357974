#include <algorithm>
#include <atomic>
#include <cmath>
#include <set>

#include "catch.hpp"
#include "sequence_job.hpp"
#include "storage/files.hpp"
#include "temporary_folder.hpp"

namespace sequences {
namespace {

using Catch::Contains;
using xl::strategy::mirrored;

void check_values(const xl::named_values& found, const std::map<std::string, double>& expected) {
    for (const auto& [name, value] : expected) {
        INFO(name);
        CHECK(found[name] == Approx(value).epsilon(1e-6));
    }
}

struct step_log : xl::hook {
    std::vector<xl::named_values> steps;
    void after_step(xl::training& run) override { steps.push_back(run.values()); }
};

TEST_CASE(
    "statistics, scalars, penalties, a user's optimizer and the metrics match PyTorch and scikit-learn") {
    job j;
    j.remainder = GENERATE(xl::remainder::keep, xl::remainder::pad);
    mirrored replicas{GENERATE(1, 8)};
    const temporary_folder folder;
    const auto trainer = j.on(replicas, folder.path(), GENERATE(as<xl::optional_count>{}, std::nullopt, 16));
    step_log log;
    trainer.train(j.data(), {.max_steps = 3}, log);
    trainer.train(j.data(), {.max_steps = 7}, log);
    for (std::size_t step = 0; step < 7; ++step) check_values(log.steps.at(step), j.expected["steps"][step]);
    const xl::named_values evaluation = j.evaluate(trainer);
    check_values(evaluation, j.expected["evaluation"]);
    CHECK(evaluation.size() == j.expected["evaluation"].size());
}

TEST_CASE("they have the same bits on any number of replicas") {
    const job j;
    std::set<std::string> checkpoints;
    std::set<xl::named_values> evaluations;
    for (const int count : {1, 2, 3, 6}) {
        mirrored replicas{count};
        const temporary_folder folder;
        const auto trainer = j.on(replicas, folder.path(), 6);
        trainer.train(j.data(), {.max_steps = 4}, step_log{});
        checkpoints.insert(files::contents(folder.path() / "checkpoint-4.safetensors"));
        evaluations.insert(j.evaluate(trainer));
    }
    CHECK(checkpoints.size() == 1);
    CHECK(evaluations.size() == 1);
}

TEST_CASE("statistics repeat the forward pass only on a replica with several micro-batches") {
    const auto passes = [](int count) {
        job j;
        std::atomic<int> calls = 0;
        j.model.on_forward = [&](const xl::context& /*context*/) { ++calls; };
        mirrored replicas{count};
        j.on(replicas, temporary_folder().path(), 2).train(j.data(), {.max_steps = 1}, step_log{});
        return calls / 2;
    };
    CHECK(passes(2) == 1);
    CHECK(passes(1) > 1);
}

TEST_CASE("an error in any pass of one replica ends the call on all") {
    job j;
    std::atomic<int> left = GENERATE(1, 2, 3);
    const xl::mode failing = GENERATE(xl::mode::train, xl::mode::eval);
    j.model.on_forward = [&](const xl::context& context) {
        if (context.mode == failing && context.part.index() == 1 && --left == 0)
            throw std::runtime_error("broken");
    };
    mirrored replicas{2};
    const temporary_folder folder;
    const auto trainer = j.on(replicas, folder.path(), 4);
    CHECK_THROWS_WITH((trainer.train(j.data(), {.max_steps = 3}, step_log{}), j.evaluate(trainer)), "broken");
}

TEST_CASE("a wrong prefix, variable, label or number is named") {
    mirrored replicas{2};
    const auto error_of = [&](const std::function<void(job&)>& change) -> std::string {
        job j;
        change(j);
        const temporary_folder folder;
        try {
            const auto trainer = j.on(replicas, folder.path(), 2);
            trainer.train(j.data(), {.max_steps = 3}, step_log{});
            j.evaluate(trainer);
        } catch (const std::exception& error) {
            return error.what();
        }
        return "";
    };
    CHECK_THAT(error_of([](job& j) { j.penalised = "slips"; }),
               Contains("a penalty") && Contains("\"slips\""));
    CHECK_THAT(error_of([](job& j) { j.rule.no_decay = {"base"}; }),
               Contains("no_decay") && Contains("\"base\""));
    CHECK_THAT(error_of([](job& j) { j.learned = "scale"; }), Contains("no variable \"scale\""));
    CHECK_THAT(error_of([](job& j) { j.learned = "bias"; }), Contains("F32[2] and not one float"));
    CHECK_THAT(error_of([](job& j) { j.labels.fill(4); }), Contains("\"precision\" has the label 4"));
    CHECK_THAT(error_of([](job& j) { j.weights.fill(-1); }), Contains("has the weight -1"));
    CHECK_THAT(error_of([](job& j) { j.live(13, 0) = 1, j.x(13, 0, 0) = NAN; }), Contains("example 13"));

    linear model;
    const xl::detail::variable_list all(model);
    const xl::detail::phase_scope of_bias{"", {"bias"}, {job().ridge()}}, rare{"", {""}, {}, 2};
    CHECK_THROWS_WITH(of_bias.penalised(all), Contains("\"slopes\", which its phase does not train"));
    CHECK_THROWS_WITH(check_all_trained(all, {&rare}), Contains("some steps would train nothing"));
}

/// A built-in metric of one column.
auto metric_of(auto metric, const std::vector<double>& targets, const std::vector<double>& scores) {
    const xl::batch_part part =
        xl::batch_plan(scores.size(), xl::global_batch_size(scores.size()))[0].whole();
    metric.empty.add(xl::detail::scored_rows(metric.inputs, part, xl::bundle(truth = targets),
                                             xl::bundle(logits = scores)));
    return metric.empty.value();
}

TEST_CASE("metrics take one column, and have no value where scikit-learn has none") {
    const job j;
    std::vector<double> targets, scores;
    for (std::size_t i = 0; i < j.marks.size(); i += 4) {
        targets.push_back(j.marks.data()[i]);
        scores.push_back(j.scores.data()[i]);
    }
    check_values(
        {{"precision", metric_of(xl::precision(truth, logits, xl::average::binary), targets, scores)},
         {"recall", metric_of(xl::recall(truth), targets, scores)},
         {"auc", metric_of(xl::auc(truth), targets, scores)},
         {"false_alarms", metric_of(xl::confusion_matrix(2, truth), targets, scores)["0/1"]}},
        j.expected["one_column"]);

    CHECK(std::isnan(metric_of(xl::auc(truth), {1, 1}, {0, 1})));
    CHECK(std::isnan(metric_of(xl::auc(truth), {0, 1, 1}, {0, 1, NAN})));
    CHECK(std::isnan(metric_of(xl::f1(truth), {0, 1, 1}, {0, 1, NAN})));
    CHECK(metric_of(xl::precision(truth), {0, 1}, {-1, -1}) == 0);
    CHECK(metric_of(xl::r2(truth, logits), {0.1, 0.1, 0.1}, {0.1, 0.1, 0.1}) == 1);
    CHECK(metric_of(xl::r2(truth, logits), {0.1, 0.1, 0.1}, {0.1, 0.1, 1}) == 0);
    CHECK(metric_of(xl::r2(truth, logits), {1e9, 1e9 + 2}, {1e9 + 1, 1e9 + 2}) == Approx(0.5));
    CHECK_THROWS_WITH(metric_of(xl::confusion_matrix(3, truth), {0}, {0}), Contains("has 3 classes"));
}

TEST_CASE("metrics read channels-first scores, and tied scores share the top places") {
    job j;
    std::replace(j.labels.data(), j.labels.data() + j.labels.size(), -1, 0);
    const xl::batch_part part = xl::batch_plan(22, xl::global_batch_size(22))[0].whole();
    const auto auc_of = [&](const table& scores, int axis) {
        auto metric = xl::auc();
        metric.empty.add(xl::detail::scored_rows(metric.inputs, part,
                                                 xl::bundle(label = j.labels, xl::class_axis = axis),
                                                 xl::bundle(logits = scores)));
        return metric.empty.value();
    };
    table channels_first = table::from_shape({22, 4, 2});
    for (std::size_t i = 0; i < j.scores.size(); ++i)
        channels_first(i / 8, i % 4, i / 4 % 2) = j.scores.data()[i];
    CHECK(auc_of(channels_first, 1) == auc_of(j.scores, 2));
    CHECK_THROWS_WITH(auc_of(channels_first, 2), Contains("targets of shape [22, 2]"));

    j.scores.fill(1);
    mirrored replicas{1};
    const temporary_folder folder;
    const auto trainer = j.on(replicas, folder.path(), 1);
    trainer.train(j.data(), {.max_steps = 1}, step_log{});
    check_values(j.evaluate(trainer), {{"top_2", 0.5}, {"auc", 0.5}});
}

TEST_CASE("check_gradient passes a right backward, and names the variable of a wrong one") {
    job j;
    CHECK(xl::check_gradient(j.model, j.data(), j.fit(), j.ridge()).passed(1e-5));
    j.model.bias_error = 0.05;
    const xl::backward_report report = xl::check_gradient(j.model, j.data(), j.fit(), j.ridge());
    CHECK_FALSE(report.passed());
    CHECK(report.variable == "bias");
    CHECK(report.analytic == Approx(1.05 * report.numeric));
}

TEST_CASE("a loss that follows a schedule cannot pick the best checkpoint") {
    const job j;
    mirrored replicas{1};
    const temporary_folder folder;
    CHECK_THROWS_WITH(
        j.on(replicas, folder.path(), 1).train_and_evaluate(j.data(), j.data(), {.max_steps = 1}),
        Contains("follows a schedule"));
}

/// Its output is one entry of a large table, and its `backward` is `factor` times the right one.
struct lookup {
    double factor;
    std::vector<double> table = std::vector<double>(30000);

    void variables(xl::variable_visitor& visit) { visit("table", table); }
    auto forward(const auto& /*batch*/, xl::context& /*given*/) const {
        return xl::bundle(xl::pred = std::vector{table[12345]});
    }
    void backward(const auto& /*batch*/, const auto& /*outputs*/, const auto& d, lookup& gradient) const {
        gradient.table[12345] = factor * d[xl::pred].data()[0];
    }
};

TEST_CASE("the RMSE takes batches of different widths") {
    const auto load = [](const xl::batch_part& part) {
        const table zeros(table::shape_type{1, 1 + 2 * part.example(0)}, 0.0);
        return xl::bundle(probs = zeros, tags = table(zeros + 1 + 2 * part.example(0)),
                          truth = std::vector{1.0});
    };
    const auto data = xl::dataset(2, xl::global_batch_size{1}, load);
    const temporary_folder folder;
    const xl::estimator trainer(lookup{1}, {.model_dir = folder.path(), .log = nullptr},
                                xl::phase(xl::sgd{}, mean_squared_error(truth, pred)));
    trainer.train(data, {.max_steps = 1});
    CHECK(trainer.evaluate(data, xl::rmse(tags, probs))["rmse"] == Approx(std::sqrt((1 + 3 * 9) / 4.0)));
}

TEST_CASE("check_gradient finds a wrong or a missing gradient in a sparse variable") {
    const auto data = xl::in_memory(xl::global_batch_size{1}, xl::truth = std::vector{1.0});
    for (const double factor : {1, -7, 0})
        CHECK(xl::check_gradient(lookup{factor}, data, mean_squared_error(xl::truth, xl::pred)).passed() ==
              (factor == 1));
}

}  // namespace
}  // namespace sequences
