#include <xloss/any_loss.hpp>

#include <cstdint>
#include <vector>

#include "allocations.hpp"
#include "fixtures.hpp"

using namespace loss_test;

TEST_CASE("an any_loss is a value, and is empty until it is given a loss") {
    const floats y = random_floats({5, 3}, 1), p = random_floats({5, 3}, 2);
    xl::any_loss<> loss;
    CHECK(!loss);
    CHECK_THROWS_WITH(loss(truth = y, pred = p), Contains("is empty"));
    CHECK_THROWS_WITH(loss.count(truth = y), Contains("is empty"));

    loss = xl::make_loss(squares);
    const xl::any_loss copy = loss;
    loss = xl::make_loss(entropy);
    CHECK(copy(truth = y, pred = p) == xl::make_loss(squares)(truth = y, pred = p));
    CHECK(loss(label = ints{0, 1, 2, 1, 0}, logits = p) ==
          xl::make_loss(entropy)(label = ints{0, 1, 2, 1, 0}, logits = p));
}

TEST_CASE("an any_loss names an argument that its formula does not take") {
    const floats y = random_floats({5, 3}, 1);
    const ints classes = random_ints({5}, 3, 2);
    floats g = y;
    const xl::any_loss<> regression = xl::make_loss(squares), classifier = xl::make_loss(entropy);
    CHECK_THROWS_WITH(regression(truth = y, logits = y),
                      Contains("logits: unused argument") && Contains("reads pred, truth"));
    CHECK_THROWS_WITH(regression(truth = y), Contains("missing argument: the formula reads pred"));
    CHECK_THROWS_WITH(regression(), Contains("missing argument"));
    CHECK_THROWS_WITH(regression(truth = y, pred = y, grad(logits) = g), Contains("grad(logits): unused"));
    CHECK_THROWS_WITH(regression(truth = y, pred = y, xl::ignore_label = 0), Contains("reads a label"));
    CHECK_THROWS_WITH(regression(truth = y, pred = y, xl::class_weight = y), Contains("exactly one label"));
    CHECK_THROWS_WITH(regression(truth = y, xl::input<"pred", xl::kind::row>{} = y), Contains("unused"));
    CHECK_THROWS_WITH(classifier(label = classes, probs = y), Contains("the formula reads logits"));
    CHECK_THROWS_WITH(classifier.count(mask = classes), Contains("the formula reads label"));
    CHECK(same_bits(g, y));
}

TEST_CASE("an any_loss converts what its kernels do not take, and keeps the bits") {
    const auto [rows, width] =
        GENERATE(table<std::size_t, std::size_t>({{0, 3}, {2100, 1}, {1500, 7}, {90, 100}, {3, 4099}}));
    const floats y = xt::floor(random_floats({rows, width}, 1)), p = random_floats({rows, width}, 2),
                 w = xt::abs(random_floats({rows}, 3));
    floats expected = y, g = y;
    const xl::any_loss<> loss = xl::make_loss(squares);
    const double value = xl::make_loss(squares)(truth = y, pred = p, weight = w, grad(pred) = expected);

    // Integers, and halves in padded rows, of which only the target's gradient is wanted.
    const xt::xarray<std::int8_t> whole = y;
    std::vector<xl::bfloat16> halves(rows * (width + 2));
    for (std::size_t i = 0; i < p.size(); ++i)
        halves[i / width * (width + 2) + i % width] = xl::bfloat16(p.flat(i));
    const xl::view padded{halves.data(), {rows, width}, {width + 2, 1}};
    CHECK(loss(truth = whole, pred = padded, weight = w, grad(truth) = g) == value);
    CHECK((g == -expected));

    g = p;
    CHECK(loss(truth = y, pred = p, weight = w, add_grad(pred) = g) == value);
    CHECK(same_bits(g, p + expected));

    CHECK(loss(truth = y, pred = padded, weight = w, grad(pred) = padded) == value);
    for (std::size_t i = 0; i < p.size(); ++i) g.flat(i) = static_cast<float>(padded(i / width, i % width));
    for (float& x : expected) x = static_cast<float>(xl::bfloat16(x));
    CHECK(same_bits(g, expected));
}

TEST_CASE("an any_loss takes every context, and allocates nothing once it has run") {
    const floats x = random_floats({50, 21}, 1);
    const ints y = random_ints({50}, 21, 2);
    floats expected = x, g = x;
    const double value =
        xl::make_loss(entropy)(label = y, logits = x, xl::ignore_label = 3, grad(logits) = expected);

    const xl::any_loss loss = xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(entropy);
    mirrored replicas{3};
    const auto sharded = [&] {
        return loss(replicas, label = y, logits = x, xl::ignore_label = 3, grad(logits) = g);
    };
    CHECK(sharded() == value);
    CHECK(same_bits(g, expected));
    const std::size_t before = allocations();
    sharded();
    const std::size_t after = allocations();
    CHECK(after == before);

    const auto step = loss.count(replicas, label = y, xl::ignore_label = 3);
    CHECK(step.reduce(loss(step, label = y, logits = x, xl::ignore_label = 3)) == value);

    const xl::any_loss<NONE> rows = xl::make_loss<NONE>(entropy);
    const xt::xarray<double> in_double = rows(label = y, logits = xt::cast<double>(x));
    CHECK(xt::allclose(in_double, rows(label = y, logits = x), 1e-5));
}
