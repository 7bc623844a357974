#include <cstddef>
#include <string>
#include <string_view>
#include <type_traits>

#include <xloss/catalogue/catalogue.hpp>
#include <xloss/loss/explain.hpp>
#include <xloss/program/statements.hpp>

#include "catch.hpp"

// The shape of compiled programs: what makes a formula as fast as a kernel fused by hand.

namespace {

namespace xl = xloss;
using xl::truth, xl::pred, xl::logits, xl::label;

int occurrences(std::string_view text, std::string_view word) {
    int count = 0;
    for (std::size_t at = text.find(word); at != text.npos; at = text.find(word, at + 1)) ++count;
    return count;
}

int passes(const std::string& explained) { return occurrences(explained, "pass "); }

/// How often a row's every element goes through an opcode.
int per_element(std::string_view explained, const std::string& opcode) {
    int count = 0;
    for (std::size_t at = explained.find("\n    e"); at != explained.npos;
         at = explained.find("\n    e", at + 1))
        count += occurrences(explained.substr(at, explained.find('\n', at + 1) - at), " " + opcode + "(");
    return count;
}

template <class F>
constexpr bool is_plain(const F& /*formula*/) {
    return xl::detail::compiled<F, boost::mp11::mp_list<>>::value.plain;
}

}  // namespace

TEST_CASE("a cross-entropy is the program that architecture.md shows") {
    CHECK(explain(xl::sparse_categorical_crossentropy(label, logits)) == R"(once a row:
    r7 = negate(seed)
pass 0:
    r0 = nanmax(logits)
once a row:
    r4 = max_shift(logits[label], r0)
pass 1:
    e0 = max_shift(logits, r0)
    e1 = scratch[0] = exp_nonpositive(e0)
    r1 = sum(e1)
once a row:
    r2 = log(r1)
    r3 = divide(1, r1)
    r5 = subtract(r4, r2)
    r6 = negate(r5)
    r8 = multiply(seed, r3)
pass 2:
    e1 = scratch[0]
    e2 = equal(column, label)
    e3 = select(e2, r7, 0)
    e4 = multiply_add(r8, e1, e3)
    grad(logits) = e4
value = r6
)");
}

TEST_CASE("a plain mean has its value and gradient in one pass") {
    const std::string p = explain(xl::mean_squared_error(truth, pred));
    CHECK(passes(p) == 1);
    CHECK(per_element(p, "multiply") == 2);
    CHECK(per_element(p, "divide") == 0);
    CHECK(is_plain(xl::mean_squared_error(truth, pred)));
}

TEST_CASE("a gradient that needs a row's total waits one pass") {
    constexpr auto relative = xl::relative_mean_squared_error(truth, pred, 1e-5);
    CHECK(passes(explain(stop_gradient(relative))) == 1);
    CHECK(passes(explain(relative)) == 2);
    CHECK_FALSE(is_plain(relative));
}

TEST_CASE("softmax losses take three passes and one exponential an element") {
    const auto check = [](const std::string& p) {
        CAPTURE(p);
        CHECK(passes(p) == 3);
        CHECK(per_element(p, "exp_nonpositive") == 1);
        CHECK(per_element(p, "log") == 0);
        CHECK(per_element(p, "divide") == 0);
    };
    check(explain(xl::categorical_crossentropy(truth, logits)));
    check(explain(xl::sparse_categorical_crossentropy(label, logits) + 1e-4 * square(logsumexp(logits))));
    check(explain(
        let(logits * 0.5, label, [](auto z, auto y) { return logsumexp(z) - at(log_softmax(z), y); })));
    check(explain(log(sum(exp(logits))) - at(logits, label)));
}

TEST_CASE("each exponential and logarithm of a long pass gets one of its own, and is computed once") {
    const std::string binary = explain(xl::binary_crossentropy(truth, logits));
    CHECK(passes(binary) == 3);
    CHECK(occurrences(binary, "once a row") == 2);
    CHECK(per_element(binary, "exp_nonpositive") == 1);
    CHECK(per_element(binary, "log1p_unit") == 1);
}

TEST_CASE("spilled values whose lives do not meet share a place") {
    const std::string p = explain(mean(exp(exp(exp(exp(exp(truth)))))));
    CHECK(passes(p) == 5);
    CHECK_THAT(p, Catch::Contains("scratch[1]") && !Catch::Contains("scratch[2]"));
}

TEST_CASE("only rows out of range pay for a norm's second pass") {
    CHECK(occurrences(explain(xl::cosine_distance(truth, pred)), "pass 1, if a row needs it") == 1);
    CHECK(occurrences(explain(xl::triplet_margin(truth, pred, logits)), "pass 1, if a row needs it") == 1);
}

TEST_CASE("a 1 picks the specialised program, and another number the general one") {
    const auto logarithms = [](double c) {
        return per_element(explain(mean(log(c - sigmoid(pred)))), "log_sum");
    };
    CHECK(logarithms(1) == 0);
    CHECK(logarithms(2) == 1);
}

TEST_CASE("explain takes the gradients that are named") {
    CHECK_THAT(explain(xl::mean_squared_error(truth, pred), truth),
               Catch::Contains("grad(truth)") && !Catch::Contains("grad(pred)"));
}

TEST_CASE("a distribution is no plain sum, whatever its kind") {
    CHECK_FALSE(is_plain(xl::categorical_crossentropy(truth, xl::probs)));
    CHECK_FALSE(is_plain(xl::kl_divergence(truth, xl::probs)));
    CHECK_FALSE(is_plain(xl::js_divergence(truth, xl::probs)));
    CHECK(is_plain(xl::binary_crossentropy(truth, xl::probs)));
}

TEST_CASE("numbers keep equal subtrees apart, and let joins them") {
    CHECK(per_element(explain(sum(exp(2.0 * pred)) + sum(exp(3.0 * pred))), "exp") == 2);
    CHECK(per_element(explain(sum(exp(pred)) + mean(exp(pred))), "exp") == 1);
    CHECK(per_element(explain(let(exp(2.0 * pred), [](auto e) { return sum(e) + max(e); })), "exp") == 1);
}

TEST_CASE("formulas with a pass in common share its code") {
    using namespace xl::detail;
    constexpr auto loss = xl::sparse_categorical_crossentropy(label, logits);
    using plain = compiled<std::remove_const_t<decltype(loss)>, mp::mp_list<>>;
    using squared = compiled<decltype(square(loss)), inputs_of<xl::input<"logits", xl::kind::logits>>>;
    CHECK(std::is_same_v<statements<plain, section::pass, 0>, statements<squared, section::pass, 0>>);
    // Only a gradient makes the next pass spill its exponentials.
    CHECK_FALSE(std::is_same_v<statements<plain, section::pass, 1>, statements<squared, section::pass, 1>>);
}
