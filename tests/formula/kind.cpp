#include <xloss/formula/formula.hpp>

#include "catch.hpp"

using namespace xloss;

namespace {

constexpr input<"temperature", kind::row> temperature;

constexpr bool all_hold(kind wanted, formula auto... f) {
    return ((detail::form_of<decltype(f)>.holds == wanted) && ...);
}

}  // namespace

TEST_CASE("logits stay logits when scaled, shifted, masked or capped", "[formula]") {
    STATIC_REQUIRE(all_hold(kind::logits, logits, 2 * logits, logits / 2, -logits, logits / temperature));
    STATIC_REQUIRE(all_hold(kind::logits, logits + 1, pred + logits, logits - max(logits)));
    STATIC_REQUIRE(all_hold(kind::logits, 30 * tanh(logits / 30), where(truth > 0, logits, -1e9)));
    STATIC_REQUIRE(all_hold(kind::logits, as_logits(pred), stop_gradient(logits)));
    STATIC_REQUIRE(all_hold(kind::logits, let(logits, [](auto z) { return z / 2; })));
}

TEST_CASE("activations give probabilities, which may be clipped or mixed", "[formula]") {
    STATIC_REQUIRE(all_hold(kind::probs, probs, softmax(logits), sigmoid(pred), as_probs(pred)));
    STATIC_REQUIRE(all_hold(kind::probs, clip(probs, 0.1, 0.9), maximum(probs, 0.1), minimum(0.9, probs)));
    STATIC_REQUIRE(all_hold(kind::probs, 0.5 * probs + 0.5 * softmax(logits), 0.9 * probs + 0.05, 1 - probs));
}

TEST_CASE("anything else has no kind", "[formula]") {
    STATIC_REQUIRE(all_hold(kind::real, pred, tanh(pred), square(logits), exp(logits), abs(logits)));
    STATIC_REQUIRE(all_hold(kind::real, logits * logits, logits * pred, 1 / logits, log_softmax(logits)));
    STATIC_REQUIRE(all_hold(kind::real, log(probs), -probs, tanh(probs), probs * probs, sqrt(probs)));
    STATIC_REQUIRE(all_hold(kind::real, logits + probs, where(truth > 0, logits, probs)));
    STATIC_REQUIRE(all_hold(kind::real, mean(logits), max(probs), at(logits, label)));
}
