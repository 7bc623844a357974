#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include <xloss/simd/lanes.hpp>
#include <xloss/simd/shuffle.hpp>

// Non-temporal stores, which bypass the caches and so need not read the lines that they replace.

namespace xloss::simd::XLOSS_ISA {

/// Only x86 has them here: Arm processors notice by themselves that whole lines are replaced.
#if !defined(__SSE2__)
constexpr bool has_non_temporal_stores = false;
#else
constexpr bool has_non_temporal_stores = true;
#endif

/// Writes one register after another past the caches, from any element of an array. Such a store must be
/// aligned, so each is made of the end of one register and the start of the next.
template <real T, class Arch = default_arch>
class non_temporal_writer {
    using part = lanes<T, 1, Arch>;
    using moves = detail::shuffle<T, Arch>;

public:
    XLOSS_INLINE void start(T* first) {
        next_ = first;
        lag_ = reinterpret_cast<std::uintptr_t>(first) / sizeof(T) % part::size;
        previous_ = part(0);
        has_begun_ = false;
        const part from = part::iota() - part(static_cast<T>(static_cast<int>(lag_)));
        from_previous_ = from < part(0);
        rotation_ = moves::places((from + keep(from_previous_, part(part::size))).reg[0]);
    }

    template <any_lanes V>
    XLOSS_INLINE void push(const V& values) {
        XLOSS_UNROLL_4
        for (std::size_t p = 0; p < V::parts; ++p, next_ += part::size, has_begun_ = true) {
            const part rotated{moves::look_up(values.reg[p], rotation_)};
            if (has_begun_ || lag_ == 0) [[likely]] {
                write(select(from_previous_, previous_, rotated), next_ - lag_);
            } else {
                write_lanes(rotated, lag_, part::size, next_);
            }
            previous_ = rotated;
        }
    }

    /// Ends with the last `count` lanes of `tail`, after one `push` at least. `non_temporal_fence` must
    /// follow before another thread reads any of it.
    XLOSS_INLINE void finish(const part& tail, std::size_t count) const {
        write_lanes(previous_, 0, lag_, next_ - lag_);
        write_lanes(tail, part::size - count, part::size, next_);
    }

private:
    static XLOSS_INLINE void write(const part& values, T* target) {
        [[maybe_unused]] const auto bytes = detail::vector<float, sizeof(part) / 4>(values.reg[0]);
#if !defined(__SSE2__)
        values.store(target);
#else
        auto* const floats = reinterpret_cast<float*>(target);
        if constexpr (sizeof bytes == 16) _mm_stream_ps(floats, bytes);
        if constexpr (sizeof bytes == 32) _mm256_stream_ps(floats, bytes);
        if constexpr (sizeof bytes == 64) _mm512_stream_ps(floats, bytes);
#endif
    }

    /// Writes the lanes [begin, end) to `target`.
    static XLOSS_INLINE void write_lanes(const part& values, std::size_t begin, std::size_t end, T* target) {
        if (begin == end) return;
        int words[sizeof(part) / 4];
        std::memcpy(words, values.reg, sizeof words);
        auto* to = reinterpret_cast<int*>(target);
        for (std::size_t i = begin * sizeof(T) / 4; i != end * sizeof(T) / 4; ++i, ++to) {
#if !defined(__SSE2__)
            std::memcpy(to, words + i, sizeof *to);
#else
            _mm_stream_si32(to, words[i]);
#endif
        }
    }

    T* next_;
    std::size_t lag_;  ///< the lanes by which `next_` is past an aligned address
    part previous_;
    typename part::mask from_previous_;
    typename part::bits rotation_;
    bool has_begun_;
};

/// Orders this thread's non-temporal stores before its later stores.
XLOSS_INLINE void non_temporal_fence() {
#if defined(__SSE2__)
    _mm_sfence();
#endif
}

}  // namespace xloss::simd::XLOSS_ISA
