#include <bit>

#include <xloss/catalogue/catalogue.hpp>
#include <xloss/program/program.hpp>

#include "catch.hpp"

// The shape of compiled programs: what makes a formula as fast as a kernel fused by hand.

namespace {

namespace xl = xloss;
using xl::truth, xl::pred, xl::logits, xl::label;
using xl::detail::op;

template <class F, class... Wanted>
constexpr const xl::detail::program& program_of(const F& /*formula*/, const Wanted&... /*inputs*/) {
    return xl::detail::compiled<F, boost::mp11::mp_list<boost::mp11::mp_first<Wanted>...>>::value;
}

/// How often a row's every element goes through `code`.
int per_element(const xl::detail::program& p, op code) {
    int count = 0;
    for (int id = 0; id < p.code.size; ++id) {
        if (p.code[id].code != code || !p.code[id].per_element) continue;
        const auto passes = p.plan.uses[id].passes;
        count += p.plan.uses[id].kept ? 1 : std::popcount(passes);
    }
    return count;
}

}  // namespace

TEST_CASE("a plain mean has its value and gradient in one pass") {
    const auto& p = program_of(xl::mean_squared_error(truth, pred), pred);
    CHECK(p.plan.passes == 1);
    CHECK(per_element(p, op::multiply) == 2);
    CHECK(per_element(p, op::divide) == 0);
    CHECK(p.plain);
}

TEST_CASE("a gradient that needs a row's total waits one pass") {
    constexpr auto relative = xl::relative_mean_squared_error(truth, pred, 1e-5);
    CHECK(program_of(relative).plan.passes == 1);
    CHECK(program_of(relative, pred).plan.passes == 2);
    CHECK_FALSE(program_of(relative).plain);
}

TEST_CASE("softmax losses take three stages and one exponential an element") {
    const auto check = [](const xl::detail::program& p) {
        CHECK(p.plan.stages == 3);
        CHECK(per_element(p, op::exp_nonpositive) == 1);
        CHECK(per_element(p, op::log) == 0);
        CHECK(per_element(p, op::divide) == 0);
    };
    check(program_of(xl::sparse_categorical_crossentropy(label, logits), logits));
    check(program_of(xl::categorical_crossentropy(truth, logits), logits));
    check(program_of(xl::sparse_categorical_crossentropy(label, logits) + 1e-4 * square(logsumexp(logits)),
                     logits));
    check(program_of(
        let(logits * 0.5, label, [](auto z, auto y) { return logsumexp(z) - at(log_softmax(z), y); }),
        logits));
}

TEST_CASE("each exponential and logarithm of a long pass gets one of its own, and is computed once") {
    const auto& binary = program_of(xl::binary_crossentropy(truth, logits), logits);
    CHECK(binary.plan.stages == 1);
    CHECK(binary.plan.passes == 3);
    CHECK(binary.plan.lasting == 0);
    CHECK(per_element(binary, op::exp_nonpositive) == 1);
    CHECK(per_element(binary, op::log1p_unit) == 1);
    CHECK(program_of(xl::sparse_categorical_crossentropy(label, logits), logits).plan.passes == 3);
}

TEST_CASE("kept values whose lives do not meet share a place") {
    const auto& p = program_of(mean(exp(exp(exp(exp(exp(pred)))))));
    CHECK(p.plan.passes == 5);
    CHECK(p.plan.kept == 2);
}

TEST_CASE("a distribution is no plain sum, whatever its kind") {
    CHECK_FALSE(program_of(xl::categorical_crossentropy(truth, xl::probs)).plain);
    CHECK_FALSE(program_of(xl::kl_divergence(truth, xl::probs)).plain);
    CHECK_FALSE(program_of(xl::js_divergence(truth, xl::probs)).plain);
    CHECK(program_of(xl::binary_crossentropy(truth, xl::probs)).plain);
}

TEST_CASE("numbers keep equal subtrees apart, and let joins them") {
    CHECK(per_element(program_of(sum(exp(2.0 * pred)) + sum(exp(3.0 * pred))), op::exp) == 2);
    CHECK(per_element(program_of(sum(exp(pred)) + mean(exp(pred))), op::exp) == 1);
    CHECK(per_element(program_of(let(exp(2.0 * pred), [](auto e) { return sum(e) + max(e); })), op::exp) ==
          1);
}
