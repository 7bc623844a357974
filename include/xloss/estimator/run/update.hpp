#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <xloss/estimator/optimizers.hpp>
#include <xloss/estimator/run/gradient_sum.hpp>

namespace xloss::detail::XLOSS_ISA {

/// An optimizer with its state, which turns a summed gradient into an update of some of a model's variables.
class updater {
public:
    /// It refers to `rule`. The names of its state's tensors start with `prefix`.
    template <optimizer Optimizer>
    updater(const Optimizer& rule, const variable_list& all, std::span<const std::size_t> chosen,
            const std::string& prefix)
        : updater(update_options(rule), all, chosen, prefix) {
        descend_ = [&rule](const updater& self, const block& b, std::byte* gradient) {
            with_lanes(b, [&]<class V>(V) {
                if constexpr (requires { rule.keeps_slots(); }) {
                    if (!rule.keeps_slots()) return self.descend<V, 0>(rule, b, gradient);
                }
                self.descend<V, Optimizer::slots.size()>(rule, b, gradient);
            });
        };
    }

    /// What a checkpoint keeps: the number of updates, and then the slots, each laid out as its variable is.
    const std::vector<named_tensor>& state() const { return state_; }

    /// The norm of the last gradient, before clipping.
    double norm() const { return norm_; }

    /// Finishes the sum of a gradient over `examples`, and applies it. If it is not finite, this changes no
    /// variable and returns an error message. It is a collective, with one result on all ranks.
    std::string operator()(const replica_group& replicas, gradient_sum& gradient, double rate,
                           std::size_t examples) {
        if (std::string error = measure(gradient); !error.empty()) return error;
        ++state_[0].scalar<std::int64_t>();
        rate_ = rate;
        replicas.parallel_for(gradient.blocks().size(), [&](std::size_t i) {
            const block& b = gradient.blocks()[i];
            is_trained(b) ? descend_(*this, b, gradient.total(b)) : average(b, gradient.total(b), examples);
        });
        return {};
    }

private:
    updater(const update_options& options, const variable_list& all, std::span<const std::size_t> chosen,
            const std::string& prefix)
        : all_(all),
          clip_norm_(options.clip_norm),
          weight_decay_(all.size(), options.weight_decay),
          first_slot_(all.size()) {
        for (const std::size_t v : all.trainable_under(options.no_decay, "no_decay names"))
            weight_decay_[v] = 0;
        state_.push_back(scalar_tensor(prefix + "updates", std::int64_t{0}));
        for (const std::size_t v : chosen) {
            if (!all[v].is_trained()) continue;
            first_slot_[v] = state_.size();
            for (const std::string& slot : options.slots) {
                named_tensor& added = state_.emplace_back(allocate_tensor(all[v].header()));
                added.name = prefix + slot + '/' + all[v].name;
                added.where = all[v].where;
            }
        }
    }

    /// A block that is not trained belongs to a moving average.
    bool is_trained(const block& b) const { return all_[b.variable].is_trained(); }

    std::string gradient_of(const block& b) const {
        return "the gradient of \"" + all_[b.variable].name + '"';
    }

    /// Finishes the sum, and finds its norm and the factor that clips it. Returns any error message.
    std::string measure(gradient_sum& gradient) {
        const std::vector<block>& blocks = gradient.blocks();
        squares_.resize(blocks.size());
        gradient.finish(
            [&](std::size_t i) { squares_[i] = sum_of_squares(blocks[i], gradient.total(blocks[i])); });
        double squares = 0, with_averages = 0;
        for (std::size_t i = 0; i < blocks.size(); ++i) {
            if (is_trained(blocks[i])) squares += squares_[i];
            with_averages += squares_[i];
        }
        norm_ = std::sqrt(squares);
        clip_factor_ = norm_ > clip_norm_ ? clip_norm_ / norm_ : 1;
        if (std::isfinite(with_averages)) return {};
        if (const block* b = gradient.first_non_finite()) return gradient_of(*b) + " is not finite";
        return std::isfinite(squares) ? std::string() : clip_in_place(gradient);
    }

