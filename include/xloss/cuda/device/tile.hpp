#pragma once

#include <cstddef>
#include <cstdint>

#include <cuda_pipeline_primitives.h>

#include <xloss/cuda/device/operands.hpp>
#include <xloss/cuda/device/threads.hpp>

// A warp stages its columns of each input in shared memory. They travel in aligned vectors and are read back
// by column, so the arrays' alignment has no part in the order of the sums. A run of elements keeps its
// offset from a 16-byte boundary (|), and no byte outside it is touched:
//
//   global   | . . . h | v v v v | v v v v | t t . . |      h, t: the head and the tail, copied one by one
//   shared   | . . . h | v v v v | v v v v | t t . . |      v: whole vectors, copied asynchronously
//
// A row whose columns lie apart is copied element by element. If its array has contiguous columns, as with
// channels first, those accesses coalesce across the rows of a warp.

namespace xloss::detail::gpu {

/// The bytes by which an address is past a vector's boundary.
XLOSS_DEVICE unsigned misalignment(const void* address) {
    return static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address)) % vector_bytes;
}

/// One of the `lanes` threads that copy a run. With `Tma` they are a warp, and leave the vectors to the TMA.
template <bool Tma>
struct tile_copier {
    unsigned lane, lanes;

    /// The whole warp calls it between its own use of a tile and a copy.
    static XLOSS_DEVICE void fence() {
        if constexpr (Tma) tma::fence();
        __syncwarp();
    }

    /// Starts a copy between equally misaligned addresses. The elements lie `apart` in global memory.
    template <class S>
    XLOSS_DEVICE void load(S* shared, const S* global, std::ptrdiff_t apart, unsigned count) const {
        if (apart != 1) return copy_spaced(shared, 1, global, apart, count);
        const auto [head, tail] = vectors_of(global, count);
        if constexpr (Tma) {
            tma::load(shared + head, global + head, (tail - head) * unsigned{sizeof(S)});
        } else {
            for_each(head, tail, step<S>,
                     [&](unsigned i) { __pipeline_memcpy_async(shared + i, global + i, vector_bytes); });
        }
        copy_ends(shared, global, count, {head, tail});
    }

    /// Waits for the loads of the whole warp.
    static XLOSS_DEVICE void await_loads() {
        if constexpr (Tma) {
            tma::await_loads();
        } else {
            __pipeline_commit();
            __pipeline_wait_prior(0);
            __syncwarp();
        }
    }

