// The streaming floor: a loop that only reads a problem's inputs and writes its outputs.

#include <array>
#include <atomic>
#include <cstddef>
#include <initializer_list>

#include <boost/mp11/algorithm.hpp>
#include <xsimd/xsimd.hpp>

#include "problem.hpp"
#include "replicas.hpp"

namespace peers {
namespace {

using vector = xsimd::batch<float>;

/// The loop moves this many bytes a turn. arrays.py pads every array to a multiple of it.
constexpr std::size_t block_size = 256;
constexpr std::size_t block_floats = block_size / sizeof(float);

/// Up to three arrays of one size.
struct arrays {
    arrays(std::initializer_list<void*> candidates) {
        for (void* const array : candidates) {
            if (array) data[count++] = static_cast<float*>(array);
        }
    }

    std::array<float*, 3> data{};
    std::size_t count = 0;
};

template <bool PastCache>
void store(float* target, vector value) {
#if defined(__x86_64__)
    if constexpr (PastCache) {
#if defined(__AVX512F__)
        return _mm512_stream_ps(target, value);
#elif defined(__AVX__)
        return _mm256_stream_ps(target, value);
#else
        return _mm_stream_ps(target, value);
#endif
    }
#endif
    value.store_aligned(target);
}

template <bool PastCache, std::size_t Reads, std::size_t Writes>
void move_blocks(const arrays from, const arrays to, std::size_t begin, std::size_t end) {
    vector seen(0);
    for (std::size_t first = begin * block_floats; first < end * block_floats; first += block_floats) {
#pragma GCC unroll 16
        for (std::size_t i = 0; i < block_floats; i += vector::size) {
            vector bits(0);
#pragma GCC unroll 3
            for (std::size_t r = 0; r != Reads; ++r) bits ^= vector::load_aligned(from.data[r] + first + i);
#pragma GCC unroll 3
            for (std::size_t w = 0; w != Writes; ++w) store<PastCache>(to.data[w] + first + i, bits);
            if constexpr (Writes == 0) seen ^= bits;
        }
    }
    asm volatile("" : : "m"(seen));  // keeps the reads of a loop that writes nothing
}

template <bool PastCache>
void move_part(const problem& p, std::size_t part) {
    const auto move = [&](arrays from, arrays to, std::size_t row_size) {
        if (from.count + to.count == 0) return;
        const std::size_t blocks = (p.rows * row_size + block_size - 1) / block_size;
        boost::mp11::mp_with_index<16>(from.count * 4 + to.count, [&](auto both) {
            move_blocks<PastCache, both() / 4, both() % 4>(from, to, blocks * part / p.threads,
                                                           blocks * (part + 1) / p.threads);
        });
    };
    move({p.target, p.scores[0], p.scores[1], p.scores[2]}, {p.gradients[0], p.gradients[1], p.gradients[2]},
         p.width * p.element_size);
    move({p.labels}, {}, sizeof *p.labels);
    for (std::size_t i = 0; i < 4; ++i) move({p.extras[i]}, {}, p.element_size);
    move({p.mask}, {}, sizeof *p.mask);
    move({p.weights}, {p.row_values}, sizeof(float));
    if constexpr (PastCache) std::atomic_thread_fence(std::memory_order_seq_cst);
}

template <bool PastCache>
double time_floor(problem& p) {
    return time_calls(p, [&] {
        if (p.threads == 1) {
            move_part<PastCache>(p, 0);
        } else {
            two_replicas().run([&](auto& replica) { move_part<PastCache>(p, replica.index()); });
        }
        return 0.0;
    });
}

}  // namespace

PEERS_EXPORT double floor_through_cache(problem& p) { return time_floor<false>(p); }
PEERS_EXPORT double floor_past_cache(problem& p) { return time_floor<true>(p); }

}  // namespace peers
