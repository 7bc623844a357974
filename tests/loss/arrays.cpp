#include <sys/mman.h>

#include <Eigen/Core>
#include <cstdint>
#include <span>
#include <vector>

#include "allocations.hpp"
#include "fixtures.hpp"
#include "more_xtensor.hpp"

using namespace loss_test;

namespace {

template <class T>
struct converted {
    explicit converted(const floats& source) : values(source.begin(), source.end()), shape(source.shape()) {}
    xl::view<T> view() { return {values.data(), shape}; }

    std::vector<T> values;
    xl::shape shape;
};

}  // namespace

TEST_CASE("every kind of array gives the same bits") {
    const std::size_t rows = 37, width = GENERATE(3U, 21U);
    const floats y = random_floats({rows, width}, 1), p = random_floats({rows, width}, 2);
    floats expected = y, g = y;
    const auto loss = xl::make_loss(squares);
    const double value = loss(truth = y, pred = p, grad(pred) = expected);

    SECTION("padded and reversed rows") {
        floats padded = xt::ones<float>({rows, width + 5}) * quiet_nan, padded_gradient = padded;
        const auto inner = [&](floats& a) {
            return xt::view(a, xt::range(xt::placeholders::_, xt::placeholders::_, -1),
                            xt::range(2, width + 2));
        };
        inner(padded) = p;
        CHECK(loss(truth = y, pred = inner(padded), grad(pred) = inner(padded_gradient)) == value);
        g = inner(padded_gradient);
        CHECK(xt::sum(xt::cast<std::size_t>(xt::isnan(padded_gradient)))() == rows * 5);
    }
    SECTION("column-major and transposed") {
        const xt::xtensor<float, 2, xt::layout_type::column_major> by_column = p;
        floats flipped = xt::transpose(g);
        CHECK(loss(truth = y, pred = by_column, grad(pred) = xt::transpose(flipped)) == value);
        g = xt::transpose(flipped);
    }
    SECTION("lazy expressions and temporaries") {
        const auto bound = (truth = floats(y));
        const auto target = (grad(pred) = xt::view(g, xt::all()));
        CHECK(loss(bound, pred = 2.0f * (p / 2.0f), target) == value);
    }
    SECTION("Eigen") {
        using row_major = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
        const Eigen::Map<const row_major> mapped(p.data(), rows, static_cast<Eigen::Index>(width));
        Eigen::MatrixXf gradient(mapped.rows(), mapped.cols());
        CHECK(loss(truth = y, pred = mapped, grad(pred) = gradient) == value);
        Eigen::Map<row_major>(g.data(), mapped.rows(), mapped.cols()) = gradient;
    }
    CHECK(same_bits(g, expected));
}

TEST_CASE("a steady call allocates nothing") {
    const std::size_t rows = 600, width = GENERATE(4U, 300U);
    const xt::xtensor<float, 2> x = random_floats({rows, width}, 1);
    xt::xtensor<float, 2> g = x;
    const std::vector<long> y(rows, 1);
    const std::vector<float> w(rows, 2), by_class(width, 3);
    std::vector<float> values(rows);
    mirrored replicas{3};
    const auto calls = [&] {
        const auto padded = xt::view(x, xt::all(), xt::range(0, width - 1));
        xl::make_loss<NONE>(entropy)(label = y, logits = padded, xl::out = std::span(values));
        xl::make_loss<SUM_OVER_GLOBAL_WEIGHT, mirrored>(entropy)(
            replicas, label = y, logits = x, grad(logits) = g, weight = w, xl::class_weight = by_class,
            xl::ignore_label = -1);
        replicas.run([&](auto& replica) {
            const auto mine = replica.shard(rows);
            const auto loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(entropy);
            replica.reduce(loss(replica, label = mine.of(y), logits = mine.of(x), grad(logits) = mine.of(g)));
        });
    };
    calls();
    const std::size_t before = allocations();
    calls();
    CHECK(allocations() == before);
}

TEMPLATE_TEST_CASE("16-bit arrays are computed in float", "", xl::float16, xl::bfloat16) {
    const std::size_t rows = 41, width = GENERATE(5U, 45U);
    const floats x = random_floats({rows, width}, 1);
    const ints y = random_ints({rows}, 5, 2);
    floats expected = x;
    const auto loss = xl::make_loss(entropy);
    const double value = loss(label = y, logits = x, grad(logits) = expected, xl::grad_scale = 4096);
    CHECK(value == loss(label = y, logits = x));

    converted<TestType> in_place(x);
    CHECK(loss(label = y, logits = in_place.view(), grad(logits) = in_place.view(), xl::grad_scale = 4096) ==
          value);
    CHECK(std::equal(expected.begin(), expected.end(), in_place.values.begin(),
                     [](float exact, TestType found) {
                         return found.bits == TestType(exact).bits && (found.bits & 0x7fffU) != 0;
                     }));
}

