#include <cmath>
#include <string>

#include "loss/fixtures.hpp"

using namespace loss_test;

TEST_CASE("leading axes flatten into rows, and NONE has their shape") {
    const floats y = random_floats({2, 3, 5}, 1), p = random_floats({2, 3, 5}, 2);
    const auto each = xl::make_loss<NONE>(squares);
    const floats rows = each(truth = y, pred = p);
    REQUIRE(xl::shape(rows.shape()) == xl::shape{2, 3});
    CHECK(xt::allclose(rows, xt::mean(xt::square(p - y), {2})));

    const floats images = each(truth = y, pred = p, xl::example_axes = 2);
    REQUIRE(xl::shape(images.shape()) == xl::shape{2});
    CHECK(xt::allclose(images, xt::mean(xt::square(p - y), {1, 2})));
    CHECK((each(truth = y, pred = p, xl::example_axes = 0) == xt::square(p - y)));
    CHECK_THROWS_WITH(each(truth = y, pred = p, xl::example_axes = 3),
                      Contains("example_axes is 3") && Contains("[2, 3, 5]"));
    CHECK_THROWS_WITH(each(truth = y, pred = p, xl::example_axes = -1), Contains("example_axes is -1"));
}

TEST_CASE("a weight or a mask may cover whole sequences") {
    const std::size_t time = GENERATE(1U, 7U, 300U);
    const floats y = random_floats({3, time, 2}, 1), p = random_floats({3, time, 2}, 2);
    const floats by_sequence{2, 0.5, 3};
    const ints kept{1, 0, 9};
    const floats by_row = xt::view(by_sequence * xt::minimum(kept, 1), xt::all(), xt::newaxis()) *
                          xt::ones<float>({std::size_t{3}, time});
    const auto each = xl::make_loss<NONE>(squares);
    CHECK(same_bits(each(truth = y, pred = p, weight = by_sequence, mask = kept),
                    each(truth = y, pred = p, weight = by_row)));
    CHECK(xl::make_loss(squares)(truth = y, pred = p, mask = kept) ==
          Approx(xt::mean(xt::view(xt::square(p - y), xt::keep(0, 2)))()));
}

TEST_CASE("one axis is N rows only for a plain mean or sum of elements") {
    const floats flat{1, 2, 4}, column = xt::view(floats{1, 2, 6}, xt::all(), xt::newaxis());
    floats g = flat;
    CHECK(xl::make_loss<SUM>(squares)(truth = flat, pred = column, grad(pred) = g) == 4);
    CHECK(xl::make_loss<SUM>(squares)(truth = column, pred = flat, xl::example_axes = 0) == 4);
    CHECK((g == floats{0, 0, 4}));
    CHECK_THROWS_WITH(xl::make_loss(entropy)(label = ints{0}, logits = flat),
                      Contains("logits") && Contains("[1, N]") && Contains("[N, 1]"));
}

TEST_CASE("the advice for one axis or one class can be followed") {
    const floats flat{2, -1, 0.5}, column = xt::view(flat, xt::all(), xt::newaxis());
    const ints classes{1, 0, 0};
    for (const floats& scores : {flat, column, floats{2}}) {
        CHECK_THROWS_WITH(
            xl::make_loss(entropy)(label = scores.size() == 1 ? ints{1} : classes, logits = scores),
            Contains("bind the 0/1 integers to truth") && Contains("binary_crossentropy(truth, logits)"));
    }
    const auto binary = xl::make_loss<SUM>(xl::binary_crossentropy(truth, logits));
    const double expected = std::log1p(std::exp(-2)) + std::log1p(std::exp(-1)) + std::log1p(std::exp(0.5));
    for (const floats& scores : {flat, column}) {
        for (const ints& targets : {classes, ints(xt::view(classes, xt::all(), xt::newaxis()))})
            CHECK(binary(truth = targets, logits = scores) == Approx(expected));
    }

    const auto only = xl::detail::describe_array<xl::detail::pred_key>(std::array{1.0});
    CHECK_THROWS_WITH(xl::detail::leading_rank(only, only.shape(), {}, {}),
                      Catch::EndsWith("needs two axes: reshape it to [1, 1]"));
}

TEST_CASE("channels-first scores are told where the classes belong") {
    const auto classify = xl::make_loss(entropy);
    const floats images = xt::zeros<float>({2, 3, 4, 5});
    CHECK_THROWS_WITH(classify(label = ints(xt::zeros<int>({2, 4, 5})), logits = images),
                      Contains("logits has its classes on axis 1, add class_axis = 1"));
    CHECK_THROWS_WITH(classify(label = ints{0, 0, 0, 0}, logits = floats(xt::zeros<float>({3, 4}))),
                      Contains("add class_axis = 0"));
    const floats channels_last = xt::zeros<float>({2, 4, 5, 3});
    CHECK_THROWS_WITH(xl::make_loss(squares)(truth = channels_last, pred = images),
                      Contains("pred has its classes on axis 1") && Contains("[0, 2, 3, 1]"));
    CHECK_THROWS_WITH(classify(label = ints(xt::zeros<int>({2, 4, 4})), logits = images), !Contains("axis"));
}

