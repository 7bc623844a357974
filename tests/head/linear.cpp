// A loss on a linear head is the same loss on the stored logits.

#include <array>
#include <atomic>
#include <string>
#include <thread>

#include "allocations.hpp"
#include "catch.hpp"
#include "problem.hpp"

namespace head_test {
namespace {

using Catch::Contains;
constexpr double close = 1e-12;
constexpr auto language_model = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(crossentropy);

/// From tiles of one row to one tile for all.
std::size_t any_bytes(std::mt19937& bits) { return std::size_t{1} << (8 + bits() % 16); }

auto train(auto&& where, layer<>& x, layer<>& gradients, std::size_t bytes = 1U << 20U) {
    return language_model(where, label = x.labels, logits = x.head(), grad(logits) = gradients.head(),
                          xl::ignore_label = -100, head_bytes = bytes);
}

/// The loss of the stored logits, which it overwrites with their gradient.
double train_stored(const std::vector<int>& labels, xl::view<double> z) {
    mirrored alone{1};
    return language_model(alone, label = xl::view{labels.data(), z.shape().first(z.shape().rank() - 1)},
                          logits = z, grad(logits) = z, xl::ignore_label = -100);
}

TEST_CASE("a head has the loss and the gradients of its logits, in any layouts, tiles and shards", "[head]") {
    for (unsigned seed = 0; seed < 60; ++seed) {
        CAPTURE(seed);
        std::mt19937 bits(seed);
        const std::size_t rows = seed % 10 == 0 ? seed / 10 : bits() % 70,
                          depth = seed == 7 ? 0 : 1 + bits() % 9;
        const std::size_t classes = std::array{2U, 10U, 37U, 256U, 4100U}[seed % 5];
        layer x(classes > 256 ? rows / 8 : rows, depth, classes, std::array{0.0, 0.5, 0.9, 1.0}[seed % 7 % 4],
                bits);
        matrix<> z = x.stored();
        const double expected = train_stored(x.labels, z.view());

        layer found = x;
        found.clear(nan, bits);
        mirrored replicas{1 + bits() % 4};
        const std::size_t bytes = any_bytes(bits);
        CHECK(train(replicas, x, found, bytes) == Approx(expected).epsilon(close));
        CHECK(x.error(found, z) < close);

        // The threads add to one gradient, in an order that does not depend on their speed.
        layer again = found;
        train(replicas, x, again, bytes);
        CHECK(distance(again.weights, found.weights) == 0);
    }
}

TEST_CASE("replicas add their parts of a head's gradient over the micro-batches of a step", "[head]") {
    std::mt19937 bits(GENERATE(1U, 2U, 3U, 4U));
    layer x(40, 5, 21, 0.3, bits);
    matrix<> z = x.stored();
    const double expected = train_stored(x.labels, z.view());

    layer found = x;
    found.clear(1, bits);
    const std::size_t cuts[] = {0, 7, 7, 7, 7, 30, 40};
    double value = 0;
    mirrored replicas{3};
    replicas.run([&](auto& replica) {
        layer mine = found;
        for (matrix<>* const m : {&mine.weights, &mine.bias})
            std::ranges::fill(m->elements, replica.index() == 0 ? 1 : 0);
        const auto each_part = [&](auto f) {
            for (const std::size_t* cut = cuts + 2 * replica.index(); cut != cuts + 2 * replica.index() + 2;
                 ++cut) {
                f(label = xl::view{x.labels.data() + cut[0], {cut[1] - cut[0]}},
                  logits = xl::linear(x.hidden.view(cut[0], cut[1]), x.weights.view(), x.bias.vector()),
                  found.hidden.view(cut[0], cut[1]));
            }
        };
        const auto step = language_model.count(replica, [&](auto add) {
            each_part([&](auto y, auto head, auto /*by_hidden*/) { add(y, head, xl::ignore_label = -100); });
        });
        xl::share total;
        each_part([&](auto y, auto head, auto by_hidden) {
            total += language_model(
                step, y, head, xl::ignore_label = -100,
                add_grad(logits) = xl::linear(by_hidden, mine.weights.view(), mine.bias.vector()));
        });
        replica.all_reduce(mine.weights.view());
        replica.all_reduce(mine.bias.view());
        const double loss = replica.reduce(total);
        if (replica.index() != 0) return;
        value = loss;
        found.weights = mine.weights;
        found.bias = mine.bias;
    });
    CHECK(value == Approx(expected).epsilon(close));
    CHECK(x.error(found, z, 1) < close);
}

TEST_CASE("a head's features may lie on any axis, and its hidden states may take their gradient", "[head]") {
    std::mt19937 bits(1);
    layer x(12, 5, 7, 0.3, bits);
    matrix<> z = x.stored();
    const double expected = train_stored(x.labels, z.view());

    layer found = x;
    const xl::view last = found.hidden.in_groups(4);
    const xl::view first{last.data(), {3, 5, 4}, {last.stride(0), last.stride(2), last.stride(1)}};
    mirrored alone{1};
    CHECK(language_model(alone, label = xl::view{x.labels.data(), {3, 4}}, xl::class_axis = 1,
                         head_bytes = 1000, logits = xl::linear(first, x.weights.view(), x.bias.vector()),
                         xl::ignore_label = -100,
                         grad(logits) = xl::linear(first, found.weights.view(), found.bias.vector())) ==
          Approx(expected).epsilon(close));
    CHECK(x.error(found, z) < close);
}

/// Counts the multiplications of the products.
struct counting_library : xl::detail::openblas {
    static inline std::size_t multiplications = 0;
    static inline std::atomic<int> most_threads = 0;

