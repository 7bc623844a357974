#include <xloss/array/array.hpp>

#include <complex>
#include <memory>
#include <numeric>
#include <random>
#include <vector>
#include <xtl/xhalf_float.hpp>

#include "more_xtensor.hpp"
#include "reading.hpp"

namespace {

using namespace array_tests;
using xloss::detail::writable;
using xt::all, xt::range;
using column_major = xt::xarray<float, xt::layout_type::column_major>;

template <class A = xt::xarray<float>>
A numbered(const std::vector<std::size_t>& shape) {
    A a = A::from_shape(shape);
    std::iota(a.storage().begin(), a.storage().end(), 1.0F);
    return a;
}

/// Compares with xtensor's own access by index.
void check(const auto& a) {
    const xloss::shape shape = a.shape();
    values expected;
    std::vector<std::size_t> index(shape.rank());
    for (std::size_t left = shape.count(); left > 0; --left) {
        expected.push_back(a.element(index.cbegin(), index.cend()));
        for (auto axis = shape.rank(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
    }
    check_reads(a, shape, expected);
}

}  // namespace

TEST_CASE("xtensor containers and adaptors are read in place", "[array]") {
    auto a = numbered({2, 3});
    const xt::xtensor<float, 2> tensor = {{1, 2, 3}, {4, 5, 6}};
    const xt::xtensor_fixed<float, xt::xshape<2, 3>> fixed = {{1, 2, 3}, {4, 5, 6}};
    const std::vector<float> vector{1, 2, 3, 4, 5, 6};
    const auto check_in_place = [](const auto& array, const float* first) {
        check_reads(array, {2, 3}, {1, 2, 3, 4, 5, 6});
        CHECK(in_place(array, first));
    };
    check_in_place(a, a.data());
    check_in_place(tensor, tensor.data());
    check_in_place(fixed, fixed.data());
    check_in_place(xt::adapt(vector, a.shape()), vector.data());
    check_in_place(xt::adapt(vector.data(), 6, xt::no_ownership(), tensor.shape()), vector.data());
    check_in_place(xt::reshape_view(a, {2, 3}), a.data());
    check_reads(a.storage(), {6}, {1, 2, 3, 4, 5, 6});
    check_reads(xt::xarray<float>(7.0F), {}, {7});
    check_reads(xt::xarray<bool>{true, false}, {2}, {1, 0});
    check(numbered({0, 3}));
}

TEST_CASE("xtensor views are copied only when their rows are not contiguous", "[array]") {
    auto a = numbered({6, 8});
    CHECK(in_place(xt::view(a, range(2, 5)), &a(2, 0)));
    CHECK(in_place(xt::view(a, all(), range(1, 6)), &a(0, 1)));
    CHECK(in_place(xt::view(a, range(5, 0, -2)), &a(5, 0)));
    CHECK(in_place(xt::view(a, all(), 3), &a(0, 3), 0));
    CHECK(in_place(xt::view(a, all(), range(3, 4)), &a(0, 3)));
    CHECK_FALSE(in_place(xt::transpose(a), a.data()));
}

TEST_CASE("random strided xtensor views agree with access by index", "[array]") {
    std::mt19937 random(1);
    const auto below = [&](std::size_t n) { return random() % n; };
    const auto any_range = [&](std::size_t n) {
        const auto first = static_cast<std::ptrdiff_t>(below(n)),
                   last = static_cast<std::ptrdiff_t>(below(n));
        return range(first, last, static_cast<std::ptrdiff_t>(1 + below(2)) * (first <= last ? 1 : -1));
    };
    for (int trial = 0; trial < 200; ++trial) {
        const std::vector<std::size_t> shape{1 + below(5), 1 + below(5), 1 + below(5)};
        const auto a = numbered(shape);
        const auto b = numbered<column_major>(shape);
        check(b);
        check(xt::transpose(a));
        check(xt::view(a, any_range(shape[0]), all(), any_range(shape[2])));
        check(xt::view(b, below(shape[0]), any_range(shape[1])));
        check(xt::strided_view(a, {xt::all(), any_range(shape[1]), xt::all()}));
    }
}

TEST_CASE("xtensor expressions whose strides mislead are read correctly", "[array]") {
    const auto a = numbered({4, 6});
    const auto b = numbered<column_major>({4, 6});
    const xt::xarray<std::complex<float>> z = a * std::complex<float>(1, 2);
    check(a + 2.0F * b);
    check(xt::view(a, xt::keep(3, 0), xt::drop(1)));
    check(xt::index_view(a, std::vector<xt::xindex>{{1, 2}, {0, 0}}));
    check(xt::reshape_view(b, {3, 8}));
    check(xt::reshape_view(xt::view(a, all(), range(0, 3)), {2, 6}));
    check(xt::flatten(b));
    check(xt::view(b, xt::newaxis(), all(), 2));
    check(xt::broadcast(a, {2, 4, 6}));
    check(xt::imag(z));
    CHECK(xloss::detail::stage_input(a + b).footprint().empty());
}

TEST_CASE("the slices of a view are applied as NumPy applies them", "[array]") {
    using xt::newaxis;
    auto a = numbered({2, 3, 4});
    check_reads(xt::view(xt::view(a, newaxis(), 1), all(), range(1, 3)), {1, 2, 4},
                {17, 18, 19, 20, 21, 22, 23, 24});
    check_reads(xt::view(a, newaxis(), newaxis(), 1, 2), {1, 1, 4}, {21, 22, 23, 24});
    const int last = -1;
    CHECK(in_place(xt::view(a, last), &a(1, 0, 0)));
    CHECK(in_place(xt::view(xt::reshape_view(a, {6, 4}), range(2, 4)), &a(0, 2, 0)));

    // xtensor's copy of this view refers to the shape and strides within the original.
    auto original = std::make_unique<decltype(xt::view(xt::view(a, range(0, 2)), 1))>(
        xt::view(xt::view(a, range(0, 2)), 1));
    const auto copy = *original;
    original.reset();
    CHECK(in_place(copy, &a(1, 0, 0)));

    using Catch::Matchers::Contains, xloss::detail::stage_output;
    CHECK_THROWS_WITH(stage_output(xt::view(a, all(), 3)),
                      Contains("index 3 on axis 1 of the shape [2, 3, 4]"));
    CHECK_THROWS_WITH(stage_output(xt::reshape_view(a, {5, 5})), Contains("[5, 5] to 24 elements"));
}

TEST_CASE("a transposed xtensor output is read, and written back on commit", "[array]") {
    auto a = numbered({2, 3});
    auto staged = xloss::detail::stage_output(xt::transpose(a));
    float step = 0;
    walk(staged, 1, [&](float& value) { value += step += 10; });
    staged.commit();
    check_reads(a, {2, 3}, {11, 32, 53, 24, 45, 66});
}

TEST_CASE("an xtensor expression is writable if the result would reach the caller", "[array]") {
    using array = xt::xarray<float>;
    array a;
    const array& fixed = a;
    std::vector<float> vector;
    STATIC_REQUIRE(writable<array&>);
    STATIC_REQUIRE(writable<decltype(xt::view(a, 0))>);
    STATIC_REQUIRE(writable<decltype(xt::reshape_view(a, {2, 3}))>);
    STATIC_REQUIRE(writable<decltype(xt::adapt(vector))>);
    STATIC_REQUIRE(writable<decltype(xt::adapt(vector.data(), 0, xt::no_ownership(), a.shape()))>);
    STATIC_REQUIRE(!writable<array>);
    STATIC_REQUIRE(!writable<const array&>);
    STATIC_REQUIRE(!writable<decltype(xt::view(fixed, 0))>);
    STATIC_REQUIRE(!writable<decltype(xt::view(array{}, 0))>);
    STATIC_REQUIRE(!writable<decltype(xt::view(a, xt::keep(0)))>);
    STATIC_REQUIRE(!writable<decltype(xt::adapt(std::as_const(vector)))>);
    STATIC_REQUIRE(!writable<decltype(xt::adapt(std::move(vector)))>);
    STATIC_REQUIRE(!writable<decltype(a + a)&>);
    STATIC_REQUIRE(std::same_as<xloss::detail::element_t<std::vector<xtl::half_float>>, xloss::float16>);
}

TEST_CASE("make_tensor gives the shape asked for", "[array]") {
    for (const auto& shape : {xloss::shape{}, xloss::shape{0}, xloss::shape{2, 1, 3, 2, 2}}) {
        const auto tensor = xloss::detail::make_tensor<float>(shape);
        CHECK(xloss::shape(tensor.shape()) == shape);
        CHECK(tensor.size() == shape.count());
    }
}
