#include <Eigen/Core>
#include <algorithm>
#include <boost/core/demangle.hpp>
#include <boost/mp11/algorithm.hpp>
#include <cstdint>
#include <numeric>
#include <random>
#include <typeinfo>
#include <vector>

#include <xloss/batch/shard.hpp>

#include "more_xtensor.hpp"
#include "reading.hpp"

// Views are composed at random, and held to their evaluated copies. Each element of the buffer under them
// holds its own position, so a copy also tells where a view must write. The kinds of view in a chain are
// drawn at compile time, and their bounds at run time. For a wider search, define XLOSS_FIRST_CHAIN and
// XLOSS_CHAINS.

#ifndef XLOSS_CHAINS
#define XLOSS_FIRST_CHAIN 0
#define XLOSS_CHAINS 16
#endif

namespace {

using namespace array_tests;
namespace mp = boost::mp11;
using xloss::detail::stage_input;

constexpr std::size_t depth = 3, trials = 40;

/// A number below `n` that depends on the chain and the link alone: the finaliser of SplitMix64.
constexpr std::size_t choice(std::size_t chain, std::size_t link, std::size_t n) {
    std::uint64_t z = (chain * (depth + 1) + link + 1) * 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27U)) * 0x94d049bb133111ebU;
    return (z ^ (z >> 31U)) % n;
}

/// Draws the bounds of a view. A copy draws the same ones.
struct dice {
    std::minstd_rand engine;

    std::ptrdiff_t below(auto n) {
        return static_cast<std::ptrdiff_t>(engine() / 16 % static_cast<std::size_t>(n));
    }

    /// Most of an axis of length `n`, so that the views of views keep some elements.
    struct run {
        std::ptrdiff_t first, size;
    };
    run most_of(auto n) {
        const auto length = static_cast<std::ptrdiff_t>(n), first = below((length + 2) / 3);
        return {first, length - first - below((length + 2) / 3)};
    }
};

/// The elements of a view lie in the middle, between sentinels.
struct buffer {
    buffer() { std::iota(all.begin(), all.end(), 0.0F); }
    float* middle() { return all.data() + all.size() / 3; }

    std::vector<float> all = std::vector<float>(1500);
};

/// An evaluated view, in row-major order.
struct evaluated {
    xloss::shape shape;
    values elements;
};

void check_writes(xloss::detail::staged<float> output, const values& positions, buffer& memory) {
    buffer expected;
    for (const double position : positions) expected.all[static_cast<std::size_t>(position)] *= -1;
    walk(output, std::min<std::size_t>(output.shape().rank(), 1), [](float& value) { value *= -1; });
    output.commit();
    REQUIRE((memory.all == expected.all));
    std::iota(memory.all.begin(), memory.all.end(), 0.0F);
}

/// `stepwise` was copied after every link of the chain. It differs from `whole` only where the library itself
/// composes its views wrongly, and then either is accepted.
values check_values(xloss::detail::staged<const float> input, const evaluated& whole,
                    const values& stepwise) {
    REQUIRE(input.shape() == whole.shape);
    values found = read(std::move(input), std::min<std::size_t>(whole.shape.rank(), 1));
    if (found != stepwise) REQUIRE(found == whole.elements);
    return found;
}

template <class Library, class View>
void check_view(View& view, const values& stepwise, buffer& memory) {
    INFO(boost::core::demangle(typeid(View).name()));
    const evaluated whole = Library::evaluate(view);
    const values found = check_values(stage_input(view), whole, stepwise);
    if constexpr (xloss::detail::writable<View&>)
        check_writes(xloss::detail::stage_output(view), found, memory);
    if constexpr (xloss::detail::strided_array<View> || xloss::detail::xtensor_expression<View>) {
        if (whole.shape.rank() == 0) return;
        values joined;
        for (std::size_t index = 0; index < 2; ++index) {
            const values part = read(stage_input(xloss::shard(whole.shape[0], index, 2).of(view)), 0);
            joined.insert(joined.end(), part.begin(), part.end());
        }
        REQUIRE(joined == found);
    }
}

/// The first kind of view, from `Kind` on, that the library can take of a `View`.
template <class Library, class View, std::size_t Kind>
constexpr std::size_t supported_kind() {
    if constexpr (Library::template supports<Kind, View>) {
        return Kind;
    } else {
        return supported_kind<Library, View, (Kind + 1) % Library::kinds>();
    }
}

