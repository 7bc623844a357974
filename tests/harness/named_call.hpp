#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "json_cases.hpp"

#if defined(XLOSS_DEVICE)
#include "cuda/on_device.hpp"
#else
#include "on_host.hpp"
#endif

// Runs a reference case as the call that a user would write for it. A subject's sweeps take each row on its
// own, so this is for the formulas that span rows. Compiled for a GPU, it runs them there.

namespace harness {

/// The arguments of one case, and its results.
template <class T>
class case_arguments {
public:
    explicit case_arguments(const json& described) : described_(described) {}

    /// `name = array`, from the case's entry of that name.
    template <class Key>
    auto bind(xloss::detail::keyword<Key> name) {
        using namespace xloss::detail;
        constexpr parameter_name key = key_name<Key>;
        if constexpr (key.is == xloss::detail::role::out) {
            return name = output("value", shape_of(described_.at("value")));
        } else if constexpr (key.is_gradient()) {
            const std::string text = Key::of::text;
            const auto buffer = output(text, shape_of(described_.at("inputs").at(text)));
            if constexpr (key.holds == xloss::kind::scalar && side::is_host) {
                return name = results_[text][0];
            } else {
                return name = side::view<T>(buffer);
            }
        } else if constexpr (key.holds == xloss::kind::scalar) {
            return name = static_cast<T>(entry(Key::text));
        } else if constexpr (one_of<Key, key::ignore_label, key::example_axes, key::class_axis>) {
            return name = static_cast<int>(entry(Key::text));
        } else if constexpr (key.is_label() || one_of<Key, key::mask, key::offsets, transcript_key>) {
            return name = input(integers_, Key::text);
        } else {
            return name = input(reals_, Key::text);
        }
    }

    bool are_all_bound() const { return bound_.size() == described_.at("inputs").size(); }

    void set_value(double value) { results_["value"] = {static_cast<T>(value)}; }

    /// "value", and each gradient by its input's name.
    std::map<std::string, std::vector<T>> results() const {
        std::map<std::string, std::vector<T>> all;
        for (const auto& [name, numbers] : results_) all[name].assign(numbers.begin(), numbers.end());
        return all;
    }

private:
    const json& entry(const std::string& text) {
        bound_.insert(text);
        return described_.at("inputs").at(text);
    }

    template <class Element>
    side::view<const Element> input(std::map<std::string, side::vector<Element>>& store,
                                    const std::string& text) {
        const std::vector<Element> numbers = flat<Element>(entry(text));
        store[text].assign(numbers.begin(), numbers.end());
        return {store[text].data(), shape_of(entry(text))};
    }

    side::view<T> output(const std::string& text, const xloss::shape& lengths) {
        return {(results_[text] = side::vector<T>(lengths.count(), unwritten)).data(), lengths};
    }

    const json& described_;
    std::set<std::string> bound_;
    std::map<std::string, side::vector<T>> reals_, results_;
    std::map<std::string, side::vector<int>> integers_;
};

/// A loss and the names that its cases bind, in each precision.
class named_call {
public:
    /// `further` are the names beside the formula's inputs.
    template <class Reduction, class F, class... Keys>
    named_call(Reduction /*reduction*/, const char* formula_text, const F& f,
               xloss::detail::keyword<Keys>... /*further*/)
        : text(formula_text) {
        const auto loss = xloss::make_loss<Reduction, mirrored>(f);
        using names = boost::mp11::mp_push_back<xloss::detail::inputs_of<F>, Keys...>;
        const auto call = [loss](mirrored& replicas, auto& arguments) {
            call_with(loss, replicas, arguments, names{});
        };
        std::apply([&](auto&... each) { ((each = call), ...); }, calls_);
    }

    /// Checks a case on one replica, and that three give the same bits.
    template <class T>
    void check(const json& described, tolerance allowed) const {
        case_arguments<T> whole(described), split(described);
        mirrored one{1}, three{3};
        std::get<function<T>>(calls_)(one, whole);
        CHECK(whole.are_all_bound());
        const auto results = whole.results();
        check_close(results.at("value"), described.at("value"), allowed);
        for (const auto& gradient : described.at("grad").items()) {
            INFO("grad(" << gradient.key() << ")");
            check_close(results.at(gradient.key()), gradient.value(), allowed);
        }
        if (!side::is_host && described.at("inputs").contains("offsets"))
            return;  // a host cannot shard those
        std::get<function<T>>(calls_)(three, split);
        for (const auto& result : results) CHECK(same_bits(result.second, split.results().at(result.first)));
    }

    std::string text;

private:
    using mirrored = xloss::strategy::mirrored;

    template <class T>
    using function = std::function<void(mirrored&, case_arguments<T>&)>;

    template <class Loss, class T, class... Keys>
    static void call_with([[maybe_unused]] const Loss& loss, [[maybe_unused]] mirrored& replicas,
                          [[maybe_unused]] case_arguments<T>& arguments,
                          boost::mp11::mp_list<Keys...> /*names*/) {
#if !defined(__clang_analyzer__)  // clang-tidy learns nothing from more kernels, and takes minutes
        using xloss::detail::keyword;
        if constexpr (std::is_same_v<typename Loss::reduction_type, xloss::reduction::NONE>) {
            side::call(loss, replicas, arguments.bind(keyword<Keys>{})..., arguments.bind(xloss::out));
        } else {
            arguments.set_value(side::call(loss, replicas, arguments.bind(keyword<Keys>{})...));
        }
#endif
    }

    boost::mp11::mp_transform<function, side::precisions> calls_;
};

}  // namespace harness
