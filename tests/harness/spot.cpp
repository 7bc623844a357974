#include "spot.hpp"

#include "catch.hpp"
#include "run.hpp"

namespace harness {
namespace {

using matrix = std::vector<std::vector<double>>;

bool is_close(double found, double expected) {
    return std::isfinite(expected) ? std::abs(found - expected) <= 1e-5 * std::abs(expected)
                                   : same_bits(found, expected);
}

template <class T>
void check_row_in(const subject& s, const matrix& inputs, double value, const matrix& gradients) {
    batch<T> b;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        b.inputs.push_back(s.inputs[i].per_element ? table<T>{{1, inputs[i].size()}} : table<T>{{1}});
        std::ranges::transform(inputs[i], b.inputs[i].data.begin(),
                               [](double x) { return static_cast<T>(x); });
    }
    const outcome<T> found = run(s, b);
    CAPTURE(s.text, sizeof(T), inputs, found.rows[0], value);
    CHECK(is_close(found.rows[0], value));
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        CAPTURE(s.inputs[i].name, found.gradients[i].data, gradients[i]);
        CHECK((gradients[i].empty() || std::ranges::equal(found.gradients[i].data, gradients[i], is_close)));
    }
}

void check_both(const char* text, const matrix& inputs, double value, const matrix& gradients) {
    check_row_in<float>(subject_named(text), inputs, value, gradients);
    check_row_in<double>(subject_named(text), inputs, value, gradients);
}

}  // namespace

void check_row(const char* text, std::initializer_list<list> inputs, double value,
               std::initializer_list<list> gradients) {
    check_both(text, matrix(inputs.begin(), inputs.end()), value, matrix(gradients.begin(), gradients.end()));
}

void check_element(const char* text, list inputs, double value, list slopes) {
    for (const std::size_t width : {1U, 40U}) {
        matrix rows, gradients;
        for (const double x : inputs) rows.emplace_back(width, x);
        for (const double slope : slopes) gradients.emplace_back(width, slope / static_cast<double>(width));
        check_both(text, rows, value, gradients);
    }
}

}  // namespace harness
