#include <xloss/array/from_eigen.hpp>

#include <Eigen/Core>
#include <algorithm>
#include <utility>
#include <vector>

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

TEST_CASE("Eigen views whose strides mislead are read and written in their own elements", "[array]") {
    using Eigen::fix, Eigen::seq, Eigen::seqN;
    row_major r = Eigen::VectorXf::LinSpaced(12, 0, 11).reshaped<Eigen::RowMajor>(4, 3);
    Eigen::MatrixXf m = r;
    const auto check = [](auto&& view, auto& whole, const xloss::shape& shape, const values& expected) {
        check_reads(view, shape, expected);
        const auto before = whole;
        auto output = xloss::detail::stage_output(view);
        walk(output, 1, [](float& value) { value = -1; });
        output.commit();
        for (Eigen::Index i = 0; i < whole.size(); ++i)
            CHECK(whole(i) ==
                  (std::count(expected.begin(), expected.end(), before(i)) == 0 ? before(i) : -1));
        whole = before;
    };
    check(r.col(1).reshaped(2, 2), r, {2, 2}, {1, 7, 4, 10});
    check(r.col(1).reshaped(2, 2).array().transpose(), r, {2, 2}, {1, 4, 7, 10});
    check(m(1, seq(0, 2, fix<2>)), m, {2}, {3, 5});
    check(m(seq(0, 3, 2), seqN(0, 3)), m, {2, 3}, {0, 1, 2, 6, 7, 8});
    check(r(seq(3, 0, -2), seqN(1, 2)), r, {2, 2}, {10, 11, 4, 5});
    Eigen::Map<Eigen::MatrixXf, 0, Eigen::InnerStride<2>> every_other(r.data(), 2, 2);
    check(every_other.diagonal(), r, {2}, {0, 6});
    check(static_cast<Eigen::MatrixBase<row_major>&>(r), r, {4, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
    CHECK(in_place(r(seq(1, 3, 2), seqN(0, 3)), &r(1, 0)));
    CHECK(in_place(m.transpose(), m.data()));
    CHECK(in_place(Eigen::Ref<const row_major>(r.bottomRows(2)), &r(2, 0)));
    check_reads(m(std::vector{3, 0, 1}, seqN(2, 1)), {3, 1}, {11, 2, 5});
    check_reads(m.topRows(2).triangularView<Eigen::Upper>(), {2, 3}, {0, 1, 2, 0, 4, 5});
}

TEST_CASE("an Eigen array is writable if the result would reach the caller", "[array]") {
    row_major a;
    STATIC_REQUIRE(writable<row_major&>);
    STATIC_REQUIRE(writable<decltype(a.topRows(1))>);
    STATIC_REQUIRE(writable<Eigen::Map<row_major>>);
    STATIC_REQUIRE(!writable<row_major>);
    STATIC_REQUIRE(!writable<Eigen::Matrix<float, 2, 2, Eigen::DontAlign>>);
    STATIC_REQUIRE(!writable<const row_major&>);
    STATIC_REQUIRE(!writable<decltype(std::as_const(a)(Eigen::seq(0, 2, 2), Eigen::seqN(0, 1)))>);
    STATIC_REQUIRE(!writable<Eigen::Map<const row_major>&>);
    STATIC_REQUIRE(!writable<decltype(std::as_const(a).topRows(1))>);
    STATIC_REQUIRE(!writable<decltype(a + a)>);
    STATIC_REQUIRE(std::same_as<element_t<Eigen::VectorX<Eigen::half>>, xloss::float16>);
    STATIC_REQUIRE(std::same_as<element_t<Eigen::VectorX<Eigen::bfloat16>>, xloss::bfloat16>);
}