    /// If the addresses are not equally misaligned, every element is copied alone.
    template <class S>
    XLOSS_DEVICE void store(S* global, std::ptrdiff_t apart, const S* shared, unsigned count) const {
        if (apart != 1) return copy_spaced(global, apart, shared, 1, count);
        const span body =
            misalignment(global) == misalignment(shared) ? vectors_of(global, count) : span{count, count};
        copy_ends(global, shared, count, body);
        if constexpr (Tma) {
            tma::store(global + body.head, shared + body.head, (body.tail - body.head) * unsigned{sizeof(S)});
        } else {
            for_each(body.head, body.tail, step<S>, [&](unsigned i) {
                *reinterpret_cast<uint4*>(global + i) = *reinterpret_cast<const uint4*>(shared + i);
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
            ::min((vector_bytes - misalignment(run)) % vector_bytes / unsigned{sizeof(S)}, count);
        return {head, count - (count - head) % step<S>};
    }

    /// Deals out [begin, end) to the lanes, in pieces of `size`.
    template <class F>
    XLOSS_DEVICE void for_each(unsigned begin, unsigned end, unsigned size, F f) const {
#pragma unroll 1
        for (unsigned i = begin + lane * size; i < end; i += lanes * size) f(i);
    }

    /// Each thread has several loads in flight.
    template <class S>
    XLOSS_DEVICE void copy_spaced(S* to, std::ptrdiff_t to_step, const S* from, std::ptrdiff_t from_step,
                                  unsigned count) const {
        constexpr unsigned in_flight = 4;
#pragma unroll 1
        for (unsigned first = lane; first < count; first += in_flight * lanes) {
            S held[in_flight];
#pragma unroll
            for (unsigned k = 0; k < in_flight; ++k)
                held[k] = from[::min(first + k * lanes, count - 1) * from_step];
#pragma unroll
            for (unsigned k = 0; k < in_flight; ++k) {
                if (first + k * lanes < count) to[(first + k * lanes) * to_step] = held[k];
            }
        }
    }

    template <class S>
    XLOSS_DEVICE void copy_ends(S* to, const S* from, unsigned count, span body) const {
        const unsigned skipped = body.tail - body.head;
        for_each(0, count - skipped, 1, [&](unsigned i) {
            const unsigned element = i < body.head ? i : i + skipped;
            to[element] = from[element];
        });
    }
};

/// Where each input lies in a warp's part of shared memory, in bytes.
template <int Inputs>
struct tile_layout {
    unsigned offsets[Inputs];
    unsigned pitches[Inputs];  ///< from one row to the next
    unsigned bytes = 0;

    /// `sizes` are those of the inputs' elements, and 0 for an input that is not staged.
    tile_layout(const launch_config& config, const unsigned (&sizes)[Inputs]) {
        for (int input = 0; input < Inputs; ++input) {
            // A row has room for any misalignment. An odd pitch keeps neighbouring rows in different banks.
            const unsigned size = sizes[input], room = config.tile * size + vector_bytes - size;
            const unsigned unit = std::max(vector_bytes, config.lanes % warp_size * size);
            offsets[input] = bytes;
            pitches[input] = size == 0 ? 0 : (ceil_div(room, unit) | 1U) * unit;
            bytes += config.rows_per_warp() * pitches[input];
        }
    }
};

/// A thread's handle on its warp's tile: several narrow rows, or a slice of one wide row. A gradient whose
/// elements have the size of its input's overwrites them there, and leaves in vectors too.
template <class Operands, class Threads>
class tile {
public:
    unsigned row = 0;    ///< this thread's, which may lie beyond the last
    unsigned begin = 0;  ///< the first column
    unsigned count = 0;  ///< the number of columns

    XLOSS_DEVICE tile(const Operands& call, const tile_layout<Operands::input_count>& layout,
                      const Threads& threads)
        : call_(call), layout_(layout), threads_(threads) {
        if constexpr (uses_tma) tma::init();
    }

    /// Starts loading. Follow it with `await`.
    XLOSS_DEVICE void load(unsigned first, unsigned columns) {
        const unsigned own = shared_address(tiles()) + threadIdx.x / warp_size * layout_.bytes;
        begin = first;
        count = columns;
        copier::fence();
        call_.each_port([&]<int Input, class Port>(index<Input>, Port) {
            using element = typename Port::element;
            const strided& values = call_.values[Input];
            if constexpr (Port::is_staged) {
                const run whole = run_of(is_packed(values));
                const element* const source = first_of<const element>(values, row - whole.rows_before);
                const unsigned start = own + layout_.offsets[Input] +
                                       (threads_.row_in_warp() - whole.rows_before) * layout_.pitches[Input] +
                                       misalignment(source);
                starts_[Input] = start + whole.rows_before * count * Port::tile_size;
                // Without this barrier, each loop would derive the address again from a slow special
                // register.
                asm volatile("" : "+r"(starts_[Input]));
                whole.by.load(at_shared<element>(start), source, values.between_columns, whole.count);
            } else if constexpr (Port::per_element && Port::is_read) {
                sources_[Input] = first_of<const element>(values, row);
            }
            if constexpr (Port::per_element && Port::wanted && !overwrites_tile<Port>())
                targets_[Input] = first_of<typename Port::gradient>(call_.gradients[Input], row);
        });
    }

    XLOSS_DEVICE void await() const { copier::await_loads(); }

    template <int Input>
    XLOSS_DEVICE scalar read(unsigned column) const {
        using port = typename Operands::template port_at<Input>;
        if constexpr (port::is_staged) {
            return scalar(widen(elements<Input>()[column]));
        } else {
            return scalar(static_cast<const float*>(sources_[Input])[column]);
        }
    }

    /// Reads a column of each input that has columns. The compiler drops the loads that a pass does not use.
    XLOSS_DEVICE void read_inputs(unsigned column, scalar* to) const {
        call_.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (Port::per_element && Port::is_read) to[Input] = read<Input>(column);
        });
    }

    /// Sets an element of a gradient. That column of the input cannot be read afterwards.
    template <int Input>
    XLOSS_DEVICE void write(unsigned column, scalar gradient) const {
        using port = typename Operands::template port_at<Input>;
        using stored = typename port::gradient;
        if constexpr (overwrites_tile<port>()) {
            const auto rounded = narrow<stored>(gradient.value);
            elements<Input>()[column] = __builtin_bit_cast(typename port::element, rounded);
        } else if (const strided& gradients = call_.gradients[Input]; gradients.is_given()) {
            stored& target = static_cast<stored*>(targets_[Input])[column * gradients.between_columns];
            target = narrow<stored>((port::adds ? scalar(widen(target)) + gradient : gradient).value);
        }
    }

    XLOSS_DEVICE void clear_gradients() const {
        call_.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (Port::per_element && Port::wanted && !Port::adds) {
#pragma unroll 1
                for (unsigned c = threads_.lane(); c < count_in_batch(); c += threads_.lanes())
                    write<Input>(c, scalar(0));
            }
        });
    }

    /// Sends the gradients that `write` has left here to global memory.
    XLOSS_DEVICE void store() const {
        call_.each_port([&]<int Input, class Port>(index<Input>, Port) {
            if constexpr (overwrites_tile<Port>()) {
                using stored = typename Port::gradient;
                const strided& gradients = call_.gradients[Input];
                if (!gradients.is_given()) return;
                copier::fence();
                const run whole = run_of(is_packed(call_.values[Input]) && is_packed(gradients));
                whole.by.store(first_of<stored>(gradients, row - whole.rows_before),
                               gradients.between_columns,
                               at_shared<stored>(starts_[Input]) - whole.rows_before * count, whole.count);
            }
        });
    }