/// A chain has two links or three.
template <class Library, std::size_t Chain, std::size_t Link = 0, class View>
void extend(View& view, typename Library::copy copy, dice& random, buffer& memory) {
    if constexpr (Link == depth - Chain % 2) {
        check_view<Library>(view, Library::evaluate(copy).elements, memory);
    } else if (Library::has_room(copy)) {
        constexpr std::size_t kind = supported_kind<Library, View, choice(Chain, Link + 1, Library::kinds)>();
        dice same = random;
        auto next = Library::template view_of<kind>(view, random);
        extend<Library, Chain, Link + 1>(next, Library::template view_of<kind>(copy, same), random, memory);
    }
}

template <class Library>
void check_chains() {
    mp::mp_for_each<mp::mp_iota_c<XLOSS_CHAINS>>([]<class Number>(Number) {
        constexpr std::size_t chain = XLOSS_FIRST_CHAIN + Number::value;
        dice random{std::minstd_rand(chain + 1)};
        buffer memory;
        DYNAMIC_SECTION("chain " << chain) for (std::size_t trial = 0; trial < trials; ++trial) {
            CAPTURE(trial);
            auto base = Library::template base<choice(chain, 0, Library::bases)>(memory.middle(), random);
            extend<Library, chain>(base, base, random, memory);
        }
    });
}

struct xtensor_views {
    using copy = xt::xarray<float>;
    static constexpr std::size_t bases = 2, kinds = 13;

    template <std::size_t Kind>
    static auto base(float* data, dice& random) {
        std::vector<std::size_t> shape(static_cast<std::size_t>(2 + random.below(3)));
        for (auto& n : shape) n = static_cast<std::size_t>(1 + random.below(4));
        constexpr auto order = Kind == 0 ? xt::layout_type::row_major : xt::layout_type::column_major;
        return xt::adapt<order>(+data, xloss::shape(shape).count(), xt::no_ownership(), shape);
    }

    static bool has_room(const copy& a) { return a.dimension() >= 2 && a.dimension() <= 6; }

    /// A range with a step of 1 or 2, in either direction.
    static auto stepped(std::size_t n, dice& random) {
        const auto [first, size] = random.most_of(n);
        const std::ptrdiff_t step = 1 + random.below(2);
        if (random.below(2) == 0) return xt::range(first, first + size, step);
        return xt::range(first + size - 1, first - 1 - static_cast<std::ptrdiff_t>(n), -step);
    }

    /// xtensor flips only what has strides, and its broadcast of a view without them reads out of bounds.
    template <std::size_t Kind, class View>
    static constexpr bool supports = (Kind != 10 && Kind != 12) || xt::has_data_interface<View>::value;

    template <std::size_t Kind>
    static auto view_of(auto& a, dice& random) {
        using xt::all, xt::newaxis;
        const std::size_t rows = a.shape()[0], columns = a.shape()[1];
        const auto [first, size] = random.most_of(rows);
        const std::ptrdiff_t row = random.below(rows), column = random.below(columns);
        auto some_rows = stepped(rows, random), some_columns = stepped(columns, random);
        // clang-format off
        if constexpr (Kind == 0) return xt::view(a, xt::range(first, first + size));
        if constexpr (Kind == 1) return xt::view(a, row);
        if constexpr (Kind == 2) return xt::view(a, all(), some_columns);
        if constexpr (Kind == 3) return xt::view(a, newaxis(), row);
        if constexpr (Kind == 4) return xt::view(a, some_rows, newaxis(), column);
        if constexpr (Kind == 5) return xt::strided_view(a, {some_rows, newaxis(), some_columns});
        if constexpr (Kind == 6) return xt::transpose(a);
        if constexpr (Kind == 7) return xt::reshape_view(a, std::vector{a.size() / rows, rows});
        if constexpr (Kind == 8) return xt::view(a, xt::keep(row, first), all());
        if constexpr (Kind == 9) return xt::view(a, some_rows, xt::drop(std::vector(columns > 1 ? 1 : 0, column)));
        if constexpr (Kind == 10) return xt::broadcast(a, with_two_in_front(a.shape()));
        if constexpr (Kind == 11) return a * 1.0F;
        if constexpr (Kind == 12) return xt::flip(a, 1);
        // clang-format on
    }

