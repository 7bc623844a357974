#include <fstream>
#include <random>
#include <set>

#include <nlohmann/json.hpp>

#include "catch.hpp"
#include "compare.hpp"
#include "problem.hpp"

// The reference cases of tests/data, and their formulas against the host's at every width. This file holds no
// device code, and the host's compiler builds it.

using nlohmann::json;

namespace {

json cases_in(const std::string& file) { return json::parse(std::ifstream(XLOSS_TEST_DATA "/" + file)); }

void flatten(const json& numbers, std::vector<double>& to) {
    if (numbers.is_array()) {
        for (const json& part : numbers) flatten(part, to);
    } else if (numbers.is_string()) {
        to.push_back(std::stod(numbers.get<std::string>()));
    } else {
        to.push_back(numbers.is_boolean() ? static_cast<double>(numbers.get<bool>()) : numbers.get<double>());
    }
}

table table_of(const json& numbers) {
    table found;
    for (const json* axis = &numbers; axis->is_array(); axis = &axis->front())
        found.shape.push_back(axis->size());
    flatten(numbers, found.data);
    return found;
}

/// Fills in the rows' shape, and weights that change nothing.
problem completed(problem p) {
    xloss::shape model;
    for (const auto& [name, array] : p.arrays)
        model = array.shape.rank() > model.rank() ? array.shape : model;
    p.leading = model.first(model.rank() - 1);
    const auto ones = [](std::size_t count) { return table{{count}, std::vector<double>(count, 1)}; };
    p.arrays.try_emplace("weight", ones(model[0]));
    p.arrays.try_emplace("mask", ones(model[0]));
    p.arrays.try_emplace("class_weight", ones(model[model.rank() - 1]));
    return p;
}

problem problem_of(const json& inputs) {
    problem p;
    for (const auto& item : inputs.items()) {
        if (item.key() == "ignore_label") {
            p.ignore_label = item.value();
        } else if (item.key() == "global_batch") {
            p.global_batch = item.value().get<int>();
        } else {
            p.arrays[item.key()] = table_of(item.value());
        }
    }
    return completed(p);
}

std::string name_of(const json& c) {
    return c.at("reduction").get<std::string>() + ' ' + c.at("formula").get<std::string>();
}

/// The words that a message needs, by what its case says that it must name.
const std::map<std::string, std::vector<std::string>> error_words{
    {"both names and both shapes", {"truth", "pred", "[2, 1]", "[2, 2]"}},
    {"the row, the label and the class count", {"row 1", "label is 3", "3 classes"}},
    {"the row and the value outside [0, 1]", {"probs", "row 0", "2.5", "[0, 1]"}},
    {"that a softmax needs two classes or more", {"softmax needs two classes or more"}}};

void check_file(const std::string& file, std::size_t count, double tolerance, bool to_each) {
    const json cases = cases_in(file);
    CHECK(cases.size() == count);
    for (const json& c : cases) {
        INFO(name_of(c) << ' ' << c.value("why", ""));
        const auto& solve = device_solvers().at(name_of(c));
        problem p = problem_of(c.at("inputs"));
        if (c.contains("error")) {
            for (const std::string& words : error_words.at(c.at("error")))
                CHECK_THROWS_WITH(solve(p), Catch::Contains(words));
            continue;
        }
        for (const std::size_t replicas : {1U, 8U}) {
            p.replicas = replicas;
            const answer found = solve(p);
            CHECK(error_of(found.value, table_of(c.at("value")).data, to_each) <= tolerance);
            for (const auto& slopes : c.at("grad").items()) {
                CAPTURE(replicas, slopes.key());
                CHECK(error_of(found.gradients.at(slopes.key()), table_of(slopes.value()).data, to_each) <=
                      tolerance);
            }
        }
    }
}

/// Rows of another width, each of whose columns is some column of the case. Every fourth is masked.
problem resampled(const json& inputs, std::size_t rows, std::size_t width) {
    problem p;
    for (const auto& item : inputs.items()) {
        std::minstd_rand random;
        const table from = table_of(item.value());
        const bool label = from.shape.rank() == 1;
        table& to = p.arrays[item.key()];
        to.shape = label ? xloss::shape{rows} : xloss::shape{rows, width};
        for (std::size_t i = 0; i < to.shape.count(); ++i) {
            to.data.push_back(label ? static_cast<double>(random() % width)
                                    : from.data[random() % from.data.size()]);
        }
    }
    p = completed(p);
    for (std::size_t row = 1; row < rows; row += 4) p.arrays["mask"].data[row] = 0;
    return p;
}

}  // namespace

TEST_CASE("the catalogue's cases pass on the device") { check_file("catalogue.json", 86, 2e-5, false); }
TEST_CASE("the reductions' cases pass on the device") { check_file("reductions.json", 9, 2e-5, false); }
TEST_CASE("the edge cases pass on the device") { check_file("edges.json", 22, 1e-4, true); }
TEST_CASE("the textbook's spellings pass on the device") { check_file("textbook.json", 14, 1e-4, true); }
TEST_CASE("the special functions pass on the device") { check_file("functions.json", 4, 2e-5, false); }

TEST_CASE("every formula agrees with the host however threads share a row", "[slow][card]") {
    std::set<std::string> seen;
    for (const json& c : cases_in("catalogue.json")) {
        if (!seen.insert(name_of(c)).second) continue;
        for (const std::size_t width : {3U, 17U, 100U, 333U, 1025U, 4099U, 50257U, 500009U}) {
            INFO(name_of(c) << " at width " << width);
            const problem p = resampled(c.at("inputs"), width < 2000 ? 37 : width < 100000 ? 3 : 1, width);
            const answer found = device_solvers().at(name_of(c))(p),
                         expected = host_solvers().at(name_of(c))(p);
            CHECK(error_of(found.value, expected.value) <= 2e-5);
            for (const auto& slopes : expected.gradients) {
                CAPTURE(slopes.first);
                CHECK(error_of(found.gradients.at(slopes.first), slopes.second) <= 2e-5);
            }
        }
    }
}
