#pragma once

#include <xloss/program/evaluate.hpp>

namespace xloss::detail {

/// The running totals, lane by lane, of the reductions in one pass.
template <class P, int Pass, class V, class Ids = members<P, group::reductions, Pass>>
struct totals;

template <class P, int Pass, class V, int... Ids>
struct totals<P, Pass, V, indices<Ids...>> : cells<V, indices<Ids...>> {
    using ids = indices<Ids...>;

    XLOSS_INLINE void clear() { ((get<Ids>(*this) = identity<Ids>()), ...); }

    /// Takes in the elements that a pass has in its registers.
    template <class Registers>
    XLOSS_INLINE void take([[maybe_unused]] const Registers& r) {
        (include<Ids>(get<source<Ids>>(r)), ...);
    }

    /// The same, for the lanes in `fresh` alone.
    template <class Registers>
    XLOSS_INLINE void take([[maybe_unused]] const Registers& r,
                           [[maybe_unused]] const typename V::mask& fresh) {
        (include<Ids>(code<Ids> == op::sum ? keep(fresh, get<source<Ids>>(r)) : get<source<Ids>>(r)), ...);
    }

    XLOSS_INLINE void merge([[maybe_unused]] const totals& other) { (include<Ids>(get<Ids>(other)), ...); }

    /// The totals of all of `wide`'s registers together.
    template <class Wide>
    XLOSS_INLINE void fold([[maybe_unused]] const totals<P, Pass, Wide>& wide) {
        ((get<Ids>(*this) = fold_parts(get<Ids>(wide), combine<Ids>{})), ...);
    }

    /// Reduction `Id`, as a function of two totals.
    template <int Id>
    struct combine {
        XLOSS_INLINE V operator()(const V& a, const V& b) const { return execute<code<Id>>(a, b); }
    };

private:
    template <int Id>
    static constexpr op code = step_of<P, Id>.code;
    template <int Id>
    static constexpr int source = step_of<P, Id>.operands[0];

    template <int Id>
    static XLOSS_INLINE V identity() {
        return V(identity_of<code<Id>, typename V::value_type>);
    }

    template <int Id>
    XLOSS_INLINE void include(const V& more) {
        get<Id>(*this) = execute<code<Id>>(get<Id>(*this), more);
    }
};

}  // namespace xloss::detail
