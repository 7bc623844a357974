#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include <xloss/cuda/device/scalar.hpp>

// Which threads share a row, and how they reduce over it. The grid's y axis runs over the rows, and its x
// axis is a cluster. Each number below is the lane that takes an element.
//
//   one thread            a subwarp, here of 4 lanes       several warps, in a block or a cluster
//
//   row 0    0  0  0      row 0    0  1  2  3  0  1 ..     | warp 0            | warp 1            | ..
//   row 1    1  1  1      row 1    4  5  6  7  4  5 ..     | 0 1 .. 31  0 1 .. | 0 1 .. 31  0 1 .. | ..
//   ..                    ..                               |<----- slice ----->|
//   row 31  31 31 31      row 7   28 29 30 31 28 29 ..
//
// A thread reduces its own columns in order, and a butterfly joins the lanes. Several warps then leave their
// partial results in shared memory, and each reduces all of those in the same way.

namespace xloss::detail::gpu {

/// The widest access to memory, in bytes.
inline constexpr unsigned vector_bytes = 16;

/// One thread takes a whole row only if it is narrower than this.
inline constexpr unsigned one_thread_limit = 16;

/// The bytes of a row that a thread of a subwarp takes, and that one of several warps takes.
inline constexpr std::size_t thread_bytes = 128, warp_bytes = 8192;

/// The warps of a block, unless a row needs more than a cluster of such blocks. Small blocks drift out of
/// step, so that some load while others compute.
inline constexpr unsigned block_warps = 4;

inline constexpr unsigned max_cluster_blocks = 8;

template <class T>
constexpr XLOSS_PORTABLE T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}

constexpr unsigned at_most(std::size_t n, std::size_t limit) {
    return static_cast<unsigned>(std::min(n, limit));
}

/// What a card, and the code compiled for it, offers a row that is too wide for an ordinary block.
struct device_limits {
    std::size_t cluster_blocks;
    std::size_t shared_bytes;  ///< of a block
};

/// How a row is laid over threads. That fixes the order of its sums, so it depends on the width and on the
/// inputs' element types, and never on the number of rows, the addresses or the gradients.
struct launch_config {
    unsigned lanes = 1;   ///< the threads of a warp that share a row: a power of two
    unsigned warps = 1;   ///< the warps of a block that share a row
    unsigned blocks = 1;  ///< the blocks that share a row, as a cluster
    unsigned slice;       ///< the columns of one warp
    unsigned tile;        ///< how many of them it holds in shared memory: all, if the row fits on chip

    /// `column_bytes` is the size of one element of each input together. `query()` returns the
    /// `device_limits`, and is called only for a row that needs them.
    launch_config(std::size_t width, std::size_t column_bytes, auto query)
        : slice(static_cast<unsigned>(width)), tile(slice) {
        const std::size_t row_bytes = width * column_bytes;
        const std::size_t threads = std::bit_ceil(ceil_div(row_bytes, thread_bytes));
        // Two threads would copy a row in pieces too short for the memory system.
        const bool one_thread = width < one_thread_limit && threads == 1;
        lanes = one_thread ? 1 : at_most(std::max<std::size_t>(threads, 4), warp_size);
        if (row_bytes <= warp_bytes) return;

        const std::size_t wanted = ceil_div(row_bytes, warp_bytes);
        const auto card = wanted > block_warps ? query() : device_limits{1, 2 * block_warps * warp_bytes};
        blocks = at_most(ceil_div<std::size_t>(wanted, block_warps), card.cluster_blocks);
        warps = at_most(ceil_div<std::size_t>(wanted, blocks), max_block_warps);
        slice = ceil_div(slice, blocks * warps * warp_size) * warp_size;
        const std::size_t room = card.shared_bytes / warps;
        tile = slice * column_bytes <= room
                   ? slice
                   : at_most(room, warp_bytes) / unsigned(column_bytes * warp_size) * warp_size;
    }

    unsigned rows_per_warp() const { return warp_size / lanes; }
};

template <op Code>
XLOSS_DEVICE scalar reduce_lanes(scalar part, unsigned lanes) {
    const auto combine = [](float a, float b) { return execute<Code>(scalar(a), scalar(b)).value; };
    return scalar(warp_reduce(part.value, lanes, combine));
}

/// The threads of a row that takes less than a warp. `multiwarp` has the same interface.
template <bool OneThread>
class subwarp {
public:
    static constexpr bool one_thread = OneThread, whole_warps = false;

    XLOSS_DEVICE explicit subwarp(const launch_config& config)
        : lanes_(OneThread ? 1 : config.lanes), shift_(OneThread ? 0 : lowest_bit(lanes_)) {}

