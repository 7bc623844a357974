#include <map>

#include "json_cases.hpp"
#include "judge.hpp"
#include "sweep.hpp"

// The reference cases of tests/data whose formulas are subjects. Whatever a case names and the harness lacks
// is a failure.

using namespace harness;

namespace {

std::size_t place_of(const subject& s, const std::string& name) {
    const auto found = std::ranges::find(s.inputs, name, &role::name);
    REQUIRE(found != s.inputs.end());
    return static_cast<std::size_t>(found - s.inputs.begin());
}

template <class T>
batch<T> batch_of(const subject& s, const json& inputs) {
    batch<T> b{std::vector<table<T>>(s.inputs.size())};
    for (const auto& item : inputs.items()) {
        const std::string& name = item.key();
        const json& numbers = item.value();
        if (name == "weight") {
            b.weight = flat<T>(numbers);
        } else if (name == "class_weight") {
            b.class_weight = flat<T>(numbers);
        } else if (name == "mask") {
            b.mask = flat<std::uint8_t>(numbers);
        } else if (name == "ignore_label") {
            b.ignore_label = numbers;
        } else if (name == "global_batch") {
            b.global_batch = numbers.get<int>();
        } else {
            b.inputs[place_of(s, name)] = {shape_of(numbers), flat<T>(numbers)};
        }
    }
    return b;
}

const std::map<std::string, reduce> reductions{{"NONE", reduce::none},
                                               {"SUM", reduce::sum},
                                               {"SUM_OVER_GLOBAL_BATCH", reduce::global_batch},
                                               {"SUM_OVER_GLOBAL_WEIGHT", reduce::global_weight}};

/// The words that a message needs, by what its case says that it must name.
const std::map<std::string, std::vector<std::string>> error_words{
    {"both names and both shapes", {"truth", "pred", "[2, 1]", "[2, 2]"}},
    {"the row, the label and the class count", {"row 1", "label is 3", "3 classes"}},
    {"the row and the value outside [0, 1]", {"probs", "row 0", "2.5", "[0, 1]"}},
    {"that a softmax needs two classes or more", {"softmax needs two classes or more"}}};

template <class T>
void check_outcome(const subject& s, const outcome<T>& found, const json& c, tolerance allowed) {
    if (c.at("reduction") == "NONE") {
        check_close(found.rows, c.at("value"), allowed);
    } else {
        check_close(std::vector{found.value}, c.at("value"), allowed);
    }
    for (const auto& gradient : c.at("grad").items()) {
        INFO("grad(" << gradient.key() << ")");
        check_close(found.gradients[place_of(s, gradient.key())].data, gradient.value(), allowed);
    }
}

template <class T>
void check_file(const std::string& file, std::size_t count, tolerance allowed) {
    xloss::strategy::mirrored replicas{8};
    const json cases = cases_in(file);
    CHECK(cases.size() == count);
    for (const json& c : cases) {
        INFO(c.at("formula") << ' ' << c.at("reduction") << ' ' << c.value("why", ""));
        const subject& s = subject_named(c.at("formula"));
        const batch<T> b = batch_of<T>(s, c.at("inputs"));
        const reduce how = reductions.at(c.at("reduction"));
        if (c.contains("error")) {
            for (const std::string& words : error_words.at(c.at("error"))) {
                CHECK_THROWS_WITH(run(s, b, {.how = how}), Catch::Contains(words));
            }
        } else if (b.global_batch) {
            check_outcome(s, run(s, b, {.how = how, .with = &s.fewer.at(1)}), c, allowed);
        } else {
            check_outcome(s, run(s, b, {.how = how}), c, allowed);
            check_outcome(s, run(s, b, {.how = how, .replicas = &replicas}), c, allowed);
        }
    }
}

}  // namespace

TEMPLATE_TEST_CASE("the catalogue's cases pass", "[harness]", float, double) {
    check_file<TestType>("catalogue.json", 86, of_largest<TestType>);
}

TEMPLATE_TEST_CASE("the reductions' cases pass", "[harness]", float, double) {
    check_file<TestType>("reductions.json", 9, of_largest<TestType>);
}

TEMPLATE_TEST_CASE("the edge cases pass", "[harness]", float, double) {
    check_file<TestType>("edges.json", 22, {1e-4, true});
}

TEST_CASE("the textbook's spellings pass", "[harness]") {
    check_file<float>("textbook.json", 14, {1e-4, true});
}

TEST_CASE("the references agree with the catalogue's cases", "[harness]") {
    for (const json& c : cases_in("catalogue.json")) {
        INFO(c.at("formula"));
        const subject& s = subject_named(c.at("formula"));
        const batch<double> b = batch_of<double>(s, c.at("inputs"));
        outcome<real> found{0, {}, std::vector<table<real>>(s.inputs.size(), {{0}})};
        for (std::size_t row = 0; row < b.rows(); ++row) {
            const expectation expected = expect(s, b, row);
            found.rows.push_back(expected.value);
            for (std::size_t i = 0; i < s.inputs.size(); ++i) {
                for (const auto& slope : expected.gradients[i])
                    found.gradients[i].data.push_back(slope.value);
            }
        }
        check_outcome(s, found, c, of_largest<double>);
    }
}
