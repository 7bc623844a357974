#include <xloss/simd/scratch.hpp>

#include <algorithm>
#include <thread>

#include "catch.hpp"

using xloss::simd::scratch;

TEST_CASE("scratch is aligned, only grows, and belongs to its thread", "[simd]") {
    float* mine = scratch<float>(1000);
    std::fill_n(mine, 1000, 1.0f);
    CHECK(reinterpret_cast<std::uintptr_t>(mine) % 64 == 0);
    CHECK(scratch<float>(10) == mine);
    CHECK_THROWS_AS(scratch<float>(SIZE_MAX / 2), std::bad_alloc);
    CHECK(scratch<float>(1000) == mine);

    std::thread([] { std::fill_n(scratch<float>(1000), 1000, 2.0f); }).join();
    CHECK(std::count(mine, mine + 1000, 1.0f) == 1000);
}
