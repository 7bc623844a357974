#include <random>
#include <set>

#include <xloss/estimator.hpp>

#include "catch.hpp"

namespace {

namespace xl = xloss;
using Catch::Contains;

/// The order of additions, as text, when the leaves are cut into runs that each add their own first.
std::string order_of_sums(const std::vector<std::size_t>& runs, std::size_t leaves) {
    std::vector<std::string> text(leaves);
    std::vector<xl::detail::sum_tree::addition> additions;
    xl::detail::sum_tree whole(leaves);
    for (std::size_t leaf = 0; const std::size_t length : runs) {
        xl::detail::sum_tree own(leaves);
        for (const std::size_t end = leaf + length; leaf < end; ++leaf) {
            text[leaf] = std::to_string(leaf);
            own.push({leaf, 1, leaf}, additions);
        }
        for (const auto& sum : own.subtrees()) whole.push(sum, additions);
    }
    for (const auto& [left, right] : additions) text[left] = '(' + text[left] + '+' + text[right] + ')';
    REQUIRE(whole.subtrees().size() == 1);
    return text[0];
}

TEST_CASE("any split of the micro-batches adds them in the same tree") {
    CHECK(order_of_sums({7}, 7) == "(((0+1)+(2+3))+((4+5)+6))");
    std::mt19937 random(1);
    for (std::size_t leaves = 1; leaves <= 70; ++leaves) {
        std::vector<std::size_t> runs;
        for (std::size_t left = leaves; left > 0; left -= runs.back())
            runs.push_back(1 + random() % std::min<std::size_t>(left, 13));
        CHECK(order_of_sums(runs, leaves) == order_of_sums({leaves}, leaves));
    }
}

TEST_CASE("each seed, mode, step, micro-batch and phase has its own random numbers") {
    const xl::batch_plan plan(8, xl::global_batch_size(8));
    std::set<std::uint64_t> drawn;
    for (std::uint64_t key = 0; key < 27; ++key) {
        const xl::detail::step_contexts contexts{static_cast<xl::mode>(key % 3), key / 3 % 3, key / 9};
        for (const xl::batch_part part : plan[0].whole().micro_batches(3)) {
            for (xl::context given :
                 {contexts.for_input(part), contexts.for_model(part, 0), contexts.for_model(part, 1)}) {
                drawn.insert({given.random(), given.random()});
            }
        }
    }
    CHECK(drawn.size() == 27 * 3 * 3 * 2);
    STATIC_REQUIRE(std::uniform_random_bit_generator<xl::keyed_random>);
    CHECK(xl::keyed_random{}() == 0xe220a8397b1dcdaf);  // SplitMix64's first output from the state 0
}

TEST_CASE("schedules follow their formulas") {
    CHECK(xl::cosine_decay(1, 10, 0.2)(5) == Approx(0.6));
    CHECK(xl::cosine_decay(1, 10, 0.2)(99) == Approx(0.2));
    CHECK(xl::exponential_decay(2, 10, 0.25)(15) == Approx(0.25));
    const xl::schedule warm = xl::warmup(4, xl::piecewise_constant(2, {{1, 3}}));
    CHECK(std::vector{warm(0), warm(3), warm(4), warm(5)} == std::vector{0.5, 2.0, 2.0, 3.0});
    CHECK_THROWS_WITH(xl::cosine_decay(1, 0), Contains("steps of cosine_decay is 0"));
}

TEST_CASE("a tensor is read and written in row-major order from any offset") {
    xt::xarray<std::int16_t> in_order = xt::arange<std::int16_t>(24).reshape({2, 3, 4});
    xt::xarray<std::int16_t, xt::layout_type::column_major> transposed = in_order,
                                                            copy = xt::zeros_like(in_order);
    const auto ref = [](auto& array) {
        return xl::detail::named_tensor{"", xl::detail::dtype::i16,
                                        xl::detail::stage_input(array).footprint().layout,
                                        reinterpret_cast<std::byte*>(array.data())};
    };
    for (std::size_t first = 0; first < 24; first += 5) {
        std::vector<std::int16_t> piece(std::min<std::size_t>(5, 24 - first));
        ref(transposed).read(2 * first, std::as_writable_bytes(std::span(piece)));
        CHECK(std::equal(piece.begin(), piece.end(), in_order.data() + first));
        ref(copy).write(2 * first, std::as_bytes(std::span(piece)));
    }
    CHECK((copy == in_order));
}

struct any_model {
    std::function<void(xl::variable_visitor&)> variables;
};

TEST_CASE("variables that could not be trained or saved are refused") {
    std::vector<float> a(4), b(4);
    std::vector<int> counts(2);
    const auto check = [](any_model model) { return xl::detail::variable_list(model); };
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("a", a), visit("a", b); }}), Contains("named twice"));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("a", a), visit("b", a); }}),
                      Contains("same array as \"a\""));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("xloss.step", a); }}),
                      Contains("does not start with xloss."));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("caf\xe9", a); }}), Contains("not valid UTF-8"));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("__metadata__", a); }}), Contains("reserves"));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("counts", counts); }}),
                      Contains("I32") && Contains("non_trainable"));
    CHECK_THROWS_WITH(check({[&](auto& visit) { visit("a", xl::view(a.data(), {2}, {2})); }}),
                      Contains("gaps"));

    any_model shallow{[&](auto& visit) { visit("one/a", a), visit("two/b", b); }};
    const xl::detail::variable_list all = check(shallow);
    CHECK_THROWS_WITH(check_unshared(all, check(shallow)), Contains("shares the variable \"one/a\""));

    const xl::detail::phase_scope one{"one", {"one/"}}, misspelt{"tow", {"tow/"}};
    CHECK_THROWS_WITH(check_all_trained(all, {&one}), Contains("no phase trains the variable \"two/b\""));
    CHECK_THROWS_WITH(check_all_trained(all, {&one, &misspelt}),
                      Contains("\"tow/\"") && Contains("one/a, two/b"));
}