private:
    static constexpr bool uses_tma = Threads::whole_warps && has_sm_90;
    using copier = tile_copier<uses_tma>;

    template <class Port>
    static constexpr XLOSS_DEVICE bool overwrites_tile() {
        if constexpr (Port::is_staged && Port::wanted && !Port::adds) {
            return sizeof(typename Port::gradient) == sizeof(typename Port::element);
        } else {
            return false;
        }
    }

    static XLOSS_DEVICE char* tiles() {
        extern __shared__ uint4 xloss_tiles[];
        return reinterpret_cast<char*>(xloss_tiles);
    }

    /// The compiler cancels the base. With `__cvta_shared_to_generic` instead, nvcc 13.0 never finishes.
    template <class S>
    static XLOSS_DEVICE S* at_shared(unsigned address) {
        return reinterpret_cast<S*>(tiles() + (address - shared_address(tiles())));
    }

    template <int Input>
    XLOSS_DEVICE auto* elements() const {
        return at_shared<typename Operands::template port_at<Input>::element>(starts_[Input]);
    }

    XLOSS_DEVICE unsigned count_in_batch() const { return row < call_.end ? count : 0; }

    /// Where the tile's columns begin in a row of an array. Nothing is read of a row beyond the last.
    template <class S>
    XLOSS_DEVICE S* first_of(const strided& rows, unsigned number) const {
        return number < call_.end ? rows.row<S>(number) + begin * rows.between_columns : nullptr;
    }

    /// Whether each thread has a row, and the rows have no gaps within or between them.
    XLOSS_DEVICE bool is_packed(const strided& rows) const {
        return Threads::one_thread && rows.is_even() && rows.between_columns == 1 &&
               rows.stride == static_cast<std::ptrdiff_t>(count);
    }

    /// The consecutive elements that this thread helps to copy.
    struct run {
        copier by;
        unsigned rows_before;  ///< how many rows of the run precede this thread's
        unsigned count;
    };

    /// A row's threads copy their own row, but a warp copies all its packed rows as one run.
    XLOSS_DEVICE run run_of(bool packed) const {
        if (!packed) return {{threads_.lane(), threads_.lanes()}, 0, count_in_batch()};
        const unsigned lane = lane_in_warp(), first = ::min(row - lane, call_.end);
        return {{lane, warp_size}, lane, ::min(call_.end - first, warp_size) * count};
    }

    const Operands& call_;
    const tile_layout<Operands::input_count>& layout_;
    Threads threads_;
    unsigned starts_[Operands::input_count];      ///< the shared addresses of this thread's row
    const void* sources_[Operands::input_count];  ///< and its global ones, where it is not staged
    void* targets_[Operands::input_count];
};

}  // namespace xloss::detail::gpu