    XLOSS_DEVICE unsigned lanes() const { return lanes_; }
    XLOSS_DEVICE unsigned lane() const { return threadIdx.x & (lanes_ - 1); }

    /// Whether this thread adds the row's loss to the result. In a `multiwarp` the whole first warp does.
    XLOSS_DEVICE bool leads() const { return lane() == 0; }

    XLOSS_DEVICE unsigned rows_in_block() const { return blockDim.x >> shift_; }
    XLOSS_DEVICE unsigned row_in_block() const { return threadIdx.x >> shift_; }
    XLOSS_DEVICE unsigned row_in_warp() const { return lane_in_warp() >> shift_; }
    XLOSS_DEVICE unsigned first_column() const { return 0; }
    XLOSS_DEVICE bool in_one_warp() const { return true; }

    /// A barrier between the row's threads. With `fence`, it also orders their accesses to global memory.
    XLOSS_DEVICE void sync(bool /*fence*/) const { __syncwarp(); }

    /// Replaces each thread's part of the reductions `R`, by place, with the row's total. A `sync` must come
    /// between one row's reductions and the next row's.
    template <class... R>
    XLOSS_DEVICE void reduce(mp::mp_list<R...> /*reductions*/, [[maybe_unused]] scalar* parts) const {
        ((parts[R::index] = reduce_lanes<R::code>(parts[R::index], lanes_)), ...);
    }

private:
    unsigned lanes_;
    int shift_;
};

/// The threads of a row that takes a warp, a block, or a cluster of blocks.
class multiwarp {
public:
    static constexpr bool one_thread = false, whole_warps = true;

    XLOSS_DEVICE explicit multiwarp(const launch_config& config) : config_(config), warp_(warp_in_block()) {
        if (config.blocks > 1 && threadIdx.x == 0) cluster_channel::init();
    }

    XLOSS_DEVICE unsigned lanes() const { return warp_size; }
    XLOSS_DEVICE unsigned lane() const { return lane_in_warp(); }
    XLOSS_DEVICE bool leads() const { return rank() == 0; }

    XLOSS_DEVICE unsigned rows_in_block() const { return in_one_warp() ? blockDim.x / warp_size : 1; }
    XLOSS_DEVICE unsigned row_in_block() const { return in_one_warp() ? warp_ : 0; }
    XLOSS_DEVICE unsigned row_in_warp() const { return 0; }
    XLOSS_DEVICE unsigned first_column() const { return rank() * config_.slice; }
    XLOSS_DEVICE bool in_one_warp() const { return config_.warps == 1; }

    XLOSS_DEVICE void sync(bool fence) const {
        if (config_.blocks > 1) return cluster_channel::sync(fence);
        in_one_warp() ? __syncwarp() : __syncthreads();
    }

    template <class... R>
    XLOSS_DEVICE void reduce(mp::mp_list<R...> /*reductions*/, [[maybe_unused]] scalar* parts) {
        ((parts[R::index] = reduce_lanes<R::code>(parts[R::index], warp_size)), ...);
        if (in_one_warp() || sizeof...(R) == 0) return;
        if (config_.blocks > 1) {
            if (lane() < config_.blocks)
                (cluster_.send(lane(), partials<R::index>() + rank(), parts[R::index].value), ...);
            cluster_.receive(config_.blocks * config_.warps * unsigned{sizeof...(R) * sizeof(float)});
        } else {
            if (lane() == 0) ((partials<R::index>()[rank()] = parts[R::index].value), ...);
            __syncthreads();
        }
        ((parts[R::index] = reduce_warps<R::code>(partials<R::index>())), ...);
    }

private:
    /// This warp's number among those of its row.
    XLOSS_DEVICE unsigned rank() const { return in_one_warp() ? 0 : blockIdx.x * config_.warps + warp_; }

    /// Every warp's part of one reduction, by rank. Each block has a copy.
    template <int Place>
    static XLOSS_DEVICE float* partials() {
        __shared__ float parts[max_cluster_blocks * max_block_warps];
        return parts;
    }

    template <op Code>
    XLOSS_DEVICE scalar reduce_warps(const float* parts) const {
        scalar total(identity_of<Code, float>);
#pragma unroll 1
        for (unsigned i = lane(); i < config_.blocks * config_.warps; i += warp_size) {
            total = execute<Code>(total, scalar(parts[i]));
        }
        return reduce_lanes<Code>(total, warp_size);
    }

    const launch_config& config_;
    unsigned warp_;
    cluster_channel cluster_;
};

}  // namespace xloss::detail::gpu
