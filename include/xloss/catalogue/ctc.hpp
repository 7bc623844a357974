#pragma once

#include <concepts>
#include <type_traits>

#include <xloss/catalogue/distribution.hpp>

namespace xloss {

namespace detail::ops {

/// -log Σ Π exp x[frame, symbol], over the alignments of a group's frames with its transcript.
struct ctc_op : machine<op::ctc> {
    static constexpr const char* text = "ctc";
    static constexpr auto derivative(auto x, auto blank) {
        return partials(raw<op::ctc_slope>(raw<op::ctc>(x, blank)), 0);
    }
};

}  // namespace detail::ops

/// Connectionist temporal classification (Graves et al., 2006): the negative log-likelihood of a group's
/// `transcript`, given the scores of its live rows, which are the frames. A negative `blank` counts from the
/// last class. A transcript that has no alignment costs infinity, and has a gradient of 0.
template <class Transcript, expression Scores>
constexpr auto ctc(const Transcript& /*symbols*/, const Scores& scores, std::integral auto blank) {
    using namespace detail;
    if constexpr (!std::is_same_v<Transcript, std::remove_const_t<decltype(transcript)>>) {
        static_assert(never<Transcript>,
                      "the first argument of ctc is xl::transcript, which a call binds to the symbols: write "
                      "ctc(transcript, logits)");
        return rejected{};
    } else {
        return over_group<ops::ctc_op>(log_probability(scores_of<exclusive>(scores)), blank);
    }
}

constexpr auto ctc(const auto& symbols, const expression auto& scores) { return ctc(symbols, scores, 0); }

}  // namespace xloss
