#include <xloss/array/from_standard.hpp>

#include <array>
#include <boost/array.hpp>
#include <boost/container/small_vector.hpp>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "reading.hpp"

namespace {

using namespace array_tests;

/// A column-major matrix with the members of a container, as Armadillo's has.
struct iterable_matrix {
    using value_type = float;
    std::size_t n_rows, n_cols;
    std::vector<float> columns;

    std::size_t size() const { return columns.size(); }
    const float* data() const { return columns.data(); }
    const float* begin() const { return data(); }
    const float* end() const { return data() + size(); }
    float operator[](std::size_t i) const { return columns[i]; }
};

template <class Range>
struct derived_matrix : Range {
    std::size_t height, width;
};

struct vector_with_rows : std::vector<float> {
    using vector::vector;
    std::size_t rows() const { return size() / 3; }
};

}  // namespace

TEST_CASE("containers and spans have one axis", "[array]") {
    const std::array<float, 3> fixed{1, 2, 3};
    const boost::container::small_vector<float, 4> small{1, 2, 3};
    check_reads(fixed, {3}, {1, 2, 3});
    check_reads(std::span(fixed), {3}, {1, 2, 3});
    check_reads(boost::array<float, 3>{{1, 2, 3}}, {3}, {1, 2, 3});
    check_reads(small, {3}, {1, 2, 3});
    check_reads(std::deque{1, 2, 3}, {3}, {1, 2, 3});
}

TEST_CASE("a range that may have a second axis is no array", "[array]") {
    STATIC_REQUIRE(!xloss::array<iterable_matrix>);
    STATIC_REQUIRE(!xloss::array<vector_with_rows>);
    STATIC_REQUIRE(!xloss::array<derived_matrix<std::vector<float>>>);
    STATIC_REQUIRE(!xloss::array<derived_matrix<std::array<float, 6>>>);
    STATIC_REQUIRE(!xloss::array<derived_matrix<std::span<float>>>);
    STATIC_REQUIRE(!xloss::array<std::vector<std::vector<float>>>);
    STATIC_REQUIRE(!xloss::array<std::string>);
}
