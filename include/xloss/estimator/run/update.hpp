#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include <xloss/estimator/optimizers.hpp>
#include <xloss/estimator/run/blocks.hpp>

namespace xloss::detail::XLOSS_ISA {

/// An optimizer with its state, at work on some of a model's variables.
template <optimizer Optimizer>
class updater {
public:
    /// Its tensors' names start with `prefix`.
    updater(const Optimizer& rule, const variable_list& all, const std::vector<std::size_t>& chosen,
            std::string prefix)
        : rule_(rule), all_(all), prefix_(std::move(prefix)), slot_names_(rule.slots()), slots_(all.size()) {
        if (!(rule.clip_norm > 0)) fail("clip_norm is ", rule.clip_norm, ", but it must be positive");
        if (!(rule.weight_decay >= 0 && std::isfinite(rule.weight_decay))) {
            fail("weight_decay is ", rule.weight_decay, ", but it must be finite and not negative");
        }
        for (const std::size_t v : chosen) {
            if (all[v].role.treatment != variable_role::trained) continue;
            slots_[v].resize(slot_names_.size(), std::vector<std::byte>(all[v].bytes().size()));
        }
    }

    /// What a checkpoint keeps of it. A slot is laid out as its variable is.
    std::vector<tensor_ref> state() {
        std::vector<tensor_ref> tensors{number_tensor(prefix_ + "updates", updates_)};
        for (std::size_t v = 0; v < slots_.size(); ++v) {
            for (std::size_t s = 0; s < slots_[v].size(); ++s) {
                tensors.push_back({prefix_ + slot_names_[s] + '/' + all_[v].name, all_[v].type, all_[v].where,
                                   slots_[v][s].data()});
            }
        }
        return tensors;
    }

    /// Begins an update with a gradient of this norm, summed over this many examples.
    void begin(double rate, double norm, std::size_t examples) {
        ++updates_;
        rate_ = rate;
        clip_factor_ = norm > rule_.clip_norm ? rule_.clip_norm / norm : 1;
        examples_ = static_cast<double>(examples);
    }

    /// Updates one block. Threads may take different ones.
    void apply(const block& b, std::byte* gradient) {
        with_lanes(b, [&]<class V>(V) {
            if (all_[b.variable].role.treatment == variable_role::averaged) return average<V>(b, gradient);
            mp::mp_with_index<most_slots + 1>(slot_names_.size(),
                                              [&](auto slots) { descend<V, slots>(b, gradient); });
        });
    }

private:
    static constexpr std::size_t most_slots = 2;

    template <class V>
    void average(const block& b, std::byte* sums) const {
        const double momentum = all_[b.variable].role.momentum;
        const V kept = lanes_of<V>(momentum), taken = lanes_of<V>((1 - momentum) / examples_);
        for_each_lanes<V>(std::array{all_[b.variable].data + b.offset, sums}, b.size, [&](const auto& at) {
            fma(kept, V::load(at[0]), taken * V::load(at[1])).store(at[0]);
        });
    }

    template <class V, std::size_t Slots>
    void descend(const block& b, std::byte* gradient) {
        std::array<std::byte*, 2 + Slots> arrays{all_[b.variable].data + b.offset, gradient};
        for (std::size_t s = 0; s != Slots; ++s) arrays[2 + s] = slots_[b.variable][s].data() + b.offset;
        const auto direction = rule_.template direction<V>(static_cast<std::uint64_t>(updates_));
        const V clip = lanes_of<V>(clip_factor_), step = lanes_of<V>(-rate_);
        const V kept = lanes_of<V>(1 - rate_ * rule_.weight_decay);
        const V tiny(std::numeric_limits<typename V::value_type>::min());

        for_each_lanes<V>(arrays, b.size, [=](const auto& at) XLOSS_INLINE_LAMBDA {
            V slot[most_slots]{};
            for (std::size_t s = 0; s != Slots; ++s) slot[s] = V::load(at[2 + s]);
            fma(step, direction(clip * V::load(at[1]), slot), kept * V::load(at[0])).store(at[0]);
            // Without a gradient a slot would decay to a subnormal and stay there, which is slow on some
            // CPUs.
            for (std::size_t s = 0; s != Slots; ++s) drop(abs(slot[s]) < tiny, slot[s]).store(at[2 + s]);
        });
    }

    const Optimizer& rule_;
    const variable_list& all_;
    std::string prefix_;
    std::vector<std::string> slot_names_;
    std::vector<std::vector<std::vector<std::byte>>> slots_;  // by variable, then by slot
    std::int64_t updates_ = 0;
    double rate_ = 0, clip_factor_ = 1, examples_ = 1;
};

}  // namespace xloss::detail::XLOSS_ISA
