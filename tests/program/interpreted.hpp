#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "harness/json_cases.hpp"
#include "interpret.hpp"

namespace harness {

/// A formula of one row with some of its derivatives, which the interpreter runs.
class interpreted {
public:
    template <class F, class... Keys>
    interpreted(const char* formula_text, const F& f, xloss::detail::keyword<Keys>... /*derivatives*/)
        : text(formula_text), numbers_(f.numbers.begin(), f.numbers.end()) {
#if !defined(__clang_analyzer__)  // clang-tidy learns nothing from more programs
        using wanted = boost::mp11::mp_list<
            boost::mp11::mp_if<xloss::detail::is_hessian<Keys>, Keys, typename Keys::of>...>;
        using general = xloss::detail::compiled<F, wanted>;
        static_assert(!general::value.lacks_second_derivative);
        program_ = &general::value;
        inputs_ = general::inputs;
#endif
    }

    /// By name: each input's rows, end to end. Of the results, "value", and "grad x" and "hessian x" for an
    /// input x.
    template <class T>
    using arrays = std::map<std::string, std::vector<T>>;

    /// Row i has the seed `seeds[i]`, which does not weigh its value.
    template <class T>
    arrays<T> operator()(const arrays<T>& given, const std::vector<T>& seeds) const {
        arrays<T> results;
        for (std::size_t row = 0; row < seeds.size(); ++row) {
            std::vector<std::span<const T>> rows;
            std::size_t width = 1;
            for (const xloss::detail::input_role& input : inputs_) {
                const std::vector<T>& all = given.at(input.name);
                const std::size_t length = all.size() / seeds.size();
                rows.emplace_back(all.data() + row * length, length);
                width = std::max(width, length);
            }
            interpreter<T> result(program_->code, numbers_.data(), rows, width, seeds[row]);
            results["value"].push_back(result(program_->value, 0));
            for (std::size_t i = 0; i < inputs_.size(); ++i) {
                const std::string name =
                    (inputs_[i].hessian_of != xloss::detail::none ? "hessian " : "grad ") +
                    std::string(inputs_[i].name);
                for (std::size_t column = 0;
                     column < rows[i].size() && program_->gradients[i] != xloss::detail::none; ++column)
                    results[name].push_back(result(program_->gradients[i], column));
            }
        }
        return results;
    }

    /// Checks a reference case.
    template <class T>
    void check(const json& described, tolerance allowed) const {
        arrays<T> given;
        for (const auto& input : described.at("inputs").items()) given[input.key()] = flat<T>(input.value());
        const std::size_t rows = described.at("inputs").front().size();
        const std::string reduction = described.at("reduction");
        const T each = reduction == "SUM_OVER_GLOBAL_BATCH" ? 1 / static_cast<T>(rows) : 1;
        const std::vector<T> seeds = given.contains("weight") ? given["weight"] : std::vector<T>(rows, each);
        arrays<T> found = (*this)(given, seeds);
        if (reduction != "NONE")
            found["value"] = {std::inner_product(seeds.begin(), seeds.end(), found["value"].begin(), T{0})};
        check_close(found["value"], described.at("value"), allowed);
        for (const std::string order : {"grad", "hessian"}) {
            const json expected = described.value(order, json::object());
            for (const auto& by : expected.items()) {
                INFO(order << ' ' << by.key());
                check_close(found.at(order + ' ' + by.key()), by.value(), allowed);
            }
        }
    }

    std::string text;

private:
    std::vector<double> numbers_;
    const xloss::detail::program* program_ = nullptr;
    std::span<const xloss::detail::input_role> inputs_;
};

}  // namespace harness
