#include <algorithm>
#include <string>
#include <vector>

#include "harness/enrol.hpp"
#include "harness/named_call.hpp"

// The reference cases of losses with scalar, column and group inputs, and with reductions across rows.

using namespace xloss;
using harness::json, harness::named_call, harness::side::precisions;

namespace {

constexpr reduction::SUM_OVER_GLOBAL_BATCH averaged;
constexpr reduction::SUM_OVER_GLOBAL_WEIGHT by_weight;
constexpr reduction::NONE unreduced;

constexpr input<"scale", kind::scalar> scale;
constexpr input<"chosen", kind::row> chosen;

std::vector<named_call> broadcast_calls() {
    constexpr input<"target", kind::row> target;
    constexpr input<"tau", kind::column> tau;
    constexpr input<"rarity", kind::column> rarity;
    constexpr input<"spread", kind::column> spread;
    return {
        {averaged, FORMULA(pinball(target, pred, tau)), grad(pred)},
        {averaged, FORMULA(binary_crossentropy(truth, logits, pos_weight = rarity)), grad(logits)},
        {averaged, FORMULA(mean(exp(-spread) * square(pred - truth) + spread)), grad(pred), grad(spread)},
        {averaged, FORMULA(sparse_categorical_crossentropy(label, logits * exp(scale))), ignore_label,
         grad(logits), grad(scale)},
        {averaged,
         FORMULA(0.5 * (column<1>(pred) + square(target - column<0>(pred)) * exp(-column<1>(pred)))),
         grad(pred)},
        {averaged, FORMULA(sum(softmax(logits) * abs(column_index - label))), grad(logits)},
    };
}

/// They share one kernel.
std::vector<named_call> box_calls() {
    const auto box_loss = [](int index) {
        return harness::chosen(index, iou_loss(truth, pred), giou_loss(truth, pred), diou_loss(truth, pred),
                               ciou_loss(truth, pred));
    };
    std::vector<named_call> calls;
    for (const std::string name : {"iou", "giou", "diou", "ciou"}) {
        calls.emplace_back(averaged, (name + "_loss(truth, pred)").c_str(),
                           box_loss(static_cast<int>(calls.size())), grad(pred));
    }
    return calls;
}

std::vector<named_call> group_calls() {
    constexpr input<"reference", kind::row> reference;
    constexpr input<"old", kind::row> old;
    constexpr input<"gain", kind::row> gain;
    constexpr input<"score", kind::row> score;
    constexpr input<"advantage", kind::group> advantage;
    constexpr input<"reward", kind::group> reward;
    return {
        {averaged, FORMULA(dpo(chosen, log_prob(label, logits), reference, 0.375)), mask, grad(logits)},
        {averaged, FORMULA(ipo(chosen, log_prob(label, logits), reference, 1.5)), mask, grad(logits)},
        {unreduced, FORMULA(simpo(chosen, log_prob(label, logits), 1.5, 0.5)), mask, grad(logits)},
        {averaged, FORMULA(orpo(chosen, log_prob(label, logits), 0.375)), mask, grad(logits)},
        {unreduced, FORMULA(orpo(chosen, score, 0.375)), grad(score)},
        {averaged,
         FORMULA(ppo_clip(advantage, log_prob(label, logits), old, 0.2, 0.28) +
                 0.04 * kl_estimate(log_prob(label, logits), reference)),
         mask, grad(logits)},
        {averaged,
         FORMULA(group_mean(ppo_clip(advantage, log_prob(label, logits), old, 0.2, 0.28) +
                            0.04 * kl_estimate(log_prob(label, logits), reference))),
         mask, grad(logits)},
        {averaged,
         FORMULA(ppo_clip(advantage, group_mean(log_prob(label, logits)), group_mean(old), 0.05, 0.1)), mask,
         grad(logits)},
        {by_weight, FORMULA(square(group_sum(log_prob(label, logits)) - reward)), weight, offsets,
         grad(logits), grad(reward)},
        {averaged, FORMULA(group_sum(gain * (group_logsumexp(score) - score))), offsets, grad(score)},
        {averaged, FORMULA(group_dice(one_hot(label), softmax(logits))), grad(logits)},
    };
}

std::vector<named_call> element_calls() {
    constexpr input<"logp"> logp;
    constexpr input<"reference"> reference;
    constexpr input<"old"> old;
    constexpr input<"advantage"> advantage;
    return {
        {unreduced, FORMULA(sum(kl_estimate(logp, reference))), grad(logp)},
        {unreduced, FORMULA(sum(ppo_clip(advantage, logp, old, 0.2, 0.2))), grad(logp)},
        {unreduced, FORMULA(entropy(logits)), grad(logits)},
    };
}

std::vector<named_call> batch_calls() {
    constexpr input<"shift", kind::scalar> shift;
    constexpr input<"reward", kind::row> reward;
    return {
        {averaged, FORMULA(batch_dice(one_hot(label), softmax(logits), smooth = 1.5)), ignore_label,
         grad(logits)},
        {averaged, FORMULA(batch_dice(one_hot(label), softmax(logits), smooth = 0.0)), ignore_label,
         grad(logits)},
        {by_weight,
         FORMULA(sparse_categorical_crossentropy(label, logits) +
                 batch_dice(one_hot(label), softmax(logits))),
         class_weight, ignore_label, grad(logits)},
        {averaged, FORMULA(load_balance(truth, softmax(logits)) + 1e-2 * square(logsumexp(logits))),
         grad(logits)},
        {averaged, FORMULA(sqrt(batch_mean(mean_squared_error(truth, pred)))), mask, grad(pred)},
        {averaged, FORMULA(mean(relu(2.5 - sqrt(batch_mean(square(pred - batch_mean(pred))) + 1e-4)))),
         grad(pred)},
        {averaged,
         FORMULA(-log_prob(label, logits) * (reward - batch_mean(reward)) /
                 (sqrt(batch_mean(square(reward - batch_mean(reward)))) + 1e-4)),
         grad(logits), grad(reward)},
        {averaged, FORMULA(symmetric_info_nce(label, logits * scale)), grad(logits), grad(scale)},
        {averaged, FORMULA(siglip(label, logits * scale + shift)), grad(logits), grad(scale), grad(shift)},
    };
}

std::vector<named_call> parameter_calls() {
    constexpr input<"each", kind::column> each;
    constexpr input<"own", kind::row> own;
    constexpr input<"shared", kind::group> shared;
    constexpr input<"score", kind::row> score;
    return {
        {averaged,
         FORMULA(tversky(truth, probs, each, own, smooth = scale) + dice(truth, probs, smooth = shared) +
                 l2_penalty(probs, each) + entropy(probs) +
                 sparse_categorical_crossentropy(label, probs, label_smoothing = each)),
         example_axes, grad(probs), grad(each), grad(own), grad(shared), grad(scale)},
        {averaged,
         FORMULA(dpo(chosen, score, 0, shared) + group_mean(ppo_clip(own, score, -1, scale, shared))),
         grad(score), grad(own), grad(shared), grad(scale)},
    };
}

std::vector<named_call> channel_calls() {
    return {{averaged, FORMULA(sparse_categorical_crossentropy(label, logits, label_smoothing = 0.15)),
             ignore_label, class_axis, grad(logits)}};
}

const named_call& call_of(const json& described) {
    static const std::vector<named_call> all = [] {
        std::vector<named_call> joined;
        for (const auto& some : {broadcast_calls(), box_calls(), group_calls(), element_calls(),
                                 batch_calls(), parameter_calls(), channel_calls()})
            joined.insert(joined.end(), some.begin(), some.end());
        return joined;
    }();
    return harness::with_text(all, described.at("formula"));
}

template <class T>
void check_file(const std::string& file, std::size_t count,
                harness::tolerance allowed = harness::of_largest<T>) {
    const json cases = harness::cases_in(file);
    CHECK(cases.size() == count);
    for (const json& described : cases) {
        INFO(described.at("formula") << ' ' << described.value("why", ""));
        call_of(described).check<T>(described, allowed);
    }
}

void check_throws(json described, const char* message) {
    described["value"] = 0;
    CHECK_THROWS_WITH(call_of(described).check<float>(described, {}), Catch::Contains(message));
}

}  // namespace

