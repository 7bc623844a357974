#pragma once

#include <cstddef>
#include <type_traits>

#include <xloss/program/evaluate.hpp>

namespace xloss::detail {

/// A reduction, as a function of two totals.
template <op Code>
struct combine {
    template <class V>
    XLOSS_PORTABLE V operator()(const V& a, const V& b) const {
        return execute<Code>(a, b);
    }
};

/// The running totals, lane by lane, of the reductions in one pass.
template <class P, int Pass, class V, class Ids = members<P, group::reductions, Pass>>
struct totals;

template <class P, int Pass, class V, int... Ids>
struct totals<P, Pass, V, indices<Ids...>> : cells<V, indices<Ids...>> {
    using ids = indices<Ids...>;

    XLOSS_PORTABLE void clear() { ((get<Ids>(*this) = identity<Ids>()), ...); }

    /// Takes in the elements that a pass has in its registers.
    template <class Registers>
    XLOSS_PORTABLE void take([[maybe_unused]] const Registers& r) {
        (include<Ids>(get<source<Ids>>(r)), ...);
    }

    /// The same, from values of one, two or four registers. Four give the same bits as two and two.
    template <class Registers>
    XLOSS_PORTABLE void take_folded([[maybe_unused]] const Registers& r) {
        (include_pairs<Ids>(r), ...);
    }

    /// The same, for the lanes in `fresh` alone.
    template <class Registers>
    XLOSS_PORTABLE void take([[maybe_unused]] const Registers& r,
                             [[maybe_unused]] const typename V::mask& fresh) {
        (include<Ids>(code<Ids> == op::sum ? keep(fresh, get<source<Ids>>(r)) : get<source<Ids>>(r)), ...);
    }

    XLOSS_PORTABLE void merge([[maybe_unused]] const totals& other) { (include<Ids>(get<Ids>(other)), ...); }

private:
    template <int Id>
    static constexpr op code = instruction_of<P, Id>.code;
    template <int Id>
    static constexpr int source = instruction_of<P, Id>.operands[0];

    template <int Id>
    static XLOSS_PORTABLE V identity() {
        return V(identity_of<code<Id>, typename V::value_type>);
    }

    template <int Id, std::size_t First = 0, class Registers>
    XLOSS_PORTABLE void include_pairs(const Registers& r) {
        constexpr instruction term = instruction_of<P, source<Id>>;
        const auto& terms = get<source<Id>>(r);
        constexpr std::size_t parts = std::remove_reference_t<decltype(terms)>::parts;
        if constexpr (parts == 1) {
            include<Id>(terms);
        } else if constexpr (code<Id> == op::sum && term.code == op::multiply) {
            const auto &a = get<term.operands[0]>(r), &b = get<term.operands[1]>(r);
            include<Id>(fma(a.part(First + 1), b.part(First + 1), terms.part(First)));
        } else {
            include<Id>(execute<code<Id>>(terms.part(First), terms.part(First + 1)));
        }
        if constexpr (First + 2 < parts) include_pairs<Id, First + 2>(r);
    }

    template <int Id>
    XLOSS_PORTABLE void include(const V& more) {
        get<Id>(*this) = execute<code<Id>>(get<Id>(*this), more);
    }
};

}  // namespace xloss::detail
