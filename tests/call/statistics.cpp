// The rules of calls whose formulas span rows. The formulas have no columns where they can do without, since
// their kernels then compile quickly.

#include <cmath>
#include <sstream>
#include <string>

#include "catch.hpp"
#include "cpu/packed_batch.hpp"
#include "strategy/fake_framework.hpp"

using namespace axes_test;

namespace {

using Catch::Contains;
using reals = std::vector<double>;
using ints = std::vector<int>;

constexpr double nan = std::numeric_limits<double>::quiet_NaN();
constexpr auto group_means = group_mean(of_row);
constexpr auto shares = of_row / batch_sum(of_row);
constexpr auto variance = batch_mean(square(of_row - batch_mean(of_row)));

/// Groups of 2, 0, 1 and 3 rows.
const ints starts{0, 2, 2, 3, 6};
const reals numbers{1, 3, 4, 2, 5, 11};

reals flat(const auto& array) { return {array.begin(), array.end()}; }

TEST_CASE("a softmax over a column input needs two classes", "[call]") {
    constexpr xl::input<"prior", kind::column> prior;
    CHECK_THROWS_WITH(xl::make_loss(-xl::at(log_softmax(prior), label))(prior = std::vector<double>{2},
                                                                        label = std::vector<int>(40)),
                      Catch::Contains("two classes"));
}

TEST_CASE("a formula that ends per group has groups for its examples", "[call]") {
    const reals weights{1, 5, 0, 3};
    const reals spoilt{1, 3, nan, 2, 5, 11};
    reals slopes(6), values(4, nan);
    const auto with_weights = [&](auto policy) {
        return xl::make_loss<decltype(policy)>(group_means)(of_row = spoilt, offsets = starts,
                                                            weight = weights, grad(of_row) = slopes);
    };
    CHECK(with_weights(SUM_OVER_GLOBAL_BATCH{}) ==
          20.0 / 3);  // the group of weight 0 counts, but not the empty one
    CHECK(with_weights(SUM_OVER_GLOBAL_WEIGHT{}) == 5);
    CHECK(with_weights(SUM{}) == 20);
    CHECK(flat(with_weights(NONE{})) == reals{2, 0, 0, 18});
    CHECK(slopes == reals{0.5, 0.5, 0, 1, 1, 1});

    mirrored replicas{3};
    xl::make_loss<NONE, mirrored>(group_means)(replicas, of_row = numbers, offsets = starts,
                                               mask = ints{0, 0, 1, 1, 1, 0}, xl::out = values);
    CHECK(values == reals{0, 0, 4, 3.5});

    xl::running_mean mean;
    const auto loss = xl::make_loss(group_means);
    loss(of_row = numbers, offsets = starts, xl::running = mean);
    loss(of_row = numbers, offsets = ints{0, 6}, mask = ints{0, 0, 1, 1, 0, 0}, xl::running = mean);
    CHECK(mean.count() == 4);
    CHECK(mean.value() == (2.0 + 4 + 6 + 3) / 4);
}

TEST_CASE("a step of groups is counted from an array with a number for each group", "[call]") {
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(group_means);
    const reals weights{1, 3};
    const auto step = loss.count(weight = weights);
    CHECK(step.reduce(loss(step, of_row = xl::view(numbers.data(), {2, 3}), weight = weights)) ==
          Approx(31.0 / 6));
    CHECK_THROWS_WITH(loss.count(weight = weights, offsets = ints{0, 3, 6}),
                      Contains("a number for each row"));
}

TEST_CASE("a row of weight 0 is live inside a reduction", "[call]") {
    const reals weights{1, 0, 0, 0, 0, 1};
    reals slopes(6);
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(shares);
    CHECK(loss(of_row = numbers, weight = weights, grad(of_row) = slopes) == Approx(6.0 / 26));
    CHECK(slopes[1] == Approx(-6.0 / 26 / 26));
    CHECK(loss(of_row = numbers, weight = reals(6, 0), grad(of_row) = slopes) == 0);
    CHECK(slopes == reals(6, 0));

    // Its own loss takes no part, but its label must name a class.
    const auto scaled = xl::make_loss<SUM>(log(of_row - 2) * group_sum(label));
    const ints labels{1, 2, 0, 0, 3, 1};
    const reals factors{0, 1, 0, 0, 0, 0};
    CHECK(scaled(of_row = numbers, label = labels, offsets = starts, weight = factors,
                 grad(of_row) = slopes) == 0);
    CHECK(slopes == reals{0, 3, 0, 0, 0, 0});
    CHECK_THROWS_WITH(scaled(of_row = numbers, label = ints{-1, 2, 0, 0, 3, 1}, offsets = starts,
                             weight = factors, grad(of_row) = slopes),
                      Contains("label is -1 in row 0"));
}

TEST_CASE("without a reduction across rows, a row of weight 0 reaches no shared input", "[call]") {
    reals by_group(4);
    double by_scalar = 0;
    CHECK(xl::make_loss<SUM>(of_call * of_group * of_row)(
              of_call = 2, of_group = reals{3, nan, nan, 5}, of_row = reals{1, nan, nan, 2, 5, nan},
              offsets = starts, weight = reals{1, 0, 0, 2, 1, 0}, grad(of_group) = by_group,
              grad(of_call) = by_scalar) == 96);
    CHECK(by_group == reals{2, 0, 0, 18});
    CHECK(by_scalar == 48);
}

TEST_CASE("a branch not taken leaks no NaN through a reduction across rows", "[call]") {
    const auto loss = xl::make_loss<SUM>(where(of_group > 0, group_sum(log(of_row)), of_call) +
                                         where(of_call > 0, sqrt(batch_sum(of_row)), 0));
    reals slopes(6);
    double by_scalar = 0;
    CHECK(loss(of_row = reals{1, 1, 0, -2, -5, -1}, of_group = reals{1, nan, -1, -1}, of_call = -3,
               offsets = starts, grad(of_row) = slopes, grad(of_call) = by_scalar) == -6);
    CHECK(slopes == reals{1, 1, 0, 0, 0, 0});
    CHECK(by_scalar == 2);
}

TEST_CASE("a maximum across rows shares its gradient between ties, and keeps a NaN", "[call]") {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const auto loss = xl::make_loss<NONE, mirrored>(group_logsumexp(of_row) + batch_max(of_row));
    mirrored replicas{3};
    reals slopes(6);
    const auto values_of = [&](const reals& x) {
        return flat(loss(replicas, of_row = x, offsets = starts, grad(of_row) = slopes));
    };
    CHECK(values_of({1000, -infinity, -1000, -infinity, 0, 1000}) == reals{2000, 0, 0, 2000});
    CHECK(slopes == reals{2.5, 0, 1, 0, 0, 2.5});
    CHECK(std::isnan(values_of({1, 2, 3, nan, 5, 6})[0]));
}

TEST_CASE("under once, the replicas take the groups of one batch in parts", "[call]") {
    const auto loss = xl::make_loss<SUM, mirrored>(group_means);
    std::vector<reals> slopes(3, reals(6));
    reals values(3);
    mirrored{3}.run([&](auto& replica) {
        reals& mine = slopes[replica.index()];
        values[replica.index()] = replica.reduce(
            loss(xl::once(replica), of_row = numbers, offsets = starts, add_grad(of_row) = mine));
        replica.all_reduce(mine);
    });
    CHECK(values == reals(3, 12));
    CHECK(slopes[0] == reals{0.5, 0.5, 1, 1.0 / 3, 1.0 / 3, 1.0 / 3});
}

TEST_CASE("a planned call must hold its whole step if the formula has statistics", "[call]") {
    const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH>(variance);
    const auto size_of_step = [](std::size_t rows) {
        return xl::batch_plan(rows, xl::global_batch_size(rows))[0].size();
    };
    CHECK(loss(of_row = numbers, xl::planned = size_of_step(6)) == Approx(95.0 / 9));
    CHECK_THROWS_WITH(loss(of_row = numbers, xl::planned = size_of_step(8)), Contains("covers 6 of the 8"));
    CHECK_THROWS_WITH(
        xl::make_loss(group_means)(of_row = numbers, offsets = starts, xl::planned = size_of_step(6)),
        Contains("covers 4 of the 6"));
}

TEST_CASE("replicas that share statistics must ask for the same gradients", "[call]") {
    const auto step = [loss = xl::make_loss<SUM, mirrored>(shares)](auto& replica) {
        reals g = numbers;
        static_cast<void>(replica.index() == 0 ? loss(replica, of_row = numbers, grad(of_row) = g)
                                               : loss(replica, of_row = numbers));
    };
    CHECK_THROWS_WITH(mirrored{2}.run(step), Contains("different gradients"));
}

TEST_CASE("statistics come from the loss's own count of the whole step", "[call]") {
    const auto loss = xl::make_loss(of_row - batch_mean(of_row));
    const auto other = xl::make_loss(batch_mean(of_row) - of_row);
    const auto step = loss.count(of_row = numbers);
    CHECK(step.reduce(loss(step, of_row = numbers)) == Approx(0).margin(1e-15));
    CHECK_THROWS_WITH(other(step, of_row = numbers), Contains("statistics of another loss"));
    CHECK_THROWS_WITH(loss(xl::make_loss(group_means).count(of_row = numbers), of_row = numbers),
                      Contains("statistics of another loss"));

    bool is_spent = false;
    const auto yields_once = [&](auto add) {
        if (!std::exchange(is_spent, true)) add(of_row = numbers);
    };
    CHECK_THROWS_WITH(xl::make_loss(variance).count(yields_once),
                      Contains("They had 6 examples, and then 0"));

    CHECK_THROWS_WITH(mirrored{2}.run([](auto&) { xl::make_loss<SUM>(shares)(of_row = numbers); }),
                      Contains("this replica's rows alone"));
}

TEST_CASE("bad offsets, shapes and widths are refused by name", "[call]") {
    const auto loss = xl::make_loss(group_means);
    const auto with = [&](const ints& cuts) { return loss(of_row = numbers, offsets = cuts); };
    CHECK_THROWS_WITH(with({1, 6}), Contains("offsets[0] is 1"));
    CHECK_THROWS_WITH(with({0, 4, 3, 6}), Contains("offsets[2] is 3"));
    CHECK_THROWS_WITH(with({0, -1, 6}), Contains("offsets[1] is -1"));
    CHECK_THROWS_WITH(with({0, 7, 6}), Contains("offsets[1] is 7"));
    CHECK_THROWS_WITH(with({0, 2, 5}), Contains("offsets[2] is 5") && Contains("which is 6"));
    CHECK_THROWS_WITH(loss(of_row = numbers),
                      Contains("6 rows lie along one axis") && Contains("add offsets"));
    CHECK_THROWS_WITH(with({0}), Contains("offsets[0] is 0"));
    CHECK_THROWS_WITH(with({}), Contains("offsets has the shape [0]"));
    CHECK_THROWS_WITH(loss(of_row = numbers, offsets = starts, weight = numbers),
                      Contains("weight has the shape [6], but the call has 4 groups"));
    CHECK_THROWS_WITH(loss(of_row = numbers, offsets = starts, weight = reals{1, nan, 1, -1}),
                      Contains("weight is -1 in group 3"));

    CHECK_THROWS_WITH(xl::make_loss(group_sum(as_probs(of_row)))(of_row = numbers, offsets = starts),
                      Contains("of_row holds 3 in row 1"));

    const auto shaped = xl::make_loss(of_call * of_group * xl::column<2>(of_column * logits));
    const auto at_width = [&](std::size_t width, std::size_t groups, std::size_t columns,
                              std::size_t scalars) {
        return shaped(logits = xl::view(numbers.data(), {6 / width, width}), of_group = reals(groups, 1),
                      of_column = reals(columns, 1), of_call = reals(scalars, 1));
    };
    CHECK(at_width(3, 2, 3, 1) == 7.5);
    CHECK_THROWS_WITH(at_width(3, 3, 3, 1), Contains("of_group has the shape [3]") && Contains("needs [2]"));
    CHECK_THROWS_WITH(at_width(3, 2, 2, 1), Contains("of_column has the shape [2]") && Contains("needs [3]"));
    CHECK_THROWS_WITH(at_width(3, 2, 3, 2),
                      Contains("of_call has the shape [2], but a scalar is one number"));
    CHECK_THROWS_WITH(at_width(2, 3, 2, 1), Contains("width 2") && Contains("reads column 2"));
}

TEST_CASE("a phase takes one exact sum, however many statistics it has", "[call]") {
    using external = xl::strategy::external<xl::strategy::summed>;
    const auto messages_of = [](const auto& formula, auto... gradient) {
        fake_framework<xl::strategy::summed> framework(2);
        framework.launch([&](auto& replica) {
            reals slopes(6);
            static_cast<void>(xl::make_loss<SUM_OVER_GLOBAL_BATCH, external>(formula)(
                replica, of_row = numbers, offsets = starts, (gradient = slopes)...));
        });
        return framework.callbacks();
    };
    // The divisor takes one message. An exact sum takes two: the digits in use, and their values.
    CHECK(messages_of(group_means, grad(of_row)) == 1);
    CHECK(messages_of(shares) == 1 + 2);
    CHECK(messages_of(batch_mean(of_row) * batch_sum(square(of_row)) / batch_mean(abs(of_row))) == 1 + 2);
    CHECK(messages_of(shares, grad(of_row)) == 1 + 2 + 2);
    CHECK(messages_of(variance) == 1 + 2 + 2);
}

TEST_CASE("a formula makes only the sweeps over the elements that it needs", "[call]") {
    const auto sweeps_over_logits = [](const auto& formula) {
        int count = 0;
        bool is_new = false;
        std::istringstream text(xl::explain(formula, logits));
        for (std::string line; std::getline(text, line);) {
            is_new |= line.starts_with("==");
            if (line.find("logits") != std::string::npos) count += std::exchange(is_new, false);
        }
        return count;
    };
    constexpr auto token_loss = xl::sparse_categorical_crossentropy(label, logits);
    CHECK(sweeps_over_logits(group_mean(token_loss)) == 1);
    CHECK(sweeps_over_logits(of_call * of_group * token_loss) == 1);
    CHECK(sweeps_over_logits(softplus(group_sum(token_loss))) == 2);
}

TEST_CASE("check_gradient and any_loss take formulas that span rows", "[call]") {
    constexpr auto formula = group_sum(of_row * of_call) * batch_mean(of_row);
    const ints live{1, 1, 0, 1, 0, 1};
    const auto report =
        xl::check_gradient(formula, of_row = numbers, of_call = 0.5, offsets = starts, mask = live);
    CHECK(report.passed());
    const auto stopped = xl::check_gradient(of_row * stop_gradient(batch_sum(of_row)), of_row = numbers);
    CHECK(!stopped.passed());
    CHECK(stopped.input == "of_row");

    const xl::any_loss loss = xl::make_loss(formula);
    reals slopes(6);
    double slope = 0;
    const auto step = loss.count(of_row = numbers, of_call = 0.5, offsets = starts, mask = live);
    CHECK(step.reduce(loss(step, of_row = numbers, of_call = 0.5, offsets = starts, mask = live,
                           grad(of_row) = slopes)) == 17.0 * 17 / 16);
    CHECK(slopes == reals{2.125, 2.125, 0, 2.125, 0, 2.125});
    CHECK(loss(of_row = numbers, of_call = 0.5, offsets = starts, mask = live, grad(of_call) = slope) ==
          17.0 * 17 / 16);
    CHECK(slope == 17.0 * 17 / 8);
    CHECK_THROWS_WITH(loss(of_row = numbers, of_call = 0.5, offsets = starts, weight = numbers),
                      Contains("SUM_OVER_GLOBAL_WEIGHT"));
    CHECK_THROWS_WITH(loss.count(of_row = numbers), Contains("missing argument: the formula reads of_call"));
}

}  // namespace
