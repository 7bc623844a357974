#include <xloss/array/from_mdspan.hpp>

#include <cstddef>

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
