#pragma once

#include <cstdint>

#include <cuda_pipeline_primitives.h>

#include <xloss/cuda/bulk.hpp>

namespace xloss::detail::gpu {

/// The bytes by which an address is past a vector's boundary.
XLOSS_DEVICE unsigned phase_of(const void* address) {
    return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) % vector_bytes;
}

/// The threads that copy a run of elements between device memory and its image in shared memory: whole
/// vectors wherever the run starts, and its ragged ends one by one. No byte outside the run is touched.
/// With `Bulk` they are a warp, and leave the vectors to the copy engine.
template <bool Bulk>
struct crew {
    unsigned lane, lanes;

    /// The whole warp calls it between its own use of an image and a copy.
    static XLOSS_DEVICE void hand_over() {
        if constexpr (Bulk) bulk::fence();
        __syncwarp();
    }

    /// Starts copying a run to an image of the same phase.
    template <class S>
    XLOSS_DEVICE void fetch(S* image, const S* run, unsigned count) const {
        const auto [head, tail] = vectors_of(run, count);
        if constexpr (Bulk) {
            bulk::fetch(image + head, run + head, (tail - head) * unsigned{sizeof(S)});
        } else {
            share_out(head, tail, step<S>,
                      [&](unsigned i) { __pipeline_memcpy_async(image + i, run + i, vector_bytes); });
        }
        copy_ends(image, run, count, {head, tail});
    }

    /// Waits for the fetches of the whole warp.
    static XLOSS_DEVICE void await_fetches() {
        if constexpr (Bulk) {
            bulk::await_fetches();
        } else {
            __pipeline_commit();
            __pipeline_wait_prior(0);
            __syncwarp();
        }
    }

    /// Copies a run from its image. If their phases differ, it is all ends.
    template <class S>
    XLOSS_DEVICE void write_back(S* run, const S* image, unsigned count) const {
        const span whole = phase_of(run) == phase_of(image) ? vectors_of(run, count) : span{count, count};
        copy_ends(run, image, count, whole);
        if constexpr (Bulk) {
            bulk::write_back(run + whole.head, image + whole.head,
                             (whole.tail - whole.head) * unsigned{sizeof(S)});
        } else {
            share_out(whole.head, whole.tail, step<S>, [&](unsigned i) {
                *reinterpret_cast<uint4*>(run + i) = *reinterpret_cast<const uint4*>(image + i);
            });
        }
    }

private:
    template <class S>
    static constexpr unsigned step = vector_bytes / sizeof(S);

    /// The elements [head, tail) of a run.
    struct span {
        unsigned head, tail;
    };

    template <class S>
    static XLOSS_DEVICE span vectors_of(const S* run, unsigned count) {
        const unsigned head =
            ::min((vector_bytes - phase_of(run)) % vector_bytes / unsigned{sizeof(S)}, count);
        return {head, count - (count - head) % step<S>};
    }

    template <class F>
    XLOSS_DEVICE void share_out(unsigned begin, unsigned end, unsigned size, F f) const {
#pragma unroll 1
        for (unsigned i = begin + lane * size; i < end; i += lanes * size) f(i);
    }

    template <class S>
    XLOSS_DEVICE void copy_ends(S* to, const S* from, unsigned count, span done) const {
        const unsigned skipped = done.tail - done.head;
        share_out(0, count - skipped, 1, [&](unsigned i) {
            const unsigned place = i < done.head ? i : i + skipped;
            to[place] = from[place];
        });
    }
};

}  // namespace xloss::detail::gpu
