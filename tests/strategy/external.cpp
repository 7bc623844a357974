#include <xloss/strategy/external.hpp>

#include <algorithm>
#include <array>
#include <vector>

#include <xloss/xloss.hpp>

#include "catch.hpp"
#include "fake_framework.hpp"

using Catch::Contains;
using xloss::strategy::external, xloss::strategy::summed, xloss::strategy::averaged;

namespace {

using column = std::vector<double>;

/// What the ranks report for the model pred = w x at w = 1, where a row's loss is its prediction.
struct outcome {
    column losses, weight_gradients;
};

template <class Reduction, class Exchange>
outcome train(fake_framework<Exchange>& framework, const std::vector<column>& rows) {
    using xloss::pred, xloss::grad;
    const auto loss = xloss::make_loss<Reduction, external<Exchange>>(mean(pred));
    outcome result{column(rows.size()), column(rows.size())};
    framework.launch([&](auto& replica) {
        const column& x = rows[replica.index()];
        column g(x.size());
        const auto mine = loss(replica, pred = x, grad(pred) = g);
        if constexpr (std::is_same_v<Reduction, xloss::reduction::NONE>) {
            for (const double row : mine) result.losses[replica.index()] += row;
        } else {
            result.losses[replica.index()] = replica.reduce(mine);
        }
        std::array weight_gradient{0.0};
        for (std::size_t i = 0; i < x.size(); ++i) weight_gradient[0] += g[i] * x[i];
        framework.exchange(replica, weight_gradient);
        result.weight_gradients[replica.index()] = weight_gradient[0];
    });
    return result;
}

void echo(std::span<const std::byte> mine, std::span<std::byte> all) {
    std::copy(mine.begin(), mine.end(), all.begin());
}

}  // namespace

TEMPLATE_TEST_CASE("the framework's exchange gives the global gradient, and the loss is unscaled", "", summed,
                   averaged) {
    using namespace xloss::reduction;
    const auto rows = GENERATE(std::vector<column>{{1, 3}, {5, 7}}, std::vector<column>{{1, 3, 5}, {}, {7}});
    fake_framework<TestType> framework(rows.size());
    const auto expect = [&](const outcome& found, const column& losses, double gradient) {
        CHECK(found.losses == losses);
        CHECK_THAT(found.weight_gradients,
                   Catch::Matchers::Approx(column(rows.size(), gradient)).epsilon(1e-15));
    };
    expect(train<SUM_OVER_GLOBAL_BATCH>(framework, rows), column(rows.size(), 4), 4);
    CHECK(framework.callbacks() == 2);  // the divisor and reduce
    expect(train<SUM_OVER_GLOBAL_WEIGHT>(framework, rows), column(rows.size(), 4), 4);
    expect(train<SUM>(framework, rows), column(rows.size(), 16), 16);
    expect(train<NONE>(framework, rows), rows.size() == 2 ? column{4, 12} : column{9, 0, 7}, 16);
    CHECK(framework.callbacks() == 5);
}

TEST_CASE("an external strategy is one replica on a host of its own") {
    external<averaged> strategy{2, 3U, echo};
    strategy.run([&](auto& replica) {
        CHECK(&replica == &strategy);
        CHECK(xloss::detail::inside_run());
        CHECK_THROWS_WITH(strategy.run([](auto&) {}), Contains("inside run"));
    });
    CHECK(std::array{strategy.index(), strategy.count(), strategy.host(), strategy.hosts(),
                     strategy.first_replica(),
                     strategy.local_count()} == std::array<std::size_t, 6>{2, 3, 2, 3, 2, 1});
    CHECK(strategy.shard(7).size() == 7);
    STATIC_REQUIRE(external<summed>::block_size == 1088);
    STATIC_REQUIRE(!xloss::compatible<xloss::reduction::AUTO, external<summed>>);
}

TEST_CASE("external needs a rank among its ranks, and a callback") {
    CHECK_THROWS_WITH((external<summed>{4, 2, echo}), Contains("no rank 4 among 2"));
    CHECK_THROWS_WITH((external<summed>{-1, 2, echo}), Contains("no rank -1"));
    CHECK_THROWS_WITH((external<summed>{0, 0, echo}), Contains("among 0"));
    CHECK_THROWS_WITH((external<summed>{0, 1, nullptr}), Contains("needs a callback"));
}

TEST_CASE("a callback that is no all-gather is named") {
    CHECK_THROWS_WITH((external<summed>{0, 2, echo}.sum(1)), Contains("did not deliver the block of rank 1"));
    CHECK_THROWS_WITH((external<summed>{1, 2, echo}.sum(1)), Contains("block of rank 0"));

    int calls = 0;
    const external<summed> works_once{0, 1, [&](auto mine, auto all) {
                                          if (++calls == 1) echo(mine, all);
                                      }};
    CHECK(works_once.sum(5) == 5);
    CHECK_THROWS_WITH(works_once.sum(5), Contains("1088 bytes a rank"));

    const external<summed> garbles{0, 1, [](auto mine, auto all) {
                                       echo(mine, all);
                                       all.back() ^= std::byte{1};
                                   }};
    CHECK_THROWS_WITH(garbles.sum(5), Contains("unchanged"));
}

TEST_CASE("external ranks in different collectives all throw") {
    fake_framework<summed> framework(3);
    std::atomic<int> refusals = 0;
    const auto program = [&](auto& replica) {
        try {
            replica.index() == 1 ? replica.reduce(xloss::share{}) : replica.sum(1.0);
        } catch (...) {
            ++refusals;
            throw;
        }
    };
    CHECK_THROWS_WITH(framework.launch(program), Contains("rank 0 is in sum while rank 1 is in reduce"));
    CHECK(refusals == 3);
}

TEST_CASE("the fake framework does not hang when a rank ends early") {
    fake_framework<summed> framework(3);
    CHECK_THROWS_WITH(framework.launch([](auto& replica) {
        if (replica.index() == 2) throw std::runtime_error("the cause");
        replica.sum(1);
    }),
                      "the cause");
    CHECK_THROWS_WITH(framework.launch([](auto& replica) { replica.index() == 0 ? 0 : replica.sum(1); }),
                      Contains("a rank ended"));
}
