#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <vector>

#include <xloss/xloss.hpp>

/// A random step: sequences with masks, ignored labels and weights, dealt unevenly to replicas and cut into
/// micro-batches. One seed gives the same scenario in every process.
class scenario {
public:
    scenario(unsigned seed, std::size_t replicas)
        : random_(seed), sequences_(below(24)), time_(1 + below(3)), classes_(2 + below(40)) {
        const std::size_t rows = sequences_ * time_;
        for (std::size_t i = 0; i < rows * classes_; ++i) scores_.push_back(real(20) - 10);
        for (std::size_t i = 0; i < rows; ++i)
            labels_.push_back(below(5) == 0 ? -1 : static_cast<int>(below(classes_)));
        for (std::size_t i = 0; i < rows; ++i) weights_.push_back(below(5) == 0 ? 0 : real(3) / 7.0);
        for (std::size_t i = 0; i < sequences_; ++i) mask_.push_back(below(4) != 0);
        for (std::size_t i = 0; i < classes_; ++i) class_weights_.push_back(real(2));

        // Replica r holds the micro-batches between cuts first_cut_[r] and first_cut_[r + 1]: maybe none.
        for (std::size_t r = 0; r < replicas; ++r)
            first_cut_.push_back(first_cut_.back() + (r == 0 ? 1 : 0) + below(4));
        while (cuts_.size() < first_cut_.back()) cuts_.push_back(below(sequences_ + 1));
        cuts_.push_back(sequences_);
        std::sort(cuts_.begin(), cuts_.end());

        solve<xloss::reduction::SUM>();
        solve<xloss::reduction::SUM_OVER_GLOBAL_BATCH>();
        solve<xloss::reduction::SUM_OVER_GLOBAL_WEIGHT>();
    }

    /// Whether a replica finds the one-device loss, and its rows' part of the one-device gradient, bit for
    /// bit: in one call, and accumulated over its micro-batches. Every replica must ask.
    template <class Reduction, class Replica>
    bool holds_on(Replica& replica) const {
        const auto loss = xloss::make_loss<Reduction, typename Replica::strategy_type>(formula);
        const std::size_t first = first_cut_[replica.index()], last = first_cut_[replica.index() + 1];
        std::vector<float> direct(scores_.size()), accumulated(scores_.size());

        const double value = replica.reduce(call(loss, cuts_[first], cuts_[last], direct, replica));
        const auto step = loss.count(replica, [&](auto add) {
            for (std::size_t i = first; i < last; ++i) with_weights(cuts_[i], cuts_[i + 1], add);
        });
        xloss::share total;
        for (std::size_t i = first; i < last; ++i)
            total += call(loss, cuts_[i], cuts_[i + 1], accumulated, step);

        const answer& one = answers_[static_cast<std::size_t>(Reduction::divides_by)];
        const auto matches = [&](const std::vector<float>& gradient) {
            const auto factor = static_cast<float>(replica.gradient_factor());
            for (std::size_t i = cuts_[first] * time_ * classes_; i < cuts_[last] * time_ * classes_; ++i) {
                // A framework's average agrees to rounding.
                const float slack = factor == 1 ? 0 : 1e-6f * one.largest;
                if (!(std::abs(gradient[i] / factor - one.gradient[i]) <= slack)) return false;
            }
            return true;
        };
        return step.reduce(total) == one.value && value == one.value && matches(direct) &&
               matches(accumulated);
    }

    /// The same for every reduction that has a value.
    template <class Replica>
    bool holds_on(Replica& replica) const {
        using namespace xloss::reduction;
        const bool results[] = {holds_on<SUM>(replica), holds_on<SUM_OVER_GLOBAL_BATCH>(replica),
                                holds_on<SUM_OVER_GLOBAL_WEIGHT>(replica)};
        return results[0] && results[1] && results[2];
    }

private:
    static constexpr auto formula = xloss::sparse_categorical_crossentropy(xloss::label, xloss::logits);

    struct answer {
        double value = 0;
        std::vector<float> gradient;
        float largest = 0;
    };

    std::size_t below(std::size_t limit) { return random_() % limit; }
    float real(float limit) { return static_cast<float>(below(1000)) * limit / 1000; }

    template <class F>
    auto with_weights(std::size_t begin, std::size_t end, F f) const {
        const xloss::shape rows{end - begin, time_};
        return f(xloss::label = xloss::view{labels_.data() + begin * time_, rows}, xloss::ignore_label = -1,
                 xloss::weight = xloss::view{weights_.data() + begin * time_, rows},
                 xloss::mask = xloss::view{mask_.data() + begin, {end - begin}},
                 xloss::class_weight = class_weights_);
    }

    template <class Loss, class... Place>
    auto call(const Loss& loss, std::size_t begin, std::size_t end, std::vector<float>& gradient,
              Place&... where) const {
        const xloss::shape elements{end - begin, time_, classes_};
        const std::size_t offset = begin * time_ * classes_;
        return with_weights(begin, end, [&](auto&&... weights) {
            return loss(where..., xloss::logits = xloss::view{scores_.data() + offset, elements},
                        grad(xloss::logits) = xloss::view{gradient.data() + offset, elements}, weights...);
        });
    }

    template <class Reduction>
    void solve() {
        answer& one = answers_[static_cast<std::size_t>(Reduction::divides_by)];
        one.gradient.resize(scores_.size());
        one.value = call(xloss::make_loss<Reduction>(formula), 0, sequences_, one.gradient);
        for (const float g : one.gradient) one.largest = std::max(one.largest, std::abs(g));
    }

    std::mt19937 random_;
    std::size_t sequences_, time_, classes_;
    std::vector<float> scores_, class_weights_;
    std::vector<int> labels_;
    std::vector<double> weights_;
    std::vector<std::uint8_t> mask_;
    std::vector<std::size_t> cuts_{0}, first_cut_{0};
    answer answers_[3];
};