template <class Term, class Batch, class Outputs>
auto call_of(const Term& loss, const xl::batch_part& part, const Batch& batch, const Outputs& /*outputs*/) {
    static const xl::detail::variable_list none;
    return xl::detail::term_call<Term, Batch, Outputs>(loss, xl::detail::step_contexts{}.for_model(part),
                                                       none, batch);
}

TEST_CASE("the arrays of a data set must have as many examples as each other, and as their part") {
    const std::vector<float> four(4), five(5);
    CHECK_THROWS_WITH(xl::in_memory(xl::global_batch_size(2), xl::features = five, xl::truth = four),
                      Contains("truth has 4 examples") && Contains("has 5"));

    const auto loss = xl::head("", xl::mean_squared_error(xl::truth, xl::pred));
    const xl::bundle batch(xl::truth = four);
    const xl::batch_part part = xl::batch_plan(9, xl::global_batch_size(2))[0].whole();
    xl::detail::row_count total;
    CHECK_THROWS_WITH(call_of(loss, part, batch, xl::bundle(xl::pred = four)).count(total),
                      Contains("the input function gave truth the shape [4] for a part of 2"));
}

TEST_CASE("a batch of arrays in memory holds its entries, and any number that was given") {
    const xt::xarray<int, xt::layout_type::column_major> rows{{0, 1}, {2, 3}, {4, 5}};
    const auto data = xl::in_memory(xl::global_batch_size(2), xl::label = rows, xl::ignore_label = -100);
    const xl::batch_part part = data.single_pass()[1].whole();
    const auto batch = data.load(xl::detail::step_contexts{}.for_input(part));
    CHECK((batch[xl::label] == xt::xarray<int>{{4, 5}}));
    CHECK(batch[xl::ignore_label] == -100);
}

TEST_CASE("outputs with more rows than the batch tells of are named as the cause") {
    const auto loss = xl::head("", mean(xl::pred));
    const xl::bundle outputs(xl::pred = xt::xarray<float>(xt::ones<float>({2, 3, 1})));
    const xl::batch_part part = xl::batch_plan(2, xl::global_batch_size(2))[0].whole();
    const auto differentiate = [&](const xt::xarray<int>& mask) {
        const xl::bundle batch(xl::mask = mask);
        const auto call = call_of(loss, part, batch, outputs);
        xl::detail::term_state term;
        call.count(term.count);
        term.divisor = xl::detail::normaliser::of(term.count);
        auto gradients = outputs;
        call.differentiate(term, outputs, gradients);
        return term.loss.value();
    };
    CHECK(differentiate({{1, 1, 0}, {1, 0, 0}}) == 1);
    CHECK_THROWS_WITH(differentiate({1, 1}), Contains("6 rows for 2 examples"));
}

/// Its output is its variable.
struct identity_model {
    xt::xarray<float> values = xt::xarray<float>::from_shape({3, 1});

    void variables(xl::variable_visitor& visit) { visit("values", values); }
    auto forward(const auto& /*batch*/, xl::context& /*context*/) const {
        return xl::bundle(xl::pred = values);
    }
    void backward(const auto& /*batch*/, const auto& /*outputs*/, const auto& d,
                  identity_model& gradient) const {
        gradient.values = d[xl::pred];
    }
};

TEST_CASE("losses that read one output add their gradients, and its masked rows get none") {
    identity_model model;
    model.values.fill(7);
    const auto data =
        xl::in_memory(xl::global_batch_size(3), {.shuffle = false}, xl::mask = std::vector{1, 0, 1});
    const std::tuple phases{xl::phase(xl::sgd{}, mean(xl::pred), mean(xl::pred))};
    const xl::detail::replica_group alone;
    const xl::run_config config;
    const xl::detail::training_state state{alone, config, xl::detail::variable_list(model)};
    xl::detail::typed_step step(state, model, data, phases);
    const xl::batch_part part = data.single_pass()[0].whole();
    const xl::context given = xl::detail::step_contexts{}.for_input(part);
    const float* gradient = nullptr;
    xl::variable_visitor find(
        [&](auto, auto, const auto&, std::byte* first, auto) { gradient = reinterpret_cast<float*>(first); });
    std::vector<xl::detail::term_state> terms(2);
    terms[1].divisor.divisor = 4;

    step.load(given);
    step.visit_gradient(0, find);
    step.backpropagate(0, given, 3, terms, 0);
    step.visit_gradient(0, find);
    CHECK(std::vector(gradient, gradient + 3) == std::vector<float>{1.25, 0, 1.25});
}

}  // namespace
