#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "harness/json_cases.hpp"

namespace ctc_test {
namespace {

namespace xl = xloss;
using Catch::Contains;
using xl::grad, xl::logits, xl::mask, xl::offsets, xl::transcript, xl::strategy::mirrored;

constexpr double inf = std::numeric_limits<double>::infinity();

/// Packed sequences, whose padded transcripts lie end to end.
template <class T>
struct speech {
    std::size_t classes = 0, longest = 0;
    std::vector<std::size_t> starts{0};
    std::vector<T> scores{};
    std::vector<int> symbols{}, live{};
    int blank = 0;

    struct result {
        std::vector<T> values, gradient;
        bool operator==(const result&) const = default;
    };

    /// A transcript repeats many symbols. A fifth of the frames are dead if it is `masked`.
    void add(std::size_t frames, std::size_t length, double spread, bool masked, std::mt19937& random) {
        for (std::size_t i = 0; i < frames; ++i) {
            live.push_back(!masked || i == 0 || random() % 5 != 0 ? 1 : 0);
            for (std::size_t k = 0; k < classes; ++k)
                scores.push_back(live.back() != 0
                                     ? static_cast<T>(spread * (static_cast<double>(random()) * 0x1p-31 - 1))
                                     : NAN);
        }
        for (std::size_t j = 0; j < longest; ++j) {
            const int drawn = 1 + static_cast<int>(random() % (classes - 1));
            symbols.push_back(j >= length ? -1 : j > 0 && random() % 4 == 0 ? symbols.back() : drawn);
        }
        starts.push_back(live.size());
    }

