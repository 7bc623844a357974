#include <xloss/formula/print.hpp>

#include <sstream>
#include <string>

#include <xloss/catalogue/catalogue.hpp>

#include "catch.hpp"

using namespace xloss;

namespace printing {

struct twice {
    static double value(double x) { return 2 * x; }
    static double derivative(double /*x*/) { return 2; }
};

}  // namespace printing

namespace {

std::string printed(const formula auto& f) { return (std::ostringstream() << f).str(); }

}  // namespace

#define CHECK_PRINTS_AS_WRITTEN(...) CHECK(printed(__VA_ARGS__) == #__VA_ARGS__)

TEST_CASE("a formula prints as it was written", "[formula]") {
    CHECK_PRINTS_AS_WRITTEN(-(pred - (truth - 1)) * -2 / (pred * truth) - 0.25 - -(-pred));
    CHECK_PRINTS_AS_WRITTEN(
        where(pred > 0 && !(truth >= 1 || pred < 2), pred <= 3, (pred == 4) * (truth != 5)));
    CHECK_PRINTS_AS_WRITTEN(abs(square(relu(sqrt(exp(expm1(log(log1p(tanh(sigmoid(softplus(pred))))))))))));
    CHECK_PRINTS_AS_WRITTEN(
        clip(maximum(pred, 1), minimum(2, truth), weighted(xlogy(3, pred), pow(pred, 4))));
    CHECK_PRINTS_AS_WRITTEN(sum(log_sigmoid(pred)) + mean(stop_gradient(pred)) + max(pred) +
                            min(pred) / width(pred));
    CHECK_PRINTS_AS_WRITTEN(at(softmax(as_logits(pred)), label) *
                            logsumexp(log_softmax(as_probs(one_hot(label)))));
    CHECK_PRINTS_AS_WRITTEN(group_sum(column<2>(pred)) / group_mean(sum(column_index * pred)) -
                            group_max(label) * group_logsumexp(label));
    CHECK_PRINTS_AS_WRITTEN(batch_sum(pred) + batch_mean(group_sum(pred)) * batch_max(pred) -
                            batch_logsumexp(pred));
    CHECK_PRINTS_AS_WRITTEN(let(2 * pred, [](auto t0) { return mean(t0) + 3; }));
    CHECK_PRINTS_AS_WRITTEN(primitive<printing::twice>{}(pred));
}

TEST_CASE("a loss of the catalogue prints its definition", "[formula]") {
    CHECK(printed(sparse_categorical_crossentropy(label, logits)) == "-at(log_softmax(logits), label)");
    CHECK(printed(mean_squared_error(truth, pred)) == "mean(square(pred - truth))");
}
