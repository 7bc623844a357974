#include <deque>
#include <numeric>

#include "run.hpp"
#include "sweep.hpp"

using namespace harness;

namespace {

/// Random bounds for `count` shards. One of them is empty for certain.
std::vector<std::size_t> uneven_cuts(std::size_t rows, std::size_t count, engine& random) {
    std::vector<std::size_t> cuts{0, rows};
    while (cuts.size() < count) cuts.push_back(random() % (rows + 1));
    if (cuts.size() == count) cuts.push_back(cuts[random() % count]);
    std::sort(cuts.begin(), cuts.end());
    return cuts;
}

}  // namespace

TEMPLATE_TEST_CASE("every formula has the same bits however the batch is split", "[harness]", float, double) {
    constexpr reduce reductions[] = {reduce::none, reduce::sum, reduce::global_batch, reduce::global_weight};
    std::deque<xloss::strategy::mirrored> teams;
    for (std::size_t count = 1; count <= 16; count += thorough ? 1 : 5) teams.emplace_back(count);

    // A subject meets each team once. Widths, reductions and kinds of split take turns.
    std::size_t round = 0, turn = 0;
    each_subject({1, 5, 41}, [&](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, thorough && width == 1 ? 300 : lane_rows, width, random);
        draw_weights(b, random);
        std::vector<outcome<TestType>> whole;
        for (const reduce how : reductions) whole.push_back(run(s, b, {.how = how}));
        CHECK(same_outcome(run(s, b, {.how = reduce::one_device}), whole[2]));
        for (std::size_t i = round++ % 3; i < teams.size(); i += 3) {
            auto& team = teams[i];
            plan split{.how = reductions[turn % 4], .replicas = &team};
            if (turn / 4 % 2 != 0) split.cuts = uneven_cuts(b.rows(), team.size(), random);
            CAPTURE(team.size(), split.how, split.cuts);
            CHECK(same_outcome(run(s, b, split), whole[turn++ % 4]));
        }
        ++turn;
    });
}

TEMPLATE_TEST_CASE("a row has the same bits in every position", "[harness]", float, double) {
    each_subject({1, 3, 8, 15, 16, 31, 41}, [](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, lane_rows, width, random);
        const auto before = run(s, b);
        for (std::size_t shift = 1; shift < (thorough ? 17 : 2); ++shift) {
            for (auto& input : b.inputs) {
                std::rotate(input.data.begin(), input.data.begin() + std::ssize(input[0]), input.data.end());
            }
            const auto after = run(s, b, {.misalignment = shift % 16});
            std::size_t changed = 0;
            for (std::size_t row = 0; row < lane_rows; ++row) {
                changed += !same_row(after, row, before, (row + shift) % lane_rows);
            }
            if (changed != 0) FAIL_CHECK(changed << " rows changed when moved by " << shift);
        }
    });
}

TEMPLATE_TEST_CASE("a row has the same bits in every layout", "[harness]", float, double) {
    // These cover each order of a row's sum: with and without a tail, in several windows, and in several
    // runs.
    const auto widths = thorough ? std::vector<std::size_t>{2, 3, 4, 7, 16, 21, 32, 43, 150, 3100}
                                 : std::vector<std::size_t>{7, 43};
    constexpr storage by_row = storage::row_major, by_column = storage::column_major;
    xloss::strategy::mirrored team{3};
    each_subject(widths, [&](const subject& s, std::size_t width, engine& random) {
        const std::size_t rows = thorough && width < 200 ? 293 : 35;
        auto b = draw<TestType>(s, rows, width, random);
        draw_weights(b, random);
        const auto expected = run(s, b);
        CHECK(same_outcome(run(s, b, {.inputs = by_column, .gradients = by_column}), expected));
        if (width > 100) return;
        CHECK(same_outcome(run(s, b, {.in_place = true, .gradients = by_column}), expected));
        CHECK(same_outcome(run(s, b, {.inputs = by_row, .gradients = by_column}), expected));
        CHECK(same_outcome(run(s, b, {.inputs = by_column, .gradients = storage::spaced}), expected));
        const plan split{
            .replicas = &team, .cuts = {0, 1, 19, rows}, .inputs = by_column, .gradients = by_column};
        CHECK(same_outcome(run(s, b, split), expected));

        const auto extreme = extreme_rows<TestType>(s, width, false, random);
        CHECK(same_outcome(run(s, extreme, {.inputs = by_column, .gradients = by_column}), run(s, extreme)));
    });
}

TEMPLATE_TEST_CASE("a gradient may be written over its own input", "[harness]", float, double) {
    each_subject({1, 7, 16, 19, 37, 77}, [](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, lane_rows, width, random);
        draw_weights(b, random);
        CHECK(same_outcome(run(s, b, {.in_place = true}), run(s, b)));
    });
}

TEMPLATE_TEST_CASE("asking for fewer gradients changes no bit", "[harness]", float, double) {
    each_subject({1, 7, 16, 19, 37, 77}, [](const subject& s, std::size_t width, engine& random) {
        for (const kernel& fewer : s.fewer) {
            const auto b = draw<TestType>(s, lane_rows, width, random);
            auto expected = run(s, b);
            for (std::size_t i = 0; i < s.inputs.size(); ++i) {
                if (s.inputs[i].is_label() || std::ranges::count(fewer.gradients, s.inputs[i].name) != 0)
                    continue;
                std::ranges::fill(expected.gradients[i].data, unwritten);
            }
            CHECK(same_outcome(run(s, b, {.with = &fewer}), expected));
        }
    });
}

TEMPLATE_TEST_CASE("a row has the same bits in a long batch as in a short or a weighted one", "[harness]",
                   float, double) {
    // Several blocks and a second chunk, against shards too short for a whole block.
    constexpr std::size_t rows = thorough ? 1093 : 70;
    xloss::strategy::mirrored team{3};
    const auto widths =
        thorough ? std::vector<std::size_t>{1, 2, 3, 4, 6, 9, 15, 20} : std::vector<std::size_t>{6};
    each_subject(widths, [&](const subject& s, std::size_t width, engine& random) {
        auto b = draw<TestType>(s, rows, width, random);
        const auto whole = run(s, b);
        CHECK(same_outcome(run(s, b, {.replicas = &team, .cuts = {0, 3, rows - 7, rows}}), whole));
        CHECK(same_outcome(run(s, b, {.in_place = true}), whole));
        b.weight.assign(rows, 1);
        CHECK(same_outcome(run(s, b), whole));
    });
}
