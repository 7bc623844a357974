#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <xloss/xloss.hpp>

// A call of any loss with the formula's type erased, so that a sweep is compiled once and not once a loss.

namespace harness {

enum class reduce { none, sum, global_batch, global_weight, one_device };

using replica = xloss::strategy::mirrored::replica;

template <class T>
struct call {
    struct input {
        std::string_view name;
        xloss::view<const T> values;
        xloss::view<const int> labels;
        xloss::view<T> gradient;
    };

    reduce how;
    replica* on;  ///< null for one device
    std::vector<input> inputs;
    xloss::view<const T> weight, class_weight;
    xloss::view<const std::uint8_t> mask;
    xloss::view<T> out;
    int ignore_label;
    std::optional<int> global_batch;

    [[gnu::noinline]] const input& operator[](std::string_view name) const {
        for (const input& found : inputs) {
            if (found.name == name) return found;
        }
        xloss::detail::fail("the test gives no input called ", name);
    }
};

/// `F`'s inputs, sorted by how a call binds them.
template <class T, class Reals, class Labels, class Wanted>
struct caller;

template <class T, class... Reals, class... Labels, class... Wanted>
struct caller<T, boost::mp11::mp_list<Reals...>, boost::mp11::mp_list<Labels...>,
              boost::mp11::mp_list<Wanted...>> {
    /// On one device, with no weight or mask: `NONE`, or a fixed global batch.
    [[gnu::cold]] static double bare(const auto& f, const call<T>& c) {
        using namespace xloss;
        if (c.global_batch) {
            return with_inputs(make_loss<reduction::SUM_OVER_GLOBAL_BATCH>(f), c,
                               global_batch = *c.global_batch);
        }
        with_inputs(make_loss<reduction::NONE>(f), c, out = c.out);
        return 0;
    }

    /// Each reduction once, since a call takes a tenth of the time of a kernel to compile: `AUTO` on one
    /// device, and the others on a replica.
    [[gnu::cold]] static double full(const auto& f, const call<T>& c) {
        using namespace xloss;
        switch (c.how) {
            case reduce::sum: return shared<reduction::SUM>(f, c);
            case reduce::global_batch: return shared<reduction::SUM_OVER_GLOBAL_BATCH>(f, c);
            case reduce::global_weight: return shared<reduction::SUM_OVER_GLOBAL_WEIGHT>(f, c);
            case reduce::one_device: return weighted(make_loss(f), c);
            case reduce::none:
                weighted(make_loss<reduction::NONE, strategy::mirrored>(f), c, *c.on, out = c.out);
        }
        return 0;
    }

private:
    static auto with_inputs(const auto& loss, const call<T>& c, auto&&... first) {
        return loss(first..., xloss::node<Reals>{} = c[Reals::text].values...,
                    xloss::node<Labels>{} = c[Labels::text].labels...,
                    grad(xloss::node<Wanted>{}) = c[Wanted::text].gradient...);
    }

    static auto weighted(const auto& loss, const call<T>& c, auto&&... first) {
        if constexpr (sizeof...(Labels) == 1) {
            return with_inputs(loss, c, first..., xloss::weight = c.weight, xloss::mask = c.mask,
                               xloss::ignore_label = c.ignore_label, xloss::class_weight = c.class_weight);
        } else {
            return with_inputs(loss, c, first..., xloss::weight = c.weight, xloss::mask = c.mask);
        }
    }

    template <class Reduction>
    static double shared(const auto& f, const call<T>& c) {
        return c.on->reduce(weighted(xloss::make_loss<Reduction, xloss::strategy::mirrored>(f), c, *c.on));
    }
};

}  // namespace harness
