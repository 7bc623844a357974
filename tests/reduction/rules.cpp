#include <xloss/reduction/rules.hpp>
#include <xloss/strategy/one_device.hpp>

#include "catch.hpp"

namespace {

struct any_replicated {
    static constexpr bool replicated = true;
};

using namespace xloss::reduction;
using xloss::compatible, xloss::strategy::one_device;

}  // namespace

TEMPLATE_TEST_CASE("a global reduction suits every strategy", "", NONE, SUM, SUM_OVER_GLOBAL_BATCH,
                   SUM_OVER_GLOBAL_WEIGHT) {
    STATIC_REQUIRE(compatible<TestType, one_device>);
    STATIC_REQUIRE(compatible<TestType, any_replicated>);
    STATIC_REQUIRE(std::is_empty_v<TestType>);
}

TEMPLATE_TEST_CASE("a mean over one call suits only one device", "", AUTO, SUM_OVER_BATCH_SIZE) {
    STATIC_REQUIRE(compatible<TestType, one_device>);
    STATIC_REQUIRE(!compatible<TestType, any_replicated>);
}

TEST_CASE("reductions and strategies do not pass for each other") {
    STATIC_REQUIRE(!compatible<one_device, SUM>);
    STATIC_REQUIRE(!compatible<SUM, SUM>);
    STATIC_REQUIRE(!compatible<int, one_device>);
    STATIC_REQUIRE(std::is_empty_v<one_device>);
}
