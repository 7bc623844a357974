#include <xloss/strategy/mirrored.hpp>

#include <array>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "allocations.hpp"
#include "catch.hpp"

using Catch::Contains;
using xloss::view, xloss::strategy::mirrored;

TEMPLATE_TEST_CASE("all_reduce sums in the order of the replicas, and touches nothing else", "", float,
                   double, int) {
    mirrored replicas{GENERATE(1, 2, 5, 33)};
    for (const std::size_t size : {0U, 1U, 63U, 64U, 128U, 129U, 1000U}) {
        std::vector buffers(replicas.size(), std::vector<TestType>(size + 2, -1));
        std::vector<TestType> expected = buffers[0];
        for (std::size_t i = 1; i <= size; ++i) {
            expected[i] = 0;
            for (std::size_t r = 0; r < replicas.size(); ++r) {
                buffers[r][i] = static_cast<TestType>(1000 * i) / static_cast<TestType>(r + 3);
                expected[i] += buffers[r][i];
            }
        }
        replicas.run([&](auto& replica) { replica.all_reduce(view{&buffers[replica.index()][1], {size}}); });
        CHECK(buffers == std::vector(replicas.size(), expected));
    }
}

TEST_CASE("all_reduce rounds 16-bit floats once") {
    mirrored replicas{3};
    using xloss::bfloat16;
    std::array<std::array<bfloat16, 1>, 3> buffers{{{bfloat16(256.F)}, {bfloat16(1.F)}, {bfloat16(1.F)}}};
    replicas.run([&](auto& replica) { replica.all_reduce(buffers[replica.index()]); });
    CHECK(static_cast<float>(buffers[1][0]) == 258);
}

TEST_CASE("all_reduce matches elements by index, whatever their layout") {
    mirrored replicas{2};
    std::array<std::vector<float>, 2> data{{{1, 2, 3, 4}, {10, 20, 30, 40}}};
    const auto sum_views = [&](auto view_of) {
        replicas.run([&](auto& replica) { replica.all_reduce(view_of(replica.index())); });
    };
    const auto transposed = [&](std::size_t r) { return view{data[r].data(), {2, 2}, {1, 2}}; };

    SECTION("column-major buffers need no copy") {
        const std::size_t before = allocations();
        sum_views(transposed);
        const std::size_t after = allocations();
        CHECK(after == before);
        CHECK(data[0] == std::vector<float>{11, 22, 33, 44});
    }
    SECTION("row-major with column-major") {
        sum_views([&](std::size_t r) { return r == 0 ? view{data[r].data(), {2, 2}} : transposed(r); });
        CHECK(data[0] == std::vector<float>{11, 32, 23, 44});
        CHECK(data[1] == std::vector<float>{11, 23, 32, 44});
    }
    SECTION("interleaved columns of one matrix") {
        sum_views([&](std::size_t r) { return view{&data[0][r], {2}, {2}}; });
        CHECK(data[0] == std::vector<float>{3, 3, 7, 7});
    }
    SECTION("reversed") {
        sum_views([&](std::size_t r) { return view{&data[r][2], {3}, {-1}}; });
        CHECK(data[1] == std::vector<float>{11, 22, 33, 40});
    }
}

TEST_CASE("all_reduce refuses buffers that do not match, before it writes") {
    mirrored replicas{GENERATE(3, 33)};
    std::vector buffers(replicas.size(), std::vector<float>(4, 1));
    const auto third_passes = [&](auto&& odd) {
        replicas.run([&](auto& replica) {
            replica.index() == 2 ? replica.all_reduce(odd) : replica.all_reduce(buffers[replica.index()]);
        });
    };
    CHECK_THROWS_WITH(third_passes(std::vector<float>(5)), Contains("replica 2 has shape [5]"));
    CHECK_THROWS_WITH(third_passes(std::vector<int>(4)), Contains("all_reduce of another type"));
    CHECK_THROWS_WITH(third_passes(buffers[1]), Contains("replicas 1 and 2 passed the same memory"));
    CHECK_THROWS_WITH(third_passes(view{buffers[2].data(), {4}, {0}}), Contains("repeats an element"));
    CHECK(buffers == std::vector(replicas.size(), std::vector<float>(4, 1)));
}

TEST_CASE("find_overlaps finds the pairs that share an element, and no others") {
    std::mt19937 random(1);
    std::vector<float> memory(4000);
    for (const std::size_t count : {0U, 1U, 200U, 1100U}) {
        std::vector<xloss::detail::footprint> views;
        std::vector<std::vector<std::size_t>> owners(memory.size());
        std::set<std::pair<std::size_t, std::size_t>> expected, found;
        for (std::size_t v = 0; v < count; ++v) {
            const std::size_t first = random() % 3900, size = random() % 5, stride = 1 + random() % 20;
            const view elements{&memory[first], {size}, {static_cast<std::ptrdiff_t>(stride)}};
            views.push_back(xloss::detail::stage_input(elements).footprint());
            for (std::size_t i = 0; i < size; ++i) {
                for (const std::size_t other : owners[first + i * stride]) expected.emplace(other, v);
                owners[first + i * stride].push_back(v);
            }
        }
        xloss::detail::find_overlaps(
            count, [&](std::size_t v) -> auto& { return views[v]; },
            [&](std::size_t a, std::size_t b) { found.emplace(a, b); });
        CHECK(found == expected);
    }
}
