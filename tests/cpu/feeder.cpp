// Arrays of any strides reach a kernel in place or by tiles, and give the bits of row-major ones.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <thread>
#include <vector>

#include <xloss/any_loss.hpp>

#include "allocations.hpp"
#include "loss/fixtures.hpp"

using namespace loss_test;

namespace {

/// An array whose axes lie in a random order, and are perhaps cut short, spaced out or reversed. The rest of
/// its memory holds a sentinel.
template <class T>
class scattered {
public:
    scattered(const floats& values, std::mt19937& random) : shape_(values.shape()), strides_(shape_.rank()) {
        std::vector<std::size_t> order(shape_.rank());
        std::iota(order.begin(), order.end(), 0U);
        if (random() % 2 == 0) std::shuffle(order.begin(), order.end(), random);
        std::size_t size = random() % 8 == 0 ? 2 : 1;
        for (std::size_t k = order.size(); k-- > 0;) {
            const bool is_reversed = random() % 8 == 0;
            strides_[order[k]] = static_cast<std::ptrdiff_t>(size) * (is_reversed ? -1 : 1);
            if (is_reversed) origin_ += (shape_[order[k]] - 1) * size;
            size *= shape_[order[k]] + (random() % 4 == 0 ? 1 : 0);
        }
        memory_.assign(size, T(sentinel));
        for (std::size_t i = 0; i < values.size(); ++i) at(i) = T(values.data()[i]);
    }

    xl::view<T> view() { return {memory_.data() + origin_, shape_, strides_}; }

    /// Whether it holds these values, once they are rounded, and the rest of its memory is as it was.
    bool holds(const floats& values) {
        bool same = true;
        for (std::size_t i = 0; i < values.size(); ++i)
            same &= std::exchange(at(i), T(sentinel)) == T(values.data()[i]);
        return same && std::ranges::count(memory_, T(sentinel)) == std::ssize(memory_);
    }

private:
    static constexpr float sentinel = 99;

    T& at(std::size_t index) {
        auto offset = static_cast<std::ptrdiff_t>(origin_);
        for (std::size_t axis = shape_.rank(); axis-- > 0; index /= shape_[axis])
            offset += static_cast<std::ptrdiff_t>(index % shape_[axis]) * strides_[axis];
        return memory_[static_cast<std::size_t>(offset)];
    }

    xl::shape shape_;
    std::vector<std::ptrdiff_t> strides_;
    std::size_t origin_ = 0;
    std::vector<T> memory_;
};

/// A random shape of 2 to 4 axes, with its classes on any of them.
struct problem {
    explicit problem(std::mt19937& random) {
        constexpr std::size_t lengths[] = {1, 2, 3, 5, 13, 37, 70};
        do {
            whole.resize(2 + random() % 3);
            for (std::size_t& length : whole) length = lengths[random() % std::size(lengths)];
            axis = random() % whole.size();
        } while (whole[axis] == 1 || xl::shape(whole).count() > 20000);
        for (std::size_t k = 0; k < whole.size(); ++k) {
            if (k != axis) leading.push_back(whole[k]);
        }
    }

    /// Random rows, with the classes last.
    floats draw(unsigned seed) const {
        floats::shape_type shape = leading;
        shape.push_back(whole[axis]);
        return random_floats(shape, seed);
    }

    /// The same rows, with the classes on `axis`.
    floats arrange(const floats& rows) const {
        std::size_t inner = 1;
        for (std::size_t k = axis + 1; k < whole.size(); ++k) inner *= whole[k];
        const std::size_t width = whole[axis];
        floats result(whole);
        for (std::size_t i = 0; i < rows.size(); ++i)
            result.data()[(i / width / inner * width + i % width) * inner + i / width % inner] =
                rows.data()[i];
        return result;
    }

    floats::shape_type whole, leading;
    std::size_t axis = 0;
};

#ifdef __OPTIMIZE__
constexpr unsigned trials = 400;
#else
constexpr unsigned trials = 40;
#endif

}  // namespace

