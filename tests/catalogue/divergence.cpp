#include <cmath>

#include "catch.hpp"
#include "harness/enrol.hpp"
#include "harness/spot.hpp"

using namespace xloss;
using namespace harness;

namespace {

const role on_logits[] = {{truth, distributions}, {logits, class_scores}};
const role on_probs[] = {{truth, distributions}, {probs, distributions}};

exact floored_kl(exact t, exact q) { return sum(t * (floored_log(t) - floored_log(q))); }

const bool of_logits = enrol_packed(
    entry(FORMULA(kl_divergence(truth, softmax(logits))), on_logits, absolute,
          [](exact t, exact x) { return sum(xlogy(t, t) - t * log_softmax(x)); }),
    entry(FORMULA(js_divergence(truth, softmax(logits))), on_logits, absolute, [](exact t, exact x) {
        const exact q = softmax(x), middle = (t + q) / 2;
        return sum(xlogy(t, t) + q * log_softmax(x)) / 2 - sum(xlogy(middle, middle));
    }));

const bool of_probs = enrol_packed(
    entry(FORMULA(kl_divergence(truth, probs)), on_probs, absolute, floored_kl),
    entry(FORMULA(js_divergence(truth, probs)), on_probs, absolute,
          [](exact t, exact q) { return (floored_kl(t, (t + q) / 2) + floored_kl(q, (t + q) / 2)) / 2; }));

}  // namespace

TEST_CASE("equal probabilities do not diverge, even below the floor", "[catalogue]") {
    const list p{0, 1e-9, 0.25, 0.75};
    check_row("kl_divergence(truth, probs)", {p, p}, 0);
    check_row("js_divergence(truth, probs)", {p, p}, 0);
}

TEST_CASE("disjoint distributions are log 2 apart", "[catalogue]") {
    check_row("js_divergence(truth, softmax(logits))", {{1, 0}, {-inf, 0}}, std::log(2), {{}, {0, 0}});
}