TEMPLATE_LIST_TEST_CASE("the cases of scalars and columns pass", "[catalogue]", precisions) {
    check_file<TestType>("broadcasts.json", 14);
}

TEMPLATE_LIST_TEST_CASE("the cases of groups pass", "[catalogue]", precisions) {
    check_file<TestType>("groups.json", 22);
}

TEMPLATE_LIST_TEST_CASE("the cases of batch reductions pass", "[catalogue]", precisions) {
    check_file<TestType>("batch.json", 16);
}

TEMPLATE_LIST_TEST_CASE("the cases of channels-first scores pass", "[catalogue]", precisions) {
    check_file<TestType>("class_axis.json", 2);
}

TEMPLATE_LIST_TEST_CASE("the box losses agree with torchvision", "[catalogue]", precisions) {
    check_file<TestType>("boxes.json", 16);
}

TEMPLATE_LIST_TEST_CASE("a parameter may be an input of any kind", "[catalogue]", precisions) {
    check_file<TestType>("parameters.json", 4);
}

TEMPLATE_LIST_TEST_CASE("the losses keep their relative accuracy at extremes", "[catalogue]", precisions) {
    check_file<TestType>("extremes.json", 20, {harness::of_largest<TestType>.relative, true});
}

TEST_CASE("a box has exactly four numbers", "[catalogue]") {
    for (const std::size_t width : {3U, 5U}) {
        const json boxes = std::vector(2, std::vector(width, 1.0));
        check_throws({{"formula", "iou_loss(truth, pred)"}, {"inputs", {{"truth", boxes}, {"pred", boxes}}}},
                     "column 3");
    }
}

TEST_CASE("chosen is refused if it holds signs", "[catalogue]") {
    check_throws(json::parse(R"json({"formula": "dpo(chosen, log_prob(label, logits), reference, 0.375)",
        "inputs": {"chosen": [[1, -1]], "label": [[0, 1]], "logits": [[[0, 1], [2, 3]]],
                   "reference": [[-1, -2]], "mask": [[1, 1]]}})json"),
                 "chosen holds -1");
}