    result run(unsigned count = 1) const {
        const std::size_t groups = starts.size() - 1;
        result found{std::vector<T>(groups), scores};
        mirrored replicas{count};
        xl::make_loss<xl::reduction::NONE, mirrored>(ctc(transcript, logits, blank))(
            replicas, transcript = xl::view{symbols.data(), {groups, longest}}, offsets = starts, mask = live,
            logits = xl::view{scores.data(), {live.size(), classes}}, xl::out = found.values,
            grad(logits) = xl::view{found.gradient.data(), {live.size(), classes}});
        return found;
    }
};

double log_add(double a, double b) {
    return a == -inf ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The textbook's recursion on logarithms, in double. It returns a group's loss and writes its gradient.
template <class T>
double textbook_ctc(const speech<T>& batch, std::size_t group, std::vector<double>& gradient) {
    std::vector<std::size_t> states{0}, rows;
    for (std::size_t j = 0; j < batch.longest; ++j) {
        if (const int symbol = batch.symbols[group * batch.longest + j]; symbol >= 0)
            states.insert(states.end(), {static_cast<std::size_t>(symbol), 0});
    }
    std::vector<std::vector<double>> logp;
    for (std::size_t row = batch.starts[group]; row < batch.starts[group + 1]; ++row) {
        if (batch.live[row] == 0) continue;
        rows.push_back(row);
        auto& frame = logp.emplace_back(&batch.scores[row * batch.classes],
                                        &batch.scores[row * batch.classes] + batch.classes);
        const double total = std::accumulate(frame.begin(), frame.end(), -inf, log_add);
        for (double& x : frame) x -= total;
    }
    // The paths up to each frame, without that frame's own probability.
    const auto paths = [&] {
        std::vector table(logp.size(), std::vector(states.size(), -inf));
        std::fill_n(table[0].begin(), std::min<std::size_t>(2, states.size()), 0);
        for (std::size_t t = 1; t < logp.size(); ++t) {
            for (std::size_t s = 0; s < states.size(); ++s) {
                const std::size_t reach =
                    s >= 2 && states[s] != states[s - 2] ? 2 : std::min<std::size_t>(s, 1);
                for (std::size_t from = s - reach; from <= s; ++from)
                    table[t][s] = log_add(table[t][s], table[t - 1][from] + logp[t - 1][states[from]]);
            }
        }
        std::ranges::reverse(states);
        std::ranges::reverse(logp);
        return table;
    };
    const auto alpha = paths(), beta = paths();
    const auto through = [&](std::size_t t, std::size_t s) {
        return alpha[t][s] + logp[t][states[s]] + beta[logp.size() - 1 - t][states.size() - 1 - s];
    };
    double total = -inf;
    for (std::size_t s = 0; s < states.size(); ++s) total = log_add(total, through(0, s));
    for (std::size_t t = 0; t < rows.size() && total != -inf; ++t) {
        double* const row = &gradient[rows[t] * batch.classes];
        for (std::size_t k = 0; k < batch.classes; ++k) row[k] = std::exp(logp[t][k]);
        for (std::size_t s = 0; s < states.size(); ++s) row[states[s]] -= std::exp(through(t, s) - total);
    }
    return -total;
}

template <class T>
void check_against_textbook(const speech<T>& batch) {
    const auto found = batch.run();
    std::vector<double> gradient(batch.scores.size());
    for (std::size_t g = 0; g < found.values.size(); ++g) {
        const double expected = textbook_ctc(batch, g, gradient);
        CHECK(found.values[g] == Approx(expected).epsilon(sizeof(T) == 4 ? 1e-6 : 1e-13).scale(1));
    }
    double worst = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
        const double error = std::abs(found.gradient[i] - gradient[i]);
        worst = error <= worst ? worst : std::isnan(error) ? inf : error;
    }
    CHECK(worst < harness::of_largest<T>.relative);
}

TEMPLATE_TEST_CASE("the cases of CTC pass", "[cpu]", float, double) {
    const harness::json cases = harness::cases_in("ctc.json");
    REQUIRE(cases.size() == 2);
    for (const harness::json& c : cases) {
        const harness::json& inputs = c.at("inputs");
        const xl::shape whole = harness::shape_of(inputs.at("logits"));
        const speech<TestType> batch{whole[2],
                                     inputs.at("transcript").front().size(),
                                     {0, whole[1], 2 * whole[1], 3 * whole[1]},
                                     harness::flat<TestType>(inputs.at("logits")),
                                     harness::flat<int>(inputs.at("transcript")),
                                     harness::flat<int>(inputs.at("mask")),
                                     c.at("formula") == "ctc(transcript, logits, 18)" ? GENERATE(18, -1) : 0};
        const auto found = batch.run();
        harness::check_close(found.values, c.at("value"), harness::of_largest<TestType>);
        harness::check_close(found.gradient, c.at("grad").at("logits"), harness::of_largest<TestType>);
    }
}

TEMPLATE_TEST_CASE("CTC is right at every length, with the same bits on any split", "[cpu]", float, double) {
    std::mt19937 random(1);
    speech<TestType> batch{GENERATE(2U, 5U, 40U, 5000U), 35};
    for (std::size_t length = 0; length <= batch.longest; length += batch.classes > 100 ? 7 : 1)
        batch.add(1 + random() % (3 * length + 3), length, length % 3 == 0 ? 30 : 3, length % 2 == 0, random);
    check_against_textbook(batch);
    CHECK(batch.run(5) == batch.run());
}

TEST_CASE("CTC stays accurate in float at 10,000 frames", "[cpu][long]") {
    std::mt19937 random(1);
    speech<float> batch{30, 400};
    batch.add(10'000, 400, GENERATE(1, 8), false, random);
    check_against_textbook(batch);
}

TEST_CASE("CTC takes classes that are masked with -inf or with a huge number, and shows a NaN", "[cpu]") {
    speech<float> batch{3, 2, {0, 3}, {0, 1, 0, 2, 1, 0, 1, 0, 3}, {1, 2}, {1, 1, 1}};
    batch.scores[0] = batch.scores[5] = GENERATE(-INFINITY, -1e30F, -1e9F);
    check_against_textbook(batch);
    CHECK(batch.run().gradient[0] == 0);

    batch.scores[8] = -INFINITY;
    batch.scores[5] = -INFINITY;
    CHECK(batch.run() == speech<float>::result{{INFINITY}, std::vector<float>(9)});

    batch.scores[4] = NAN;
    CHECK(std::isnan(batch.run().values[0]));
    CHECK(std::isnan(batch.run().gradient[1]));
}

TEST_CASE("a transcript with a blank or an unknown symbol is refused, unless its group is dead", "[cpu]") {
    speech<float> batch{3, 2, {0, 2, 4}, std::vector<float>(12), {1, -1, 2, 0}, {1, 1, 1, 1}};
    CHECK_THROWS_WITH(batch.run(),
                      Contains("transcript holds 0 at position 1 of group 1, which is the blank"));
    batch.symbols[3] = 3;
    CHECK_THROWS_WITH(batch.run(),
                      Contains("holds 3 at position 1 of group 1, which is none of the 3 classes"));
    batch.live = {1, 1, 0, 0};
    CHECK(batch.run().values[1] == 0);
    batch.blank = 3;
    CHECK_THROWS_WITH(batch.run(), Contains("blank is 3, but the scores have 3 classes"));
}

}  // namespace
}  // namespace ctc_test
