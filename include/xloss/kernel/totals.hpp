#pragma once

#include <cstddef>

#include <xloss/program/evaluate.hpp>

namespace xloss::detail {

/// Reduction `Id`, as a function of two totals.
template <class P, int Id>
struct combine {
    template <class V>
    XLOSS_PORTABLE V operator()(const V& a, const V& b) const {
        return execute<step_of<P, Id>.code>(a, b);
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

    /// The same, from values of several registers.
    template <class Registers>
    XLOSS_PORTABLE void take_folded([[maybe_unused]] const Registers& r) {
        (include<Ids>(folded<Ids>(r)), ...);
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
    static constexpr op code = step_of<P, Id>.code;
    template <int Id>
    static constexpr int source = step_of<P, Id>.operands[0];

    template <int Id>
    static XLOSS_PORTABLE V identity() {
        return V(identity_of<code<Id>, typename V::value_type>);
    }

    template <int Id, class Registers>
    static XLOSS_PORTABLE V folded(const Registers& r) {
        constexpr instruction term = step_of<P, source<Id>>;
        const auto& terms = get<source<Id>>(r);
        if constexpr (code<Id> == op::sum && term.code == op::multiply && sizeof terms == 4 * sizeof(V)) {
            const auto &a = get<term.operands[0]>(r), &b = get<term.operands[1]>(r);
            return fma(a.part(3), b.part(3),
                       fma(a.part(2), b.part(2), fma(a.part(1), b.part(1), terms.part(0))));
        } else {
            return fold_parts(terms, combine<P, Id>{});
        }
    }

    template <int Id>
    XLOSS_PORTABLE void include(const V& more) {
        get<Id>(*this) = execute<code<Id>>(get<Id>(*this), more);
    }
};

/// The totals of earlier runs of a long row. They are added as a binary counter carries, so that the rounding
/// error grows with the logarithm of the row's length.
template <class Totals>
class pairwise {
public:
    /// Takes over a finished run, and clears it for the next.
    XLOSS_PORTABLE void take(Totals& run) {
        for (std::size_t carry = runs_++; carry % 2 != 0; carry /= 2) run.merge(pending_[--depth_]);
        pending_[depth_].clear();
        pending_[depth_++].merge(run);
        run.clear();
    }

    XLOSS_PORTABLE void add_to(Totals& last_run) {
        while (depth_ != 0) last_run.merge(pending_[--depth_]);
    }

private:
    std::size_t runs_ = 0, depth_ = 0;
    Totals pending_[40];
};

}  // namespace xloss::detail
