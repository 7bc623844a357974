// Two formulas that span rows, on the optimised kernels: their results, and their bits on any split.

#include <cmath>
#include <numeric>

#include "allocations.hpp"
#include "catch.hpp"
#include "packed_batch.hpp"
#include "stack.hpp"
#include "strategy/fake_framework.hpp"

using namespace axes_test;

namespace {

using batch = packed_batch<float>;
using gradients = real_inputs<float>;
using reals = std::vector<double>;

/// The live rows of each group.
std::vector<std::vector<std::size_t>> live_rows(const batch& b) {
    std::vector<std::vector<std::size_t>> groups(b.groups());
    for (std::size_t g = 0; g < b.groups(); ++g) {
        for (std::size_t row = b.starts[g]; row < b.starts[g + 1]; ++row) {
            if (b.live[row] != 0) groups[g].push_back(row);
        }
    }
    return groups;
}

/// Groups do not depend on each other. `total` is the weighted sum of the examples, in plain loops.
struct by_groups {
    static constexpr bool per_group = true;
    static constexpr auto formula = of_group * square(of_call * group_mean(of_row * at(logits, label))) +
                                    mean(of_column * group_max(logits));

    static double total(const batch& b, const real_inputs<double>& x) {
        double sum = 0;
        for (std::size_t g = 0; const auto& rows : live_rows(b)) {
            double picked = 0, largest = 0;
            for (const std::size_t i : rows)
                picked += x.rows[i] * x.elements[i * b.width + static_cast<std::size_t>(b.labels[i])];
            for (std::size_t k = 0; k < b.width && !rows.empty(); ++k) {
                double most = -1e9;
                for (const std::size_t i : rows) most = std::max(most, x.elements[i * b.width + k]);
                largest += x.columns[k] * most / static_cast<double>(b.width);
            }
            if (!rows.empty()) {
                const double scaled = x.scalar[0] * picked / static_cast<double>(rows.size());
                sum += b.weights[g] * (x.groups[g] * scaled * scaled + largest);
            }
            ++g;
        }
        return sum;
    }
};

/// Each row's loss depends on nested statistics of the batch.
struct by_statistics {
    static constexpr bool per_group = false;
    static constexpr auto formula =
        of_row * at(logits, label) * batch_max(of_group) +
        of_call * mean(of_column * batch_mean(square(logits - batch_mean(logits))));

    static double total(const batch& b, const real_inputs<double>& x) {
        std::vector<std::size_t> rows;
        double most = -1e9, spread = 0, sum = 0;
        for (std::size_t g = 0; const auto& group : live_rows(b)) {
            rows.insert(rows.end(), group.begin(), group.end());
            most = group.empty() ? most : std::max(most, x.groups[g]);
            ++g;
        }
        const auto count = static_cast<double>(rows.size());
        for (std::size_t k = 0; k < b.width; ++k) {
            double centre = 0;
            for (const std::size_t i : rows) centre += x.elements[i * b.width + k] / count;
            for (const std::size_t i : rows)
                spread += x.columns[k] * std::pow(x.elements[i * b.width + k] - centre, 2) / count;
        }
        for (const std::size_t i : rows) {
            const double picked = x.elements[i * b.width + static_cast<std::size_t>(b.labels[i])];
            sum += b.weights[i] *
                   (x.rows[i] * picked * most + x.scalar[0] * spread / static_cast<double>(b.width));
        }
        return sum;
    }
};

template <class Case, class Strategy = mirrored>
constexpr auto loss_of = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT, Strategy>(Case::formula);

/// A batch with its value and gradients on one thread. One group spans several chunks, and one has no rows.
template <class Case>
struct problem {
    batch whole;
    gradients expected = whole.values;
    double value;

    problem(std::size_t width, bool masked)
        : whole({3, 2, 0,
                 width < 20    ? 2500U
                 : width < 100 ? 150U
                               : 4U,
                 1, 0, 17, 2},
                width, Case::per_group, masked, static_cast<unsigned>(width)) {
        mirrored one{1};
        value = whole.differentiate(loss_of<Case>, one, expected);
    }