    /// Measures and clips a finite gradient whose squares overflow. Like BLAS's nrm2, it divides by the
    /// largest magnitude before it squares.
    std::string clip_in_place(const gradient_sum& gradient) {
        const auto for_each_trained = [&](auto visit) {
            for (const block& b : gradient.blocks()) {
                if (is_trained(b)) for_each_element(b, gradient.total(b), visit);
            }
        };
        double largest = 0, squares = 0;
        for_each_trained([&](double x) { largest = std::max(largest, std::abs(x)); });
        for_each_trained([&](double x) { squares += (x / largest) * (x / largest); });
        if (const double clipped = clip_norm_ / std::sqrt(squares); clipped < largest)
            for_each_trained([&]<class T>(T& x) { x = static_cast<T>(x / largest * clipped); });
        norm_ = largest * std::sqrt(squares);
        clip_factor_ = 1;
        for (const block& b : gradient.blocks()) {
            if (is_trained(b) && !std::isfinite(sum_of_squares(b, gradient.total(b))))
                return gradient_of(b) + " is too large to square, which a clip_norm would prevent";
        }
        return {};
    }

    void average(const block& b, std::byte* sums, std::size_t examples) const {
        const double momentum = all_[b.variable].role.momentum;
        with_lanes(b, [&]<class V>(V) {
            const V decay = lanes_of<V>(momentum),
                    gain = lanes_of<V>((1 - momentum) / static_cast<double>(examples));
            for_each_lanes<V>(
                std::array{all_[b.variable].data + b.offset, sums}, b.size,
                [&](const auto& at) { fma(decay, V::load(at[0]), gain * V::load(at[1])).store(at[0]); });
        });
    }

    /// Clips the gradient, updates the slots, and decays and moves the weights, in one pass.
    template <class V, std::size_t Slots, optimizer Optimizer>
    void descend(const Optimizer& rule, const block& b, std::byte* gradient) const {
        std::array<std::byte*, 2 + Slots> arrays{all_[b.variable].data + b.offset, gradient};
        for (std::size_t s = 0; s != Slots; ++s)
            arrays[2 + s] = state_[first_slot_[b.variable] + s].data + b.offset;
        const auto direction =
            rule.template direction<V>(static_cast<std::uint64_t>(state_[0].scalar<std::int64_t>()));
        const V clip = lanes_of<V>(clip_factor_), step = lanes_of<V>(-rate_);
        const V decay = lanes_of<V>(1 - rate_ * weight_decay_[b.variable]);
        const V tiny(std::numeric_limits<typename V::value_type>::min());

        for_each_lanes<V>(arrays, b.size, [=](const auto& at) XLOSS_INLINE_LAMBDA {
            V slot[std::max<std::size_t>(Optimizer::slots.size(), 1)]{};
            for (std::size_t s = 0; s != Slots; ++s) slot[s] = V::load(at[2 + s]);
            fma(step, direction(clip * V::load(at[1]), slot), decay * V::load(at[0])).store(at[0]);
            // Without a gradient, a slot would decay to a subnormal and stay there, which is slow.
            for (std::size_t s = 0; s != Slots; ++s) drop(abs(slot[s]) < tiny, slot[s]).store(at[2 + s]);
        });
    }

    const variable_list& all_;
    double clip_norm_;
    std::vector<double> weight_decay_;  // by variable
    std::function<void(const updater&, const block&, std::byte*)> descend_;
    std::vector<named_tensor> state_;
    std::vector<std::size_t> first_slot_;  // in `state_`, by variable
    std::vector<double> squares_;          // the sum of squares of each block of the gradient
    double norm_ = 0, clip_factor_ = 1, rate_ = 0;
};

}  // namespace xloss::detail::XLOSS_ISA