TEMPLATE_TEST_CASE("scores, labels, weights and results may have any strides", "[cpu]", float, xl::bfloat16) {
    mirrored replicas{3};
    for (unsigned seed = 0; seed < trials; ++seed) {
        std::mt19937 random(seed);
        const problem p(random);
        CAPTURE(seed, xl::shape(p.whole), p.axis);
        const floats x = p.draw(seed),
                     y = random_ints(p.leading, static_cast<unsigned>(p.whole[p.axis]), seed);
        const floats w = random_ints(p.leading, 4, seed + 1);
        floats expected = x;
        const floats values =
            xl::make_loss<NONE>(entropy)(label = ints(y), logits = x, weight = w, grad(logits) = expected);

        scattered<TestType> scores(p.arrange(x), random), apart(p.arrange(x), random);
        scattered<TestType>& slopes = seed % 3 == 0 ? scores : apart;
        scattered<int> labels(y, random);
        scattered<float> weights(w, random), results(w, random);
        xl::make_loss<NONE, mirrored>(entropy)(replicas, label = labels.view(), logits = scores.view(),
                                               weight = weights.view(), grad(logits) = slopes.view(),
                                               xl::out = results.view(), xl::class_axis = p.axis);
        CHECK(results.holds(values));
        CHECK(slopes.holds(p.arrange(expected)));
    }
}

TEST_CASE("gradients are added, and mixed types converted, at any strides", "[cpu]") {
    const auto direct = xl::make_loss(squares);
    const xl::any_loss<> erased = direct;
    for (unsigned seed = 0; seed < trials; ++seed) {
        std::mt19937 random(seed);
        const problem p(random);
        CAPTURE(seed, xl::shape(p.whole), p.axis);
        const floats t = p.draw(seed), x = p.draw(seed + 1), start = p.draw(seed + 2);
        const floats kept = random_ints(p.leading, 3, seed);
        floats expected = start;
        const double value = direct(truth = t, pred = x, mask = ints(kept), add_grad(pred) = expected);

        scattered<float> targets(p.arrange(t), random), scores(p.arrange(x), random),
            sums(p.arrange(start), random);
        scattered<xl::bfloat16> halves(p.arrange(x), random), rounded(p.arrange(start), random);
        scattered<int> marks(kept, random);
        const auto axis = xl::class_axis = static_cast<int>(p.axis) - static_cast<int>(p.whole.size());
        CHECK(direct(truth = targets.view(), pred = scores.view(), mask = marks.view(),
                     add_grad(pred) = sums.view(), axis) == value);
        CHECK(erased(truth = targets.view(), pred = halves.view(), mask = marks.view(),
                     add_grad(pred) = rounded.view(), axis) == value);
        CHECK(sums.holds(p.arrange(expected)));
        CHECK(rounded.holds(p.arrange(expected)));
    }
}

TEST_CASE("the axes of one example need not flatten", "[cpu]") {
    const auto loss = xl::make_loss(squares);
    for (unsigned seed = 0; seed < trials / 4; ++seed) {
        std::mt19937 random(seed);
        const floats t = random_floats({19, 5, 9}, seed), x = random_floats({19, 5, 9}, seed + 1);
        floats expected = x;
        scattered<float> targets(t, random), scores(x, random);
        CHECK(loss(truth = targets.view(), pred = scores.view(), grad(pred) = scores.view(),
                   xl::example_axes = 2) ==
              loss(truth = t, pred = x, grad(pred) = expected, xl::example_axes = 2));
        CHECK(scores.holds(expected));
    }
}

TEST_CASE("no layout makes a call copy a whole array", "[cpu]") {
    // A kernel's buffers hold a number of registers, so the batch grows with those.
    const std::size_t pixels = std::max<std::size_t>(3000, 375 * xl::simd::lanes<float>::size);
    const std::size_t images = 8, classes = 21, size = images * pixels * classes;
    std::vector<float> x(2 * size), g(2 * size);
    const std::vector<int> y(images * (pixels + 1));
    using strides = std::vector<std::size_t>;
    const strides layout =
        GENERATE_COPY(strides{pixels * classes, 1, pixels},         // channels first
                      strides{(pixels + 1) * classes, classes, 1},  // cut along the second axis
                      strides{1, images, images * pixels},          // column-major
                      strides{2 * pixels * classes, 2 * classes, 2});
    const std::size_t before = allocated_bytes();
    std::thread([&] {
        xl::make_loss(entropy)(label = xl::view{y.data(), {images, pixels}, {pixels + 1, 1}},
                               logits = xl::view{x.data(), {images, pixels, classes}, layout},
                               grad(logits) = xl::view{g.data(), {images, pixels, classes}, layout});
    }).join();
    CHECK(allocated_bytes() - before < size * sizeof(float) / 10);
}

