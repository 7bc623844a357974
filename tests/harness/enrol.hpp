#pragma once

#include <cstddef>
#include <utility>
#include <vector>

#include "subject.hpp"
#include "textbook.hpp"

// How a formula becomes a subject:
//
//     const bool enrolled = enrol(
//         entry(FORMULA(mean_absolute_error(truth, pred)), {{truth, reals}, {pred, reals}}, relative,
//               [](exact t, exact p) { return mean(abs(p - t)); }), ...);

/// A formula's text, and the formula.
#define FORMULA(...) #__VA_ARGS__, (__VA_ARGS__)

namespace harness {

template <class Named>
using is_label = boost::mp11::mp_bool<Named::holds == xloss::kind::label>;
template <class F>
using reals_of = boost::mp11::mp_remove_if<xloss::detail::inputs_of<F>, is_label>;
template <class F>
using labels_of = boost::mp11::mp_copy_if<xloss::detail::inputs_of<F>, is_label>;

template <bool Full, class F, class... Wanted>
kernel compile(const F& f, boost::mp11::mp_list<Wanted...> /*wanted*/) {
    const auto run = [f]<class T>(const call<T>& c) {
        using typed = caller<T, reals_of<F>, labels_of<F>, boost::mp11::mp_list<Wanted...>>;
        if constexpr (Full) {
            return typed::full(f, c);
        } else {
            return typed::bare(f, c);
        }
    };
    return {{Wanted::text...}, {run, run}};
}

/// A formula, and all of its subject but the full kernel.
template <class F>
struct entry {
    template <std::size_t Inputs, class Reference>
    entry(const char* text, const F& f, const role (&inputs)[Inputs], const bound& accuracy,
          Reference reference)
        : formula(f),
          test{text,
               {inputs, inputs + Inputs},
               &accuracy,
               spread(reference, std::make_index_sequence<Inputs>{})} {}

    /// Also compiles it with the gradients of these inputs alone, which must change no bit.
    template <class... Named>
    entry also_for(xloss::node<Named>... /*inputs*/) && {
        test.fewer.push_back(compile<false>(formula, boost::mp11::mp_list<Named...>{}));
        return std::move(*this);
    }

    entry from_width(std::size_t narrowest) && {
        test.narrowest = narrowest;
        return std::move(*this);
    }

    /// For a formula that has no use for some elements, and so hides a NaN in them.
    entry selective() && {
        test.reads_all = false;
        return std::move(*this);
    }

    F formula;
    subject test;

private:
    template <std::size_t... I>
    static auto spread(auto reference, std::index_sequence<I...> /*indices*/) {
        return [reference](const std::vector<exact>& inputs) -> exact { return reference(inputs[I]...); };
    }
};

template <class F>
void add_subject(const subject& test, [[maybe_unused]] const F& f) {
    subjects().push_back(test);
#if !defined(__clang_analyzer__)  // clang-tidy learns nothing from a hundred more kernels, and takes minutes
    subjects().back().full = compile<true>(f, reals_of<F>{});
#endif
}

/// Compiles a kernel for each entry. Entries that differ in their numbers alone share one.
template <class... F>
bool enrol(const entry<F>&... entries) {
    (add_subject(entries.test, entries.formula), ...);
    return true;
}

/// The formula at `index`, chosen at run time.
auto chosen(int index, const auto& first, const auto&... rest) {
    if constexpr (sizeof...(rest) == 0) {
        return first;
    } else {
        return where(xloss::detail::lift(index) == 0, first, chosen(index - 1, rest...));
    }
}

/// Compiles one kernel for entries that read the same inputs, which is much quicker to build. Each is a
/// branch of `where`, so the others run beside it on numbers outside their domains and must leave no trace.
template <class... F>
bool enrol_packed(const entry<F>&... entries) {
    int index = 0;
    (add_subject(entries.test, chosen(index++, entries.formula...)), ...);
    return true;
}

}  // namespace harness