    /// The groups before each of 4 parts. The second part is empty, and the third has only a group with no
    /// rows.
    static constexpr std::size_t cuts[] = {0, 2, 2, 3, 8};

    std::vector<batch> parts() const {
        std::vector<batch> all;
        for (std::size_t i = 0; i < 4; ++i) all.push_back(whole.part(cuts[i], cuts[i + 1]));
        return all;
    }

    /// Each part's values have been overwritten by `factor` times its gradients.
    void check_parts(std::vector<batch> all, float factor = 1) const {
        reals shared(whole.width + 1), magnitudes = shared;
        for (std::size_t i = 0; i < all.size(); ++i) {
            gradients& found = all[i].values;
            for (const auto input : gradients::each) {
                for (float& x : found.*input) x /= factor;
            }
            CHECK(found.has_examples_of(whole.part_of(expected, cuts[i], cuts[i + 1])));
            for (std::size_t k = 0; k <= whole.width; ++k) {
                const double part = k < whole.width ? found.columns[k] : found.scalar[0];
                shared[k] += part;
                magnitudes[k] += std::abs(part);
            }
        }
        // The parts and the whole are each rounded once.
        std::size_t apart = 0;
        for (std::size_t k = 0; k <= whole.width; ++k) {
            const double sum = k < whole.width ? expected.columns[k] : expected.scalar[0];
            apart += !(std::abs(shared[k] - sum) <= 0x1p-23 * magnitudes[k]);
        }
        CHECK(apart == 0);
    }
};

constexpr std::size_t widths[] = {1, 3, 16, 70, 5000};

TEMPLATE_TEST_CASE("a formula that spans rows has the value and the slopes of plain loops", "[cpu]",
                   by_groups, by_statistics) {
    const std::size_t width = GENERATE(from_range(std::begin(widths), std::end(widths)));
    const bool masked = GENERATE(false, true);
    CAPTURE(width, masked);
    const problem<TestType> p(width, masked);
    const batch& b = p.whole;

    double divisor = 0;
    for (std::size_t g = 0; const auto& rows : live_rows(b)) {
        if (TestType::per_group && !rows.empty()) divisor += b.weights[g];
        for (const std::size_t row : rows) divisor += TestType::per_group ? 0 : b.weights[row];
        ++g;
    }
    const auto in_double = [](const gradients& x) {
        const auto widen = [](const std::vector<float>& from) { return reals(from.begin(), from.end()); };
        return real_inputs<double>{widen(x.elements), widen(x.rows), widen(x.groups), widen(x.columns),
                                   widen(x.scalar)};
    };
    const real_inputs<double> centre = in_double(b.values), found = in_double(p.expected);
    CHECK(p.value == Approx(TestType::total(b, centre) / divisor).epsilon(2e-6).scale(1));

    // A central difference along a direction, which also moves the dead rows.
    for (const auto input : real_inputs<double>::each) {
        real_inputs<double> above = centre, below = centre;
        double slope = 0, magnitude = 0;
        for (std::size_t i = 0; i < (centre.*input).size(); ++i) {
            const double move = std::cos(static_cast<double>(i));
            (above.*input)[i] += 1e-8 * move;
            (below.*input)[i] -= 1e-8 * move;
            slope += move * (found.*input)[i];
            magnitude += std::abs((found.*input)[i]);
        }
        const double rise = TestType::total(b, above) - TestType::total(b, below);
        CHECK(slope == Approx(rise / 2e-8 / divisor).margin(1e-5 * (1 + magnitude)).epsilon(0));
    }
}

TEMPLATE_TEST_CASE("a formula that spans rows has the same bits on any split", "[cpu]", by_groups,
                   by_statistics) {
    const std::size_t width = GENERATE(from_range(std::begin(widths), std::end(widths)));
    CAPTURE(width);
    problem<TestType> p(width, true);
    const auto& loss = loss_of<TestType>;
    std::vector<batch> parts = p.parts();
    reals values(4);

    SECTION("sharded for the caller, in place, and without gradients") {
        for (std::size_t threads = 1; threads <= 16; ++threads) {
            mirrored replicas{threads};
            batch b = p.whole;
            CHECK(b.pass_to(loss, replicas) == p.value);
            CHECK(b.differentiate(loss, replicas, b.values) == p.value);
            CHECK(b.values == p.expected);
        }
    }
    SECTION("by replica") {
        mirrored{4}.run([&](auto& replica) {
            batch& mine = parts[replica.index()];
            values[replica.index()] = replica.reduce(mine.differentiate(loss, replica, mine.values));
        });
        CHECK(values == reals(4, p.value));
        p.check_parts(parts);
    }
    SECTION("in micro-batches, of which one replica has none") {
        mirrored{3}.run([&](auto& replica) {
            const std::size_t firsts[] = {0, 1, 1, 4};
            const std::span mine(parts.data() + firsts[replica.index()],
                                 parts.data() + firsts[replica.index() + 1]);
            const auto step = loss.count(replica, [&](auto add) {
                for (batch& part : mine) part.pass_to(add);
            });
            xl::share total;
            for (batch& part : mine) total += part.differentiate(loss, step, part.values);
            values[replica.index()] = step.reduce(total);
        });
        CHECK(values == reals{p.value, p.value, p.value, 0});
        p.check_parts(parts);
    }
    const auto under = [&]<class Exchange>(fake_framework<Exchange>&& framework, float factor) {
        framework.launch([&](auto& replica) {
            batch& mine = parts[replica.index()];
            values[replica.index()] = replica.reduce(mine.differentiate(
                loss_of<TestType, xl::strategy::external<Exchange>>, replica, mine.values));
        });
        CHECK(values == reals(4, p.value));
        p.check_parts(parts, factor);
    };
    SECTION("under a framework that sums") { under(fake_framework<xl::strategy::summed>(4), 1); }
    SECTION("under a framework that averages") { under(fake_framework<xl::strategy::averaged>(4), 4); }
}

TEMPLATE_TEST_CASE("padded rows give the bits of packed ones", "[cpu]", by_groups, by_statistics) {
    const std::size_t width = GENERATE(3U, 70U), groups = 5, length = 300;
    batch b(std::vector(groups, length), width, TestType::per_group, GENERATE(false, true), 1);
    mirrored replicas{3};
    gradients packed = b.values, padded = b.values;
    const double value = b.differentiate(loss_of<TestType>, replicas, packed);

    const auto by_rows = [&](auto& numbers) { return xl::view(numbers.data(), {groups, length}); };
    const auto by_elements = [&](auto& numbers) { return xl::view(numbers.data(), {groups, length, width}); };
    const xl::view<float> weights =
        TestType::per_group ? xl::view(b.weights.data(), {groups}) : by_rows(b.weights);
    CHECK(loss_of<TestType>(replicas, logits = by_elements(b.values.elements),
                            of_row = by_rows(b.values.rows), of_group = b.values.groups,
                            of_column = b.values.columns, of_call = b.values.scalar[0],
                            label = by_rows(b.labels), xl::ignore_label = -7, weight = weights,
                            grad(logits) = by_elements(padded.elements), grad(of_row) = by_rows(padded.rows),
                            grad(of_group) = padded.groups, grad(of_column) = padded.columns,
                            grad(of_call) = padded.scalar[0]) == value);
    CHECK(padded == packed);
}

TEMPLATE_TEST_CASE("sweeps give the same bits on columns", "[cpu]", by_groups, by_statistics) {
    const std::size_t width = GENERATE(3U, 70U);
    batch b({40, 3, 0, 300, 77}, width, TestType::per_group, GENERATE(false, true), 1);
    mirrored replicas{3};
    gradients expected = b.values;
    const double value = b.differentiate(loss_of<TestType>, replicas, expected);

    const auto transpose = [&](std::vector<float>& elements) {
        const std::vector<float> by_row = elements;
        for (std::size_t i = 0; i < by_row.size(); ++i)
            elements[i % width * b.rows() + i / width] = by_row[i];
    };
    transpose(b.values.elements);
    transpose(expected.elements);
    b.is_column_major = true;
    gradients apart = b.values;
    gradients& found = GENERATE(false, true) ? b.values : apart;
    CHECK(b.differentiate(loss_of<TestType>, replicas, found) == value);
    CHECK(found == expected);
}

TEST_CASE("sweeps read 16-bit inputs, and add to gradients", "[cpu]") {
    batch b({3, 2, 0, 1100, 2}, GENERATE(3U, 70U), true, true, 2);
    std::vector<xl::bfloat16> halves;
    for (float& x : b.values.elements) x = static_cast<float>(halves.emplace_back(x));
    mirrored replicas{2};
    gradients expected = b.values;
    const double value = b.differentiate(loss_of<by_groups>, replicas, expected);

    gradients sums = expected;
    CHECK(loss_of<by_groups>(replicas, logits = xl::view(halves.data(), {b.rows(), b.width}),
                             of_row = b.values.rows, of_group = b.values.groups, of_column = b.values.columns,
                             of_call = b.values.scalar[0], label = b.labels, offsets = b.starts,
                             mask = b.live, weight = b.weights, add_grad(logits) = b.matrix(sums.elements),
                             add_grad(of_row) = sums.rows, add_grad(of_group) = sums.groups,
                             add_grad(of_column) = sums.columns,
                             add_grad(of_call) = sums.scalar[0]) == value);
    for (const auto input : gradients::each) {
        for (float& x : expected.*input) x += x;
    }
    CHECK(sums == expected);
}

TEST_CASE("spilling the exponentials to the gradient's buffer changes no bit", "[cpu]") {
    constexpr auto formula = mean(square(batch_mean(softmax(logits)))) - at(log_softmax(logits), label);
    const std::size_t width = GENERATE(5U, 21U, 70U, 2100U);
    batch b({3, 2, 0, width < 100 ? 1100U : 9U}, width, false, true, 4);
    const auto call = [&, loss = xl::make_loss(formula)](auto&& gradient) {
        return loss(gradient, logits = b.matrix(b.values.elements), label = b.labels, mask = b.live);
    };

    // A buffer that is added to cannot take a spill.
    std::vector<float> recomputed(b.values.elements.size()), spilled(recomputed.size(), 7);
    const double value = call(add_grad(logits) = b.matrix(recomputed));
    CHECK(call(grad(logits) = b.matrix(spilled)) == value);
    CHECK(spilled == recomputed);
    CHECK(call(grad(logits) = b.matrix(b.values.elements)) == value);
    CHECK(b.values.elements == recomputed);
}

TEMPLATE_TEST_CASE("an empty batch may have width 0", "[cpu]", by_groups, by_statistics) {
    batch b({}, 0, TestType::per_group, false, 3);
    mirrored replicas{2};
    CHECK(b.differentiate(loss_of<TestType>, replicas, b.values) == 0);
    CHECK(b.values.scalar[0] == 0);
    b.starts.push_back(0);
    b.values.groups.push_back(1);
    b.weights.resize(TestType::per_group);
    CHECK_THROWS_WITH(b.differentiate(loss_of<TestType>, replicas, b.values), Catch::Contains("width 0"));
}

TEMPLATE_TEST_CASE("steady sweeps allocate nothing, and run in 64 KB of stack", "[cpu]", by_groups,
                   by_statistics) {
    problem<TestType> p(GENERATE(from_range(std::begin(widths), std::end(widths))), true);
    mirrored one{1}, three{3};
    const auto call = [&](mirrored& replicas) {
        p.whole.differentiate(loss_of<TestType>, replicas, p.expected);
    };
    call(three);
    const std::size_t before = allocations();
    call(three);
    CHECK(allocations() == before);
#if !defined(XLOSS_SANITIZED)  // a sanitizer pads every frame
    CHECK(stack_used_by([&] { call(one); }) < 60'000);
#endif
}

}  // namespace
