#include <xloss/array/from_mdspan.hpp>

#include <array>
#include <cstddef>
#include <version>
#ifdef __cpp_lib_mdspan
#include <mdspan>
#endif

#include "reading.hpp"

namespace {

using namespace array_tests;

template <class T>
struct default_accessor {
    T& access(T* p, std::size_t i) const { return p[i]; }
};

template <class Inner>
struct every_other {
    float& access(float* p, std::size_t i) const { return Inner{}.access(p, 2 * i); }
};

struct padded {
    static constexpr bool strided = true;
    int operator()(int i, int j) const { return 3 * i + j; }
};

struct symmetric {
    static constexpr bool strided = false;
    int operator()(int i, int j) const { return i == j ? 2 * i : 1; }
};

/// The members of a 2 x 2 `std::mdspan`.
template <class Mapping, class Accessor = default_accessor<float>>
struct mdspan {
    using value_type = float;
    float* handle;

    static constexpr std::size_t rank() { return 2; }
    static constexpr bool is_always_strided() { return Mapping::strided; }
    int extent(std::size_t) const { return 2; }
    int stride(std::size_t axis) const { return axis == 0 ? 3 : 1; }
    float* const& data_handle() const { return handle; }
    Mapping mapping() const { return {}; }
    Accessor accessor() const { return {}; }
};

}  // namespace

TEST_CASE("an mdspan is read in place only with strides and the default accessor", "[array]") {
    float data[]{0, 1, 2, 3, 4, 5, 6, 7, 8};
    check_reads(mdspan<padded>{data}, {2, 2}, {0, 1, 3, 4});
    check_reads(mdspan<symmetric>{data}, {2, 2}, {0, 1, 1, 2});
    check_reads(mdspan<padded, every_other<default_accessor<float>>>{data}, {2, 2}, {0, 2, 6, 8});
    CHECK(in_place(mdspan<padded>{data}, data));
    STATIC_REQUIRE(xloss::detail::writable<mdspan<padded>>);
    STATIC_REQUIRE(!xloss::detail::writable<mdspan<symmetric>>);
}

// The tests build this file as C++23, in which the newest standard libraries have an mdspan.
#ifdef __cpp_lib_mdspan
namespace {

struct doubling {
    using offset_policy = doubling;
    using element_type = float;
    using reference = float&;
    using data_handle_type = float*;

    float& access(float* p, std::size_t i) const { return p[2 * i]; }
    float* offset(float* p, std::size_t i) const { return p + 2 * i; }
};

template <class T>
struct non_default_accessor : doubling {};

namespace impostor {
template <class T>
struct default_accessor : doubling {};
}  // namespace impostor

}  // namespace

TEST_CASE("std::mdspan is read through its layout and its accessor", "[array]") {
    float data[]{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    using two_axes = std::dextents<int, 2>;
    using no_axes = std::extents<int>;
    const std::layout_stride::mapping gaps(two_axes(2, 3), std::array{6, 2});
    check_reads(std::mdspan(data, 2, 3), {2, 3}, {0, 1, 2, 3, 4, 5});
    check_reads(std::mdspan<const float, two_axes, std::layout_left>(data, 2, 3), {2, 3}, {0, 2, 4, 1, 3, 5});
    check_reads(std::mdspan(+data, gaps), {2, 3}, {0, 2, 4, 6, 8, 10});
    check_reads(std::mdspan(data, 0, 3), {0, 3}, {});
    check_reads(std::mdspan<float, no_axes>(data + 3), {}, {3});
    check_reads(std::mdspan<float, no_axes, std::layout_right, doubling>(data + 3), {}, {3});
    CHECK(in_place(std::mdspan(data, 2, 3), data));
    STATIC_REQUIRE(xloss::detail::writable<std::mdspan<float, two_axes, std::layout_left>>);
    STATIC_REQUIRE(!xloss::detail::writable<std::mdspan<const float, two_axes>>);

    const auto check_accessor = [&]<class Accessor>(Accessor) {
        using span = std::mdspan<float, two_axes, std::layout_right, Accessor>;
        check_reads(span(data, 2, 3), {2, 3}, {0, 2, 4, 6, 8, 10});
        STATIC_REQUIRE(!xloss::detail::writable<span>);
    };
    check_accessor(non_default_accessor<float>{});
    check_accessor(impostor::default_accessor<float>{});
}
#endif
