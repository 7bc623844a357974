// The negatives of `pairwise` are the whole batch, however it is split.

#include "catch.hpp"
#include "problem.hpp"
#include "strategy/fake_framework.hpp"

namespace head_test {
namespace {

using Catch::Contains;
constexpr auto contrastive = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(clip);

TEST_CASE("CLIP on uneven, empty and masked shards is CLIP on one device", "[head]") {
    for (unsigned seed = 0; seed < 24; ++seed) {
        CAPTURE(seed);
        std::mt19937 bits(seed);
        const std::size_t rows = 2 + bits() % 60, count = 1 + bits() % 4,
                          bytes = std::size_t{1} << (9 + bits() % 10);
        pairs batch(rows, 1 + bits() % 6, seed % 2 == 0, bits);
        std::vector<std::size_t> cuts{0, rows};
        while (cuts.size() <= count) cuts.push_back(bits() % 3 == 0 ? 0 : bits() % rows);
        std::ranges::sort(cuts);

        matrix<> by_images(rows, batch.images.columns),
            by_texts(rows, by_images.columns, static_cast<order>(seed % 4));
        std::vector<double> values(count), by_scale(count);
        const auto check = [&](double factor) {
            CHECK(values[0] == Approx(batch.value).epsilon(1e-12));
            CHECK(batch.error(by_images, batch.d_images, 0, rows, factor) < 1e-12);
            CHECK(batch.error(by_texts, batch.d_texts, 0, rows, factor) < 1e-12);
            CHECK(std::reduce(by_scale.begin(), by_scale.end()) ==
                  Approx(factor * batch.d_scale).margin(1e-12));
            for (auto* const numbers : {&by_images.elements, &by_texts.elements})
                std::ranges::fill(*numbers, nan);
            std::ranges::fill(by_scale, 0);
        };
        const auto step_of = [&](auto loss) {
            return [&, loss](auto& replica) {
                const std::size_t r = replica.index();
                values[r] = replica.reduce(batch.differentiate(loss, replica, cuts[r], cuts[r + 1], by_images,
                                                               by_texts, by_scale[r], bytes));
            };
        };
        mirrored replicas{count};
        replicas.run(step_of(contrastive));
        check(1);

        values[0] =
            batch.differentiate(contrastive, replicas, 0, rows, by_images, by_texts, by_scale[0], bytes);
        check(1);

        using framework = fake_framework<xl::strategy::averaged>;
        framework(count).launch(step_of(xl::make_loss<SUM_OVER_GLOBAL_BATCH, framework::strategy>(clip)));
        check(static_cast<double>(count));
    }
}

TEST_CASE("a batch of one pair, or of none, costs nothing", "[head]") {
    std::mt19937 bits(1);
    pairs batch(4, 3, false, bits);
    batch.live = {0, GENERATE(0, 1), 0, 0};
    const std::size_t rows = GENERATE(0U, 4U);
    matrix<> by_images(4, 3), by_texts(4, 3);
    const matrix<> zeros(rows, 3, order::rows, 0);
    double by_scale = nan;
    mirrored replicas{2};
    CHECK(batch.differentiate(contrastive, replicas, 0, rows, by_images, by_texts, by_scale, 1000) == 0);
    CHECK(distance(by_images, zeros) == 0);
    CHECK(distance(by_texts, zeros) == 0);
    CHECK(by_scale == 0);
}

constexpr auto retrieval = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(crossentropy);

TEST_CASE("with labels, replicas may hold any number of candidates, and a mask drops none", "[head]") {
    std::mt19937 bits(1);
    layer x(10, 4, 25, 0.3, bits), found = x;
    std::ranges::fill(x.bias.elements, 0);
    matrix<> z = x.stored();
    mirrored alone{1}, replicas{3};
    const double expected =
        retrieval(alone, label = x.labels, logits = z.view(), grad(logits) = z.view(), mask = x.live);

    const std::size_t rows[] = {0, 0, 3, 10}, candidates[] = {0, 20, 20, 25};
    double value = 0;
    replicas.run([&](auto& replica) {
        const std::size_t r = replica.index(), first = rows[r], end = rows[r + 1];
        const auto head_of = [&](layer<>& of) {
            return xl::pairwise(of.hidden.view(first, end),
                                of.weights.view(candidates[r], candidates[r + 1]));
        };
        const double loss =
            replica.reduce(retrieval(replica, label = xl::view{x.labels.data() + first, {end - first}},
                                     mask = xl::view{x.live.data() + first, {end - first}},
                                     logits = head_of(x), grad(logits) = head_of(found)));
        if (r == 0) value = loss;
    });
    CHECK(value == Approx(expected).epsilon(1e-12));
    found.bias = product(z.transposed(), matrix<>(1, 10, order::rows, 1));
    CHECK(x.error(found, z) < 1e-12);
}

TEST_CASE("diagonal numbers the rows of stored logits too", "[head]") {
    std::mt19937 bits(1);
    matrix<> z = matrix<>::random(7, 7, bits), g = z;
    const std::vector<int> numbers{0, 1, 2, 3, 4, 5, 6};
    mirrored replicas{3};
    const double expected = retrieval(replicas, label = numbers, logits = z.view(), grad(logits) = g.view());
    double value = 0;
    replicas.run([&](auto& replica) {
        const xl::shard mine = replica.shard(7);
        const double loss = replica.reduce(retrieval(
            replica, label = xl::diagonal, logits = mine.of(z.view()), grad(logits) = mine.of(g.view())));
        if (replica.index() == 0) value = loss;
    });
    CHECK(value == expected);
}

TEST_CASE("pairs that would miss some negatives are refused", "[head]") {
    std::mt19937 bits(1);
    matrix<> a = matrix<>::random(6, 3, bits), b = a, by_a = a, by_b = a;
    const auto call = [&](auto&& where, xl::view<double> first, xl::view<double> second) {
        const auto like = [](matrix<>& buffer, const xl::view<double>& x) {
            return xl::view{buffer.elements.data(), x.shape()};
        };
        return retrieval(where, label = xl::diagonal, logits = xl::pairwise(first, second),
                         grad(logits) = xl::pairwise(like(by_a, first), like(by_b, second)));
    };
    mirrored replicas{2};
    CHECK_THROWS_WITH(
        call(replicas, a.view(), b.view(0, 5)),
        Contains("the second array of logits has the shape [5, 3], but the first array of logits has "
                 "the shape [6, 3], and diagonal pairs their rows"));
    CHECK_THROWS_WITH(call(replicas, a.in_groups(2), b.view()), Contains("diagonal needs two axes"));

    const std::vector<int> y(6);
    const auto step = retrieval.count(replicas, label = y);
    CHECK_THROWS_WITH(call(step, a.view(0, 3), b.view(0, 3)), Contains("3 of its step's 6 rows"));
    const auto total = xl::make_loss<xl::reduction::SUM, mirrored>(crossentropy);
    CHECK_THROWS_WITH(total(total.count(replicas, label = y), label = xl::diagonal,
                            logits = xl::pairwise(a.view(), b.view()),
                            grad(logits) = xl::pairwise(by_a.view(), by_b.view())),
                      Contains("under SUM a step does not know its rows"));
    CHECK_THROWS_WITH(retrieval.count(replicas, label = y, logits = xl::pairwise(a.view(), b.view())),
                      Contains("Embed all the micro-batches"));

    CHECK_THROWS_WITH(replicas.run([&](auto& replica) {
        const xl::view<double> mine{a.elements.data(), {2, 1 + replica.index()}};
        static_cast<void>(call(replica, mine, mine));
    }),
                      Contains("on another replica"));
    CHECK_THROWS_WITH(replicas.run([&](auto& replica) {
        const auto head = logits = xl::pairwise(a.view(), b.view());
        if (replica.index() == 0) static_cast<void>(call(replica, a.view(), b.view()));
        static_cast<void>(retrieval(replica, label = xl::diagonal, head,
                                    grad(logits) = xl::pairwise(std::ignore, std::ignore)));
    }),
                      Contains("so all must ask"));
    CHECK_THROWS_WITH(replicas.run([&](auto& /*replica*/) {
        xl::make_loss<SUM>(crossentropy)(label = xl::diagonal, logits = xl::pairwise(a.view(), b.view()),
                                         grad(logits) = xl::pairwise(by_a.view(), by_b.view()));
    }),
                      Contains("this replica's rows alone"));
}

}  // namespace
}  // namespace head_test
