#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <span>

#include <xloss/simd/simd.hpp>
#include <xloss/simd/unbounded.hpp>

// CTC's forward-backward algorithm (Graves et al., 2006), with a symbol of the transcript in each lane. A
// lane has two states: its symbol, and the blank that a path meets before it. The backward recursion is the
// forward one with the lanes and the frames reversed.
//
//     lane      0         1         2         3
//             - c       - a       - t       -            a path goes on, or stays where it is
//
// The sums over paths are plain products and sums of `simd::unbounded` numbers. So a step takes no logarithm
// and loses an ulp or two, where sums of logarithms would lose more with every frame.

namespace xloss::detail::XLOSS_ISA {

template <class T>
class ctc_lattice {
    using V = simd::lanes<T>;
    using number = simd::unbounded<V>;

public:
    /// The numbers that a frame takes, for a transcript of this length.
    static std::size_t pitch_for(std::size_t length) { return (length / V::size + 1) * V::size; }

    /// Each of the `frames` has the log-probabilities of the `symbols`, then that of the blank, and then
    /// zeros.
    ctc_lattice(std::span<const std::size_t> symbols, T* frames, std::size_t count)
        : length_(symbols.size()),
          pitch_(pitch_for(length_)),
          count_(count),
          frames_(frames),
          memory_((3 * count + 6) * pitch_) {
        T* const repeats = memory_.data();
        for (std::size_t j = 0; j < 2 * pitch_; ++j)
            repeats[j] = j > 0 && j < length_ && symbols[j] == symbols[j - 1];
    }

    /// The negative log-likelihood.
    [[gnu::noinline]] double forward() {
        auto are_numbers = V(0) == V(0);
        for (std::size_t i = 0; i < count_ * pitch_; i += V::size) {
            const V x = V::load(frames_ + i);
            are_numbers = are_numbers & (x <= V(std::numeric_limits<T>::max()));
            number::exp_of(x).store(frames_ + i, exponents() + i);
        }
        if (!all(are_numbers)) return std::numeric_limits<double>::quiet_NaN();
        start_at(0);
        for (std::size_t t = 0; t < count_; ++t) {
            step<false>(
                t, [this](std::size_t i, const number& /*before*/, const number& after)
                       XLOSS_INLINE_LAMBDA { after.store(alphas() + 2 * i, alphas() + 2 * i + V::size); });
        }
        total_ = number::all(blanks() + length_, blanks() + pitch_ + length_);
        if (length_ != 0)
            total_ = total_ + number::all(states() + length_ - 1, states() + pitch_ + length_ - 1);
        return std::max(-total_.log_of_first(), 0.0);
    }

    /// After a finite `forward`, it overwrites each frame with the chances that a path is at each symbol, and
    /// at any blank.
    [[gnu::noinline]] void backward() {
        start_at(std::max<std::size_t>(length_, 1) - 1);
        const number per_total = total_.reciprocal();
        for (std::size_t t = count_; t-- > 0;) {
            V at_symbols(0);
            const auto note = [&](std::size_t i, const number& before,
                                  const number& /*after*/) XLOSS_INLINE_LAMBDA {
                const V chance =
                    (number::load(alphas() + 2 * i, alphas() + 2 * i + V::size) * before * per_total)
                        .bounded();
                chance.store(frames_ + i);
                at_symbols = at_symbols + chance;
            };
            if (length_ != 0) step<true>(t, note);
            const std::size_t blank = t * pitch_ + length_;
            frames_[blank] = std::isinf(exponents()[blank])
                                 ? 0
                                 : std::max(1 - fold_lanes(at_symbols, std::plus<>{}), T{0});
        }
    }

private:
    // The first three take two rows each. Those of the states are their mantissas and their exponents.
    const T* repeats() const { return memory_.data(); }
    T* states() const { return memory_.data() + 2 * pitch_; }
    T* blanks() const { return memory_.data() + 4 * pitch_; }
    T* exponents() const { return memory_.data() + 6 * pitch_; }
    T* alphas() const { return exponents() + count_ * pitch_; }

    /// Before the first frame, every path is at this lane's blank.
    void start_at(std::size_t lane) {
        for (std::size_t j = 0; j < pitch_; j += V::size) {
            number::zero().store(states() + j, states() + pitch_ + j);
            number::zero().store(blanks() + j, blanks() + pitch_ + j);
        }
        blanks()[pitch_ + lane] = 0;
    }

    /// Takes the paths through a frame. `note(i, before, after)` gets each register of symbols, without and
    /// with that frame's probabilities.
    template <bool Reversed>
    XLOSS_INLINE void step(std::size_t frame, auto note) {
        const std::size_t pitch = pitch_, first = frame * pitch;
        T *const at_symbol = states(), *const at_blank = blanks();
        const T *const mantissas = frames_ + first, *const powers = exponents() + first,
                       *const same = repeats() + Reversed;
        const number of_blank = number::all(mantissas + length_, powers + length_);
        number behind = number::zero();
        for (std::size_t k = 0; k < pitch; k += V::size) {
            const std::size_t j = Reversed ? pitch - V::size - k : k;
            const number symbol = number::load(at_symbol + j, at_symbol + pitch + j),
                         blank = number::load(at_blank + j, at_blank + pitch + j);
            const number either = blank + symbol.template slide<Reversed>(behind);
            // Between equal symbols a path cannot skip the blank.
            const number before = symbol + select(V::load(same + j) == V(0), either, blank);
            const number after = (before * number::load(mantissas + j, powers + j)).normalised();
            after.store(at_symbol + j, at_symbol + pitch + j);
            (either * of_blank).normalised().store(at_blank + j, at_blank + pitch + j);
            note(first + j, before, after);
            behind = symbol;
        }
    }

    std::size_t length_, pitch_, count_;
    T* frames_;
    simd::scratch<T> memory_;
    number total_ = number::zero();
};

}  // namespace xloss::detail::XLOSS_ISA
