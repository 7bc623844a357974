#include <cstdio>
#include <numeric>

#include "judge.hpp"
#include "sweep.hpp"

using namespace harness;

namespace {

template <class T>
void judge_ordinary(verdict& errors, const subject& s, engine& random) {
    std::vector<std::size_t> widths{1, 2, 7, 16, 19, 65, 1100};
    if (thorough) {
        widths.resize(40);
        std::iota(widths.begin(), widths.end(), 1);
        widths.insert(widths.end(), {63, 64, 65, 104, 1000, 4099});
    }
    for (const std::size_t width : widths) {
        const std::size_t rows = !thorough || width > 104 ? 1 : width < 4 ? 50 : 2;
        if (width >= s.least_width()) errors.judge(s, draw<T>(s, rows, width, random));
    }
}

template <class T>
void judge_extreme(verdict& errors, const subject& s, engine& random) {
    for (const std::size_t width : {s.least_width(), s.least_width() + 2, std::size_t{19}}) {
        for (const bool whole_row : {false, true})
            errors.judge(s, extreme_rows<T>(s, width, whole_row, random));
    }
}

void check_within_bound(auto judge) {
    each_subject([&](const subject& s, engine& random) {
        verdict errors;
        judge(errors, s, random);
        {
            INFO(errors.value.where);
            CHECK(errors.value.error <= s.accuracy->value);
        }
        INFO(errors.gradient.where);
        CHECK(errors.gradient.error <= s.accuracy->gradient);
    });
}

}  // namespace

TEMPLATE_TEST_CASE("every formula is within its bound at every width", "[harness]", float, double) {
    check_within_bound(judge_ordinary<TestType>);
}

TEMPLATE_TEST_CASE("every formula is within its bound at its kinks and extremes", "[harness]", float,
                   double) {
    check_within_bound(judge_extreme<TestType>);
}

TEST_CASE("print the worst errors, in epsilons", "[.][errors]") {
    std::printf("%-12s %6s %8s\n", "bound", "value", "gradient");
    each_subject([](const subject& s, engine& random) {
        verdict errors;
        for (const auto judge :
             {judge_ordinary<float>, judge_ordinary<double>, judge_extreme<float>, judge_extreme<double>}) {
            judge(errors, s, random);
        }
        std::printf("%-12s %6.1f %8.1f  %s\n", s.accuracy->name, errors.value.error, errors.gradient.error,
                    s.text.c_str());
    });
}