TEST_CASE("a bad probability is found in any layout", "[cpu]") {
    const std::size_t rows = 70, width = 5, bad = GENERATE(3U, 69U);
    std::vector<float> t(rows * width, 0.5F), live(rows, 1);
    t[2 * rows + bad] = 1.5F;
    const xl::view columns{t.data(), {rows, width}, {1, rows}};
    const auto loss = xl::make_loss(sum(probs));
    CHECK_THROWS_WITH(loss(probs = columns, weight = live),
                      Contains("holds 1.5 in row " + std::to_string(bad)));
    live[bad] = 0;
    CHECK(loss(probs = columns, weight = live) == 2.5 * 69 / 70);
}

TEST_CASE("zeros keep one sign in every layout", "[cpu]") {
    const std::size_t rows = 64, width = GENERATE(5U, 33U);
    const auto results = [&](const std::vector<std::size_t>& strides, bool overflows) {
        std::vector<float> x(rows * width, -200), t(x.size()), sums(x.size(), -0.0F), slopes(x.size());
        const auto view = [&](std::vector<float>& numbers) {
            return xl::view{numbers.data(), {rows, width}, strides};
        };
        std::vector<int> live(rows, 1);
        live[2] = 0;
        view(x)(0, width - 1) = -0.0F;
        view(x)(1, 0) = overflows ? inf : 1;
        xl::make_loss(squares)(truth = view(t), pred = view(t), mask = live, add_grad(pred) = view(sums));
        xl::make_loss(sum(truth * log_softmax(logits)))(truth = view(t), logits = view(x),
                                                        grad(truth) = view(slopes));
        CHECK(std::signbit(view(sums)(2, 0)));
        return std::signbit(view(slopes)(0, width - 1));
    };
    const bool expected = results({width, 1}, false);
    CHECK(results({width, 1}, true) == expected);
    CHECK(results({1, rows}, false) == expected);
    CHECK(results({1, rows}, true) == expected);
}

TEST_CASE("an error names its row, however the rows lie", "[cpu]") {
    const std::vector<float> x(24);
    ints y = xt::zeros<int>({2, 3});
    y(0, 2) = 7;
    CHECK_THROWS_WITH(xl::make_loss(entropy)(label = y, logits = xl::view{x.data(), {2, 3, 4}, {1, 2, 6}}),
                      Contains("label is 7 in row 2 (at [0, 2])"));
}

TEST_CASE("a wrong class_axis is named", "[cpu]") {
    const floats x = random_floats({2, 3, 4}, 1);
    const auto loss = xl::make_loss(squares);
    CHECK_THROWS_WITH(loss(truth = x, pred = x, xl::class_axis = 3),
                      Contains("class_axis is 3") && Contains("[2, 3, 4]") && Contains("from -3 to 2"));
    CHECK_THROWS_WITH(loss(truth = x, pred = x, xl::class_axis = -4), Contains("class_axis is -4"));
    CHECK_THROWS_WITH(loss(truth = x, pred = x, xl::class_axis = 1, xl::example_axes = 2),
                      Contains("Give one of them"));
    CHECK_THROWS_WITH(loss(truth = x, pred = x, xl::class_axis = 1, mask = random_ints({3, 4}, 2, 1)),
                      !Contains("add class_axis"));
    const floats flat{1, 2}, column = random_floats({2, 1}, 1);
    CHECK_THROWS(loss(truth = column, pred = flat, xl::class_axis = 1));
    CHECK_THROWS(loss(truth = flat, pred = column, xl::class_axis = 1));
    CHECK_THROWS_WITH(loss(truth = flat, pred = flat, xl::class_axis = 0), Contains("needs an axis of rows"));
    CHECK_THROWS_WITH(loss(truth = x, pred = x, xl::class_axis = 1, weight = random_floats({2, 3}, 1)),
                      Contains("needs [2, 4]"));
}
