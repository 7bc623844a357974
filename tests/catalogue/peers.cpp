// The lines of formula that docs/peers.md gives for other libraries' losses, against those libraries' values.

#include <cmath>
#include <iterator>

#include "harness/enrol.hpp"
#include "harness/named_call.hpp"
#include "program/interpreted.hpp"

namespace peers_test {
namespace {

using namespace xloss;
using harness::json;

constexpr input<"side", kind::row> side;
constexpr input<"other"> other;

const std::vector<harness::interpreted> of_rows{
    {FORMULA((1 - pow(at(probs, label), 0.7)) / 0.7)},
    {FORMULA(categorical_focal_crossentropy(one_hot(label), logits, focal_alpha = 0.25))},
    {FORMULA(cosine_distance(truth, pred) - 1)},
    {FORMULA(softplus(logsumexp(where(truth > 0, 80 * (1.4 - pred) * (0.6 - pred), -INFINITY)) +
                      logsumexp(where(truth < 0, 80 * relu(pred + 0.4) * (pred - 0.4), -INFINITY))))},
    {FORMULA(where(side > 0, cosine_distance(truth, pred), relu(1 - cosine_distance(truth, pred) - 0.2)))},
    {FORMULA(mean(where(truth > 0, pred, relu(1 - pred))))},
    {FORMULA(sum(xlogy(truth, truth) - weighted(truth, pred)))},
    {FORMULA(-at(pred, label))},
    {FORMULA(binary_crossentropy(truth, logits))},
    {FORMULA(poisson(truth, exp(pred)))},
    {FORMULA(relu(cosine_distance(truth, pred) - cosine_distance(truth, other) + 1))},
    {FORMULA(sum(xlogy(truth, truth) - weighted(truth, pred) + exp(pred) - truth))},
    {FORMULA(sum(exp(truth) * (truth - pred)))},
    {FORMULA(1 - cosine_distance(truth, pred))},
    {FORMULA(mean_squared_error(truth, pred) / 2)},
    {FORMULA(mean(relu(-truth * pred)))},
    {FORMULA(max(pred + !one_hot(label)) - at(pred, label))},
    {FORMULA(max(pred) - at(pred, label))},
    {FORMULA(huber(0, relu(1 - truth * pred), 2) / 2)},
    {FORMULA(categorical_crossentropy(truth, logits) + 2 * sum(truth * (1 - softmax(logits))))},
    {FORMULA(-sum(weighted(truth, log_softmax(logits))))},
    {FORMULA(logsumexp(pred) - sum(truth * pred))},
    {FORMULA(sum(where(truth > 0, softplus(logsumexp(where(truth < 0, pred, -INFINITY)) - pred), 0)))},
};

constexpr reduction::SUM_OVER_GLOBAL_BATCH averaged;

const std::vector<harness::named_call> of_groups{
    {averaged, FORMULA(group_dice(truth, softmax(logits), smooth = 2))},
    {averaged, FORMULA(group_dice(truth, sigmoid(logits), smooth = 2))},
    {averaged,
     FORMULA(let(1 / (square(batch_sum(truth)) + 1e-7), softmax(logits),
                 [](auto w, auto p) {
                     return 1 - sum(w * (2 * group_sum(truth * p) + 2) / (group_sum(truth + p) + 2)) / sum(w);
                 }))},
};

TEST_CASE("each line that stands for another library's loss has its value, and is in the docs",
          "[catalogue]") {
    std::ifstream file(XLOSS_TEST_DATA "/../../docs/peers.md");
    const std::string page = harness::without_spaces({std::istreambuf_iterator<char>(file), {}});
    const json cases = harness::cases_in("peers.json");
    CHECK(cases.size() == of_rows.size() + of_groups.size());
    for (const json& described : cases) {
        const std::string formula = described.at("formula");
        INFO(described.at("source") << ": " << formula);
        CHECK(page.find('`' + harness::without_spaces(formula) + '`') != std::string::npos);
        // Keras computes some of its losses in float, whatever their inputs.
        const bool is_keras = described.at("source").get<std::string>().starts_with("keras");
        const auto allowed = is_keras ? harness::of_largest<float> : harness::of_largest<double>;
        if (formula.find("group_") == std::string::npos) {
            harness::with_text(of_rows, formula).check<double>(described, allowed);
        } else {
            harness::with_text(of_groups, formula).check<double>(described, allowed);
        }
    }
}

}  // namespace
}  // namespace peers_test