TEST_CASE("a wrong shape names both arguments and both shapes") {
    const floats y = xt::zeros<float>({4, 3});
    const auto loss = xl::make_loss(squares);
    const auto says = [](std::string name, std::string shape) {
        return Catch::Predicate<std::string>([=](const std::string& message) {
            return Contains(name + " has the shape " + shape).match(message) &&
                   Contains("[4, 3]").match(message);
        });
    };
    floats g = xt::zeros<float>({3, 4});
    CHECK_THROWS_WITH(loss(truth = y, pred = floats(xt::zeros<float>({4, 1}))),
                      says("pred", "[4, 1]") && Contains("truth"));
    CHECK_THROWS_WITH(loss(truth = y, pred = y, grad(pred) = g), says("grad(pred)", "[3, 4]"));
    CHECK_THROWS_WITH(loss(truth = y, pred = y, weight = floats(xt::ones<float>({3}))),
                      says("weight", "[3]"));
    CHECK_THROWS_WITH(loss(truth = y, pred = y, weight = floats(xt::ones<float>({4, 1}))),
                      says("weight", "[4, 1]"));
    CHECK_THROWS_WITH(xl::make_loss<NONE>(squares)(truth = y, pred = y, xl::out = g), says("out", "[3, 4]"));

    const auto classify = xl::make_loss(entropy);
    CHECK_THROWS_WITH(classify(label = ints(xt::zeros<int>({4, 1})), logits = y), says("label", "[4, 1]"));
    CHECK_THROWS_WITH(classify(label = ints{0, 0, 0, 0}, logits = y, xl::class_weight = floats{1, 1}),
                      says("class_weight", "[2]"));
    // As many labels as rows, but transposed.
    CHECK_THROWS_WITH(
        classify(label = ints(xt::zeros<int>({3, 2})), logits = floats(xt::zeros<float>({2, 3, 4}))),
        Contains("[3, 2]"));
}

TEST_CASE("rows of no width are an error, and no rows are a loss of 0") {
    const auto loss = xl::make_loss(squares);
    const floats hollow = xt::zeros<float>({3, 0});
    CHECK_THROWS_WITH(loss(truth = hollow, pred = hollow), Contains("width 0") && Contains("[3, 0]"));
    floats empty = xt::zeros<float>({0, 3});
    CHECK(loss(truth = empty, pred = empty, grad(pred) = empty) == 0);
    CHECK_THROWS_WITH(loss(truth = floats(1), pred = floats(1)), Contains("no axes"));
}

TEST_CASE("more classes than a float can count are refused") {
    const float never_read = 0;
    const xl::view<const float> huge{&never_read, {1, (1 << 24) + 1}};
    CHECK_THROWS_WITH(xl::make_loss(entropy)(label = ints{0}, logits = huge),
                      Contains("at most 16777216 classes"));
}

TEST_CASE("an output shares no element with another argument") {
    floats y = random_floats({6, 4}, 1), p = random_floats({6, 4}, 2), g = p;
    const auto loss = xl::make_loss(squares);
    const double expected = loss(truth = y, pred = p, grad(pred) = g);
    const floats before = p;
    CHECK_THROWS_WITH(loss(truth = y, pred = p, grad(pred) = y),
                      Contains("grad(pred) shares memory with truth"));
    CHECK_THROWS_WITH(loss(truth = p, pred = p, grad(pred) = p), Contains("truth"));
    CHECK_THROWS_WITH(loss(truth = y, pred = p, add_grad(pred) = p),
                      Contains("add_grad(pred) shares memory with pred"));
    CHECK_THROWS_WITH(loss(truth = y, pred = p, grad(pred) = p, weight = xt::col(p, 0)), Contains("weight"));
    CHECK_THROWS_WITH(xl::make_loss<NONE>(squares)(truth = y, pred = p, xl::out = xt::col(p, 1)),
                      Contains("out shares memory"));
    const auto rows = [](floats& a, int first) { return xt::view(a, xt::range(first, first + 5)); };
    CHECK_THROWS_WITH(loss(truth = rows(y, 0), pred = rows(p, 0), grad(pred) = rows(p, 1)),
                      Contains("exactly x"));
    CHECK_THROWS_WITH(loss(truth = y, pred = p, grad(pred) = xl::view{g.data(), {6, 4}, {0, 1}}),
                      Contains("several indices"));
    CHECK((p == before));

    floats both = xt::concatenate(xt::xtuple(p, y), 1);
    const auto half = [&](int first) { return xt::view(both, xt::all(), xt::range(first, first + 4)); };
    CHECK(loss(truth = half(4), pred = half(0), grad(pred) = half(0)) == expected);
    CHECK((both == xt::concatenate(xt::xtuple(g, y), 1)));
}
