#include <string>

#include "judge.hpp"
#include "sweep.hpp"

// Numbers that no formula is meant for.

using namespace harness;

namespace {

const std::vector<std::size_t> widths =
    thorough ? std::vector<std::size_t>{1, 4, 15, 19, 67} : std::vector<std::size_t>{3, 19};

/// Puts `x` into one input, in every other row from `first` on. The column moves with the row, so the two
/// values of `first` cover every lane of both layouts.
template <class T>
batch<T> spoiled(batch<T> b, std::size_t input, std::size_t first, double x) {
    for (std::size_t row = first; row < b.rows(); row += 2) {
        b.inputs[input][row][row % b.inputs[input].step()] = static_cast<T>(x);
    }
    return b;
}

/// Spoils each real input in turn, and checks that the other rows keep their bits and that
/// `is_right(batch, outcome, row)` holds for the spoiled ones.
template <class T>
void check_spoiled(const subject& s, std::size_t width, engine& random, double x, auto is_right) {
    const auto clean = draw<T>(s, lane_rows, width, random);
    const outcome<T> before = run(s, clean);
    for (std::size_t input = 0; input < s.inputs.size(); ++input) {
        if (s.inputs[input].is_label() || (s.inputs[input].numbers->checked && !std::isnan(x))) continue;
        std::vector<std::size_t> wrong_rows;
        for (const std::size_t first : {0U, 1U}) {
            const batch<T> b = spoiled(clean, input, first, x);
            const outcome<T> after = run(s, b);
            for (std::size_t row = 0; row < lane_rows; ++row) {
                if (row % 2 == first ? is_right(b, after, row) : same_row(after, row, before, row)) continue;
                wrong_rows.push_back(row);
            }
        }
        CAPTURE(x, s.inputs[input].name, wrong_rows);
        CHECK(wrong_rows.empty());
    }
}

}  // namespace

TEMPLATE_TEST_CASE("a NaN reaches the value of its own row, and no other", "[harness]", float, double) {
    each_subject(widths, [](const subject& s, std::size_t width, engine& random) {
        check_spoiled<TestType>(s, width, random, harness::nan,
                                [&](const auto&, const auto& found, std::size_t row) {
                                    return !s.reads_all || std::isnan(found.rows[row]);
                                });
    });
}

TEMPLATE_TEST_CASE("an infinity gives the limit or no finite value, in its own row", "[harness]", float,
                   double) {
    each_subject({1, 19}, [](const subject& s, std::size_t width, engine& random) {
        for (const double x : {-inf, inf}) {
            check_spoiled<TestType>(
                s, width, random, x, [&](const auto& b, const auto& found, std::size_t row) {
                    if (!std::isfinite(found.rows[row])) return true;
                    const real limit = expect(s, b, row).value;
                    return std::abs(found.rows[row] - limit) <= 1e-5L * std::max(std::abs(limit), real{1});
                });
        }
    });
}

TEMPLATE_TEST_CASE("a row that does not count gives 0 whatever it holds", "[harness]", float, double) {
    using T = TestType;
    each_subject(widths, [](const subject& s, std::size_t width, engine& random) {
        for (const std::size_t first : {0U, 1U}) {
            for (const bool by_mask : {false, true}) {
                auto clean = draw<T>(s, lane_rows, width, random);
                for (std::size_t row = 0; row < lane_rows; ++row) {
                    clean.mask.push_back(!by_mask || row % 2 != first);
                    clean.weight.push_back(by_mask || row % 2 != first ? 2 : 0);
                }
                batch<T> b = clean;
                const double junk[] = {harness::nan, inf, -inf, -7};
                for (std::size_t i = 0; i < s.inputs.size(); ++i) {
                    b = spoiled(b, i, first,
                                s.inputs[i].is_label() ? 1e6 : junk[(i + 2 * first + by_mask) % 4]);
                }

                const outcome<T> found = run(s, b);
                const auto is_zero = [](T x) { return same_bits(x, T{0}); };
                std::size_t not_zero = 0;
                for (std::size_t row = first; row < lane_rows; row += 2) {
                    not_zero += !is_zero(found.rows[row]);
                    for (const auto& gradient : found.gradients)
                        not_zero += !std::ranges::all_of(gradient[row], is_zero);
                }
                CAPTURE(first, by_mask);
                CHECK(not_zero == 0);
                CHECK(same_outcome(found, run(s, clean)));
            }
        }
    });
}

TEMPLATE_TEST_CASE("a probability outside [0, 1] is refused in every position", "[harness]", float, double) {
    using T = TestType;
    each_subject({3, 37}, [](const subject& s, std::size_t width, engine& random) {
        const auto clean = draw<T>(s, lane_rows, width, random);
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            for (std::size_t row = 0; s.inputs[i].numbers->checked && row < lane_rows; ++row) {
                const std::string x = std::array{"1.0078125", "-0.0078125", "inf", "-inf"}[random() % 4];
                batch<T> b = clean;
                b.inputs[i][row][row % width] = static_cast<T>(std::stod(x));
                const std::string words = " holds " + x + " in row " + std::to_string(row) + " ";
                CHECK_THROWS_WITH(run(s, b), Catch::Contains(std::string(s.inputs[i].name) + words));
                CHECK_THROWS_WITH(run(s, b, {.in_place = true}),
                                  Catch::Contains(std::string(s.inputs[i].name) + words));
            }
        }
    });
}

TEST_CASE("a wrong probability is found behind those of masked rows, at the end of any row", "[harness]") {
    each_subject({1, 3, 37, 2100}, [](const subject& s, std::size_t width, engine& random) {
        const std::size_t rows = width < 100 ? lane_rows : 3, row = rows - 1;
        for (std::size_t i = 0; i < s.inputs.size(); ++i) {
            if (!s.inputs[i].numbers->checked) continue;
            auto b = draw<float>(s, rows, width, random);
            b.mask.assign(rows, true);
            b.mask[0] = false;
            b.inputs[i][0][0] = -100;
            b.inputs[i][row].back() = 2;
            CHECK_THROWS_WITH(run(s, b, {.in_place = true}),
                              Catch::Contains(" holds 2 in row " + std::to_string(row) + " "));
        }
    });
}

TEST_CASE("a softmax refuses one class", "[harness]") {
    each_subject([](const subject& s, engine& random) {
        if (s.takes_softmax())
            CHECK_THROWS_WITH(run(s, draw<float>(s, 3, 1, random)), Catch::Contains("two classes"));
    });
}