    static std::vector<std::size_t> with_two_in_front(const xloss::shape& shape) {
        std::vector<std::size_t> longer{2};
        longer.insert(longer.end(), shape.begin(), shape.end());
        return longer;
    }

    static evaluated evaluate(const auto& a) {
        const copy plain = a;
        return {plain.shape(), {plain.begin(), plain.end()}};
    }
};

struct eigen_views {
    using copy = Eigen::MatrixXf;
    using row_major = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    static constexpr std::size_t bases = 4, kinds = 13;

    template <std::size_t Kind>
    static auto base(float* data, dice& random) {
        const std::ptrdiff_t rows = 1 + random.below(6), columns = 1 + random.below(6);
        using Eigen::Map;
        // clang-format off
        if constexpr (Kind == 0) return Map<copy>(data, rows, columns);
        if constexpr (Kind == 1) return Map<row_major>(data, rows, columns);
        if constexpr (Kind == 2) return Map<copy, 0, Eigen::InnerStride<>>(data, rows, columns, Eigen::InnerStride<>(2));
        if constexpr (Kind == 3) return Map<row_major, 0, Eigen::Stride<Eigen::Dynamic, 3>>(data, rows, columns, {20, 3});
        // clang-format on
    }

    static bool has_room(const copy& /*a*/) { return true; }

    /// Eigen 3.4 cannot compile the views that ask an indexed view for its `data()`.
    template <class View>
    static constexpr bool is_indexed() {
        if constexpr (requires(View a) { a.rowIndices(); }) {
            return true;
        } else if constexpr (requires(View a) { a.nestedExpression(); }) {
            return is_indexed<std::remove_cvref_t<decltype(std::declval<View>().nestedExpression())>>();
        }
        return false;
    }

    template <std::size_t Kind, class View>
    static constexpr bool supports = Kind >= 9 || EIGEN_MAJOR_VERSION >= 5 || !is_indexed<View>();

    template <std::size_t Kind>
    static auto view_of(auto& a, dice& random) {
        using Eigen::fix, Eigen::seqN;
        const auto [top, rows] = random.most_of(a.rows());
        const auto [left, columns] = random.most_of(a.cols());
        const std::ptrdiff_t size = a.size(), side = size % 2 == 0 ? 2 : size % 3 == 0 ? 3 : 1;
        // clang-format off
        if constexpr (Kind == 0) return a.block(top, left, rows, columns);
        if constexpr (Kind == 1) return a.row(top);
        if constexpr (Kind == 2) return a.col(left);
        if constexpr (Kind == 3) return a.middleCols(left, columns);
        if constexpr (Kind == 4) return a.reshaped(side, size / side);
        if constexpr (Kind == 5) return a.template reshaped<Eigen::RowMajor>(side, size / side);
        if constexpr (Kind == 6) return a.transpose();
        if constexpr (Kind == 7) return a.array().derived();
        if constexpr (Kind == 8) return a.matrix().diagonal(top > 0 ? -top : left);
        if constexpr (Kind == 9) return a.reverse();
        if constexpr (Kind == 10) return a(seqN(top, (rows + 1) / 2, 2), seqN(left, columns));
        if constexpr (Kind == 11) return a(top, seqN(left, (columns + 1) / 2, fix<2>));
        if constexpr (Kind == 12) return a(seqN(top + rows - 1, rows, -1), seqN(left, columns));
        // clang-format on
    }

    template <class View>
    static evaluated evaluate(const View& a) {
        const auto plain = a.eval();
        evaluated result{
            View::IsVectorAtCompileTime ? xloss::shape{a.size()} : xloss::shape{a.rows(), a.cols()}, {}};
        for (std::ptrdiff_t i = 0; i < a.size(); ++i)
            result.elements.push_back(plain(i / a.cols(), i % a.cols()));
        return result;
    }
};

}  // namespace

TEST_CASE("random xtensor views are read, written and sharded as their copies are", "[array]") {
    check_chains<xtensor_views>();
}

TEST_CASE("random Eigen views are read, written and sharded as their copies are", "[array]") {
    check_chains<eigen_views>();
}
