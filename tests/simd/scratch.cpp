#include <xloss/simd/scratch.hpp>

#include <algorithm>
#include <thread>

#include "allocations.hpp"
#include "catch.hpp"

using xloss::simd::scratch;

TEST_CASE("scratch is aligned, nests, and is reused", "[simd]") {
    const auto borrow = [] {
        const scratch<float> outer(1000);
        std::fill_n(outer.data(), 1000, 1.0f);
        std::fill_n(scratch<float>(5000).data(), 5000, 2.0f);
        return reinterpret_cast<std::uintptr_t>(outer.data()) % 64 == 0 &&
               std::count(outer.data(), outer.data() + 1000, 1.0f) == 1000;
    };
    CHECK(borrow());
    CHECK_THROWS_AS(scratch<float>(SIZE_MAX / 2), std::bad_alloc);
    const std::size_t before = allocations();
    borrow();
    CHECK(allocations() == before);
}

// The address sanitizer sees a block that is used after its thread has freed it, or that is never freed.
TEST_CASE("scratch serves the destructors of a thread that is exiting", "[simd]") {
    struct late_user {
        std::size_t* allocated;

        ~late_user() {
            const std::size_t before = allocations();
            for (int i = 0; i < 2; ++i) std::fill_n(scratch<float>(1000).data(), 1000, 2.0f);
            *allocated = allocations() - before;
        }
    };
    const bool is_used_before = GENERATE(true, false);
    std::size_t allocated = 0;
    std::thread([&] {
        thread_local const late_user user{&allocated};
        if (is_used_before) std::fill_n(scratch<float>(1000).data(), 1000, 1.0f);
    }).join();
    // A pool that has been closed keeps nothing, and one that opens this late works as ever.
    CHECK(allocated == (is_used_before ? 2 : 1));
}
