#include <vector>

#include "catch.hpp"
#include "configured/losses.hpp"

TEST_CASE("a loss from a config string crosses a library's boundary") {
    const std::vector<float> y{0, 0}, p{3, -1};
    std::vector<float> g(2);
    const auto call = [&](const char* config) {
        return loss_from_config(config)(xloss::truth = y, xloss::pred = p, grad(xloss::pred) = g);
    };
    CHECK(call("mse") == 5);
    CHECK(g == std::vector<float>{3, -1});
    CHECK(call("huber 2") == 2.25);
    CHECK(g == std::vector<float>{1, -0.5});
    CHECK(call("pinball 0.75") == 0.75);
    CHECK_THROWS_WITH(call("huber 2x"), Catch::Contains("no loss is called \"huber 2x\""));
    CHECK_THROWS_AS(loss_from_config("mse")(xloss::truth = y), std::invalid_argument);
}
