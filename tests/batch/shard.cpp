#include <xloss/batch/shard.hpp>

#include <complex>
#include <numeric>
#include <span>
#include <vector>

#include "../array/reading.hpp"
#include "../more_xtensor.hpp"

using namespace array_tests;
using Catch::Matchers::Contains;
using xloss::shard;

namespace {

/// Checks that the shards of `a`, one after another, are `a`.
void check_shards(const auto& a) {
    const auto whole = xloss::detail::shape_of(a);
    for (const std::size_t count : {1U, 3U, 8U}) {
        values joined;
        for (std::size_t index = 0; index < count; ++index) {
            const shard mine(whole[0], index, count);
            auto part = xloss::detail::stage_input(mine.of(a));
            auto expected = whole;
            expected[0] = mine.size();
            REQUIRE(part.shape() == expected);
            for (const double value : read(std::move(part), 1)) joined.push_back(value);
        }
        REQUIRE(joined == read(xloss::detail::stage_input(a), 1));
    }
}

}  // namespace

TEST_CASE("shards tile the batch in sizes that differ by at most one, larger first", "[batch]") {
    for (std::size_t total = 0; total <= 40; ++total) {
        for (std::size_t count = 1; count <= 16; ++count) {
            std::size_t next = 0;
            for (std::size_t index = 0; index < count; ++index) {
                const shard mine(total, index, count);
                REQUIRE(mine.begin() == next);
                REQUIRE(mine.size() == (total + count - 1 - index) / count);
                next = mine.end();
            }
            REQUIRE(next == total);
        }
    }
    CHECK_THROWS(shard(4, 2, 2));
    CHECK_THROWS(shard(4, 0, 0));
}

TEST_CASE("the shards of an array make up the array", "[batch]") {
    for (const auto& shape : {xloss::shape{5}, {5, 3}, {1, 4}, {0, 2}, {7, 1, 2}, {4, 2, 3, 2}}) {
        auto a = xloss::detail::make_tensor<float>(shape);
        std::iota(a.begin(), a.end(), 1.0F);
        check_shards(a);
        check_shards(a + a);
        check_shards(xt::transpose(a));
        check_shards(xloss::view{a.data(), shape});
        check_shards(std::vector<float>(a.begin(), a.end()));
    }
    const xt::xtensor<float, 2> padded = {{1, 2, 0}, {3, 4, 0}, {5, 6, 0}, {7, 8, 0}};
    check_shards(padded);
    check_shards(xt::view(padded, xt::all(), xt::range(0, 2)));
    check_shards(std::vector{true, false, false, true, true});
}

TEST_CASE("so do the shards of an expression whose strides mislead", "[batch]") {
    const xt::xarray<float, xt::layout_type::column_major> a = {{1, 2}, {3, 4}, {5, 6}};
    const xt::xarray<std::complex<float>> z = a * std::complex<float>(1, 2);
    check_shards(xt::imag(z));
    check_shards(xt::flatten(a));
}

TEST_CASE("a shard refers to the array's own elements", "[batch]") {
    xt::xtensor<float, 2> a = {{1, 2}, {3, 4}, {5, 6}};
    std::vector<int> labels{1, 2, 3};
    const shard mine(3, 1, 2);
    STATIC_REQUIRE(xloss::detail::writable<decltype(mine.of(a))>);
    STATIC_REQUIRE(std::same_as<decltype(mine.of(labels)), std::span<int>>);
    CHECK(in_place(mine.of(a), &a(2, 0)));
    CHECK(mine.of(labels).data() == &labels[2]);
    CHECK(&mine.of(xloss::view{a.data(), {3, 2}})(0, 1) == &a(2, 1));

    const auto of_view = mine.of(xt::view(a, xt::all(), 1));
    const auto of_expression = mine.of(a + a);
    check_reads(of_view, {1}, {6});
    check_reads(of_expression, {1, 2}, {10, 12});
    CHECK_THROWS_WITH(shard(4, 0, 2).of(a), Contains("4 entries") && Contains("[3, 2]"));
}