TEST_CASE("truth may be integers or bool, and a double anywhere makes the call double") {
    const floats p = random_floats({9, 19}, 1), y = random_ints({9, 19}, 2, 2);
    const auto each = xl::make_loss<NONE>(squares);
    const floats expected = each(truth = y, pred = p);
    CHECK(same_bits(each(truth = xt::xarray<bool>(xt::cast<bool>(y)), pred = p), expected));
    CHECK(same_bits(each(truth = converted<std::int64_t>(y).view(), pred = p), expected));
    const auto precise = each(truth = xt::xarray<double>(y + 1e-9), pred = p);
    STATIC_REQUIRE(std::is_same_v<decltype(precise)::value_type, double>);
    CHECK(xt::allclose(precise, xt::mean(xt::square(p - (y + 1e-9)), {1}), 1e-14, 0));
}

TEST_CASE("add_grad adds, and grad_scale leaves the value alone") {
    const std::size_t rows = 35, width = GENERATE(1U, 7U, 16U, 45U);
    const floats y = random_floats({rows, width}, 1), p = random_floats({rows, width}, 2),
                 start = random_floats({rows, width}, 3);
    const ints kept = random_ints({rows}, 2, 4);
    floats plain = start, total = start;
    const auto loss = xl::make_loss(squares);
    CHECK(loss(truth = y, pred = p, mask = kept, grad(pred) = plain) ==
          loss(truth = y, pred = p, mask = kept, add_grad(pred) = total, xl::grad_scale = 4));
    CHECK((total == floats(start + 4.0f * plain)));
}

TEST_CASE("a row input has a gradient, in any type and at any stride") {
    constexpr xl::input<"scale", xl::kind::row> scale;
    const std::size_t rows = 300, width = GENERATE(2U, 17U);
    const floats p = random_floats({rows, width}, 1), table = random_floats({rows, 2}, 2);
    xt::xarray<double> by_scale = 0.1 * xt::ones<double>({rows, std::size_t{3}});
    const auto loss = xl::make_loss<SUM>(scale * sum(pred));
    CHECK(loss(pred = p, scale = xt::col(table, 1), add_grad(scale) = xt::col(by_scale, 2)) ==
          xt::sum(xt::sum(p, {1}) * xt::col(table, 1))());
    CHECK((xt::col(by_scale, 2) == 0.1 + xt::sum(p, {1})));
    CHECK(xt::all(xt::equal(xt::col(by_scale, 1), 0.1)));
    CHECK(xl::make_loss(square(scale))(scale = floats{1, -3}) == 5);
}

TEST_CASE("a billion-row sum does not drift", "[long]") {
    // One repeated row stands for them all, so that this needs no memory.
    const float tenth = 0.1f, zero = 0;
    const auto repeated = [](const float& value, std::size_t rows) {
        return xl::view{&value, {rows, 1}, {0, 1}};
    };
    constexpr std::size_t rows = 1'000'000'000;
    CHECK(xl::make_loss(squares)(truth = repeated(zero, rows), pred = repeated(tenth, rows)) ==
          Approx(double{tenth * tenth}).epsilon(3e-16));
}

TEST_CASE("rows may lie past 32-bit offsets") {
    // Only the pages that these rows touch are ever committed.
    constexpr std::size_t stride = (std::size_t{1} << 31U) + 3;
    const std::size_t width = GENERATE(4U, 20U), bytes = (2 * stride + width) * sizeof(float);
    void* const memory =
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(memory != MAP_FAILED);
    const xl::view far{static_cast<float*>(memory), {3, width}, {stride, 1}};
    far(2, 1) = 50;
    CHECK(xl::make_loss<SUM>(entropy)(label = ints{0, 0, 3}, logits = far, grad(logits) = far) ==
          Approx(50 + 2 * std::log(width)));
    CHECK(far(2, 1) == Approx(1));
    CHECK(far(2, 3) == Approx(-1));
    munmap(memory, bytes);
}

#ifdef __OPTIMIZE__
TEMPLATE_TEST_CASE_SIG("a batch too large for the cache has the same bits as its parts", "",
                       ((int Stages), Stages), 1, 2) {
    const auto loss = [] {
        if constexpr (Stages == 1)
            return xl::make_loss<SUM>(squares);
        else
            return xl::make_loss<SUM>(xl::relative_mean_squared_error(truth, pred));
    }();
    const std::size_t width = GENERATE(104U, 2052U, 1001U, 10U), shift = GENERATE(0U, 1U);
    const std::size_t rows = 3'000'000 / width / 2 * 2, half = rows / 2;
    const floats t = random_floats({rows, width}, 1), p = random_floats({rows, width}, 2);
    std::vector<float> whole(t.size() + 2, 7), parts = whole, w(rows, 1);
    w[5] = 0;
    const auto call = [&](std::vector<float>& g, std::size_t first, std::size_t count) {
        const auto rows_of = [&](auto* data) { return xl::view{data + first * width, {count, width}}; };
        return loss(truth = rows_of(t.data()), pred = rows_of(p.data()),
                    weight = xl::view{w.data() + first, {count}}, grad(pred) = rows_of(g.data() + shift));
    };
    const double sum = call(parts, 0, half) + call(parts, half, half);
    CHECK(std::abs(call(whole, 0, rows) / sum - 1) < 1e-15);
    CHECK((whole == parts));
}
#endif
