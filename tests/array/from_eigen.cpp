#include <xloss/array/from_eigen.hpp>

#include <Eigen/Core>

#include <xloss/batch/shard.hpp>

#include "reading.hpp"

using namespace array_tests;
using xloss::detail::element_t, xloss::detail::writable;
using row_major = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

TEST_CASE("Eigen matrices, maps, blocks and expressions are arrays", "[array]") {
    const float data[]{1, 2, 3, 4, 5, 6};
    const Eigen::Map<const row_major> map(data, 2, 3);
    const row_major rows = map;
    const Eigen::MatrixXf columns = map;
    check_reads(map, {2, 3}, {1, 2, 3, 4, 5, 6});
    check_reads(columns, {2, 3}, {1, 2, 3, 4, 5, 6});
    check_reads(rows.rightCols(2), {2, 2}, {2, 3, 5, 6});
    check_reads(rows.transpose(), {3, 2}, {1, 4, 2, 5, 3, 6});
    check_reads(rows.col(1), {2}, {2, 5});
    check_reads(columns.row(1), {3}, {4, 5, 6});
    check_reads(rows + rows, {2, 3}, {2, 4, 6, 8, 10, 12});
    check_reads(columns.row(0).reverse(), {3}, {3, 2, 1});
    check_reads(Eigen::VectorXi(), {0}, {});
    check_reads(xloss::shard(2, 1, 2).of(columns), {1, 3}, {4, 5, 6});
    CHECK(in_place(rows.rightCols(2), &rows(0, 1)));
    CHECK(in_place(rows.col(1), &rows(0, 1), 0));
}

TEST_CASE("an Eigen array is writable if the result would reach the caller", "[array]") {
    row_major a;
    STATIC_REQUIRE(writable<row_major&>);
    STATIC_REQUIRE(writable<decltype(a.topRows(1))>);
    STATIC_REQUIRE(writable<Eigen::Map<row_major>>);
    STATIC_REQUIRE(!writable<row_major>);
    STATIC_REQUIRE(!writable<const row_major&>);
    STATIC_REQUIRE(!writable<Eigen::Map<const row_major>&>);
    STATIC_REQUIRE(!writable<decltype(std::as_const(a).topRows(1))>);
    STATIC_REQUIRE(!writable<decltype(a + a)>);
    STATIC_REQUIRE(std::same_as<element_t<Eigen::VectorX<Eigen::half>>, xloss::float16>);
    STATIC_REQUIRE(std::same_as<element_t<Eigen::VectorX<Eigen::bfloat16>>, xloss::bfloat16>);
}