    template <class T>
    static void multiply(const xl::detail::blas_matrix<T>& a, const xl::detail::blas_matrix<T>& b,
                         const xl::detail::blas_matrix<T>& c, bool adds) {
        if (!xl::detail::inside_run()) multiplications += c.rows * c.columns * a.columns;
        if (openblas_get_num_threads() > most_threads) most_threads = openblas_get_num_threads();
        openblas::multiply(a, b, c, adds);
    }
};

/// A loss whose heads multiply with that.
template <class Loss>
using counted = xl::detail::head_call<decltype(std::declval<Loss>().front_end().kernels), counting_library>;

constexpr auto sequence_loss = square(group_sum(log_prob(label, logits)));

TEST_CASE("a group's reduction takes a head in several sweeps", "[head]") {
    constexpr auto loss = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(sequence_loss);
    // The longest has some tiles that stay from one sweep to the next, and others that do not.
    const auto [length, bytes] =
        GENERATE(std::pair{9U, 500U}, std::pair{9U, 99999U}, std::pair{1500U, 400000U});
    std::mt19937 bits(length + bytes);
    layer x(4 * length, 3, 11, 0.2, bits);
    const std::vector<double> factors{1, 0, 2, 0.5};
    std::fill_n(x.live.begin() + length, length, 0);
    x.hidden.fill_others(x.live, nan);
    const auto options = [&, rows = length](auto... arrays) {
        return loss(label = xl::view{x.labels.data(), {4, rows}}, weight = factors, xl::ignore_label = -100,
                    arrays...);
    };
    matrix<> z = x.stored();
    const double expected = options(logits = z.in_groups(length), grad(logits) = z.in_groups(length));

    layer found = x;
    found.clear(nan, bits);
    CHECK(options(logits = xl::linear(x.hidden.in_groups(length), x.weights.view(), x.bias.vector()),
                  grad(logits) =
                      xl::linear(found.hidden.in_groups(length), found.weights.view(), found.bias.vector()),
                  head_bytes = bytes) == Approx(expected).epsilon(close));
    CHECK(x.error(found, z) < close * expected);
}

TEST_CASE("a head costs three products of its live rows, or four with a group's reduction", "[head]") {
    std::mt19937 bits(1);
    layer x(60, 4, 10, 0.5, bits), found = x;
    const auto one_product = static_cast<std::size_t>(std::ranges::count(x.live, 1)) * 4 * 10;
    const std::vector<double> factors(2, 1);
    const auto products = [&]<class Loss>(const Loss& loss, std::size_t bytes, auto&& by_weights) {
        counting_library::multiplications = 0;
        counted<Loss>::template run<typename Loss::reduction_type>(
            loss.front_end().kernels, xl::detail::on_one_device, label = xl::view{x.labels.data(), {2, 30}},
            logits = xl::linear(x.hidden.in_groups(30), x.weights.view()), xl::ignore_label = -100,
            weight = factors, grad(logits) = xl::linear(found.hidden.in_groups(30), by_weights),
            head_bytes = bytes);
        return static_cast<double>(counting_library::multiplications) / static_cast<double>(one_product);
    };
    CHECK(products(language_model, 2000, found.weights.view()) == 3);
    CHECK(products(language_model, 2000, std::ignore) == 2);
    constexpr auto by_group = xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(sequence_loss);
    CHECK(products(by_group, 2000, found.weights.view()) == 4);
    CHECK(products(by_group, 100000, found.weights.view()) == 3);  // its one tile stays
}

TEST_CASE("replicas multiply on one thread each", "[head]") {
    std::mt19937 bits(1);
    layer x(60, 4, 10, 0, bits), found = x;
    const int before = openblas_get_num_threads();
    openblas_set_num_threads(2);
    counting_library::most_threads = 0;
    mirrored replicas{3};
    counted<decltype(language_model)>::run<SUM_OVER_GLOBAL_BATCH>(
        language_model.front_end().kernels, replicas, label = x.labels, logits = x.head(),
        grad(logits) = found.head());
    CHECK(counting_library::most_threads == 1);
    CHECK(openblas_get_num_threads() == 2);
    openblas_set_num_threads(before);
}

TEST_CASE("a student learns from a teacher's head, in 16 bits, with its sums in float", "[head]") {
    constexpr xl::input<"teacher", xl::kind::logits> teacher;
    constexpr auto loss = xl::make_loss<NONE>(kl_divergence(softmax(teacher), logits));
    std::mt19937 bits(1);
    layer<xl::bfloat16> student(600, 4, 12, 0.2, bits), found = student;
    layer<float> large(600, 7, 12, 0, bits);
    matrix<> z = student.stored(), t = large.stored();
    const auto expected =
        loss(teacher = t.view(), logits = z.view(), grad(logits) = z.view(), mask = student.live);

    found.clear(nan, bits);
    // A tile has one row, so sums in bfloat16 would be rounded 600 times.
    const auto values = loss(teacher = large.head(), logits = student.head(), grad(logits) = found.head(),
                             mask = student.live, head_bytes = 1);
    CHECK(xt::amax(xt::abs(values - expected))() < 1e-5);
    matrix<> finite = student.hidden.transposed().transposed();
    finite.fill_others(student.live, 0);
    const matrix<> by_weights = product(z.transposed(), finite.transposed());
    by_weights.each([&](std::size_t i, std::size_t j) {
        CHECK(double{found.weights(i, j)} == Approx(by_weights(i, j)).epsilon(0x1p-8).margin(1e-4));
    });
}

TEST_CASE("several rows of a head may make one example, in a loss that is chosen at run time", "[head]") {
    const xl::any_loss<> loss = xl::make_loss(logsumexp(logits));
    std::mt19937 bits(GENERATE(1U, 2U, 3U));
    layer x(15, 4, 6, 0, bits), found = x;
    const std::vector<int> live{1, 0, 1, 1, 0};
    matrix<> z = x.stored();
    const double expected =
        loss(logits = z.in_groups(3), grad(logits) = z.in_groups(3), mask = live, xl::example_axes = 2);
    CHECK(
        loss(logits = xl::linear(x.hidden.in_groups(3), x.weights.view(), x.bias.vector()),
             grad(logits) = xl::linear(found.hidden.in_groups(3), found.weights.view(), found.bias.vector()),
             mask = live, xl::example_axes = 2, head_bytes = 800) == Approx(expected).epsilon(close));
    CHECK(x.error(found, z) < close);
}

TEST_CASE("a head's memory does not grow with its rows", "[head]") {
    std::mt19937 bits(1);
    layer x(3000, 2, 1000, 0, bits), found = x;
    found.weights = matrix<>(1000, 2);
    const std::size_t before = allocated_bytes(), bytes = 2'000'000;
    std::thread([&] {
        mirrored alone{1};
        train(alone, x, found, bytes);
    }).join();
    CHECK(allocated_bytes() - before < bytes);
}

TEST_CASE("a head whose arrays do not fit names both, and writes nothing", "[head]") {
    std::mt19937 bits(1);
    const layer good(6, 4, 9, 0, bits);
    layer x = good, found = good;
    mirrored alone{1};
    const auto refused = [&](const std::string& words, std::size_t bytes = 1000) {
        const layer before = found;
        CHECK_THROWS_WITH(train(alone, x, found, bytes), Contains(words));
        CHECK(distance(found.weights, before.weights) == 0);
        x = found = good;
    };
    x.weights = matrix<>(9, 5);
    refused(
        "the second array of logits has the shape [9, 5], but the first array of logits has the shape [6, "
        "4]");
    x.weights = matrix<>(4, 9);
    refused("Pass its transpose");
    x.bias = matrix<>(8, 1);
    refused("the bias of logits has the shape [8], but the second array of logits has the shape [9, 4]");
    found.hidden = matrix<>(5, 4);
    refused(
        "the first array of grad(logits) has the shape [5, 4], but the first array of logits has the shape "
        "[6, 4]");
    x.labels.pop_back();
    refused("label has the shape [5], but logits has the shape [6, 9]");
    x.labels[5] = 9;
    refused("label is 9 in row 5");
    refused("head_bytes is 0", 0);
    CHECK_THROWS_WITH(train(alone, x, x), Contains("the second array of grad(logits) shares memory"));
}

}  // namespace
}  // namespace head_test
