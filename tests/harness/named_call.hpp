#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "json_cases.hpp"

// Runs a reference case as the call that a user would write for it. A subject's sweeps take each row on its
// own, so this is for the formulas that span rows.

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
            const xloss::view<T> buffer = output(text, shape_of(described_.at("inputs").at(text)));
            if constexpr (key.holds == xloss::kind::scalar) {
                return name = results[text][0];
            } else {
                return name = xloss::view<T>(buffer);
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

    std::map<std::string, std::vector<T>> results;  ///< "value", and each gradient by its input's name

private:
    const json& entry(const std::string& text) {
        bound_.insert(text);
        return described_.at("inputs").at(text);
    }

    template <class Element>
    xloss::view<const Element> input(std::map<std::string, std::vector<Element>>& store,
                                     const std::string& text) {
        return {(store[text] = flat<Element>(entry(text))).data(), shape_of(entry(text))};
    }

    xloss::view<T> output(const std::string& text, const xloss::shape& lengths) {
        return {(results[text] = std::vector<T>(lengths.count(), unwritten)).data(), lengths};
    }

    const json& described_;
    std::set<std::string> bound_;
    std::map<std::string, std::vector<T>> reals_;
    std::map<std::string, std::vector<int>> integers_;
};

/// A loss and the names that its cases bind, in both precisions.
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
        calls_ = {call, call};
    }

    /// Checks a case on one replica, and that three give the same bits.
    template <class T>
    void check(const json& described, tolerance allowed) const {
        case_arguments<T> whole(described), split(described);
        mirrored one{1}, three{3};
        std::get<function<T>>(calls_)(one, whole);
        std::get<function<T>>(calls_)(three, split);
        CHECK(whole.are_all_bound());
        check_close(whole.results.at("value"), described.at("value"), allowed);
        for (const auto& gradient : described.at("grad").items()) {
            INFO("grad(" << gradient.key() << ")");
            check_close(whole.results.at(gradient.key()), gradient.value(), allowed);
        }
        for (const auto& result : whole.results)
            CHECK(same_bits(result.second, split.results.at(result.first)));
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
            loss(replicas, arguments.bind(keyword<Keys>{})..., arguments.bind(xloss::out));
        } else {
            const double value = loss(replicas, arguments.bind(keyword<Keys>{})...);
            arguments.results["value"] = {static_cast<T>(value)};
        }
#endif
    }

    std::tuple<function<float>, function<double>> calls_;
};

}  // namespace harness
