#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>

#include <xloss/cuda/warp.hpp>

namespace xloss::detail::gpu {

/// The widest access to memory, in bytes.
inline constexpr unsigned vector_bytes = 16;

/// A thread takes a row alone only if it is narrower than this.
inline constexpr unsigned solo_limit = 16;

inline constexpr unsigned max_block_warps = 16;
inline constexpr unsigned max_cluster_blocks = 8;

/// The bytes of a row that a thread of a narrow team takes, and that a warp of a wide one does.
inline constexpr std::size_t thread_bytes = 128, warp_bytes = 8192;

/// The warps of a block, until a row needs more than a cluster of such blocks. Small blocks drift out of
/// step, so that some load while others compute.
inline constexpr unsigned block_warps = 4;

template <class T>
constexpr XLOSS_PORTABLE T ceil_div(T a, T b) {
    return (a + b - 1) / b;
}

constexpr unsigned at_most(std::size_t n, std::size_t limit) {
    return static_cast<unsigned>(std::min(n, limit));
}

/// What a card, and the code compiled for it, can do for a row that is too wide for one ordinary block.
struct capacity {
    std::size_t cluster_blocks;
    std::size_t shared_bytes;  ///< of a block
};

/// Which threads work on which columns. That fixes the order in which a row's elements are added, so it
/// depends on the width and on the inputs' element types, and never on the rows, addresses or gradients.
///
/// A warp holds a tile of each input in shared memory: several narrow rows, or a slice of one wide row.
struct formation {
    unsigned lanes = 1;   ///< the threads of a warp that share a row: a power of two
    unsigned warps = 1;   ///< the warps of a block that share a row
    unsigned blocks = 1;  ///< the blocks that share a row, as a cluster
    unsigned slice;       ///< the columns of one warp
    unsigned tile;        ///< how many of them it holds at once: all, unless the row does not fit on chip

    /// `column_bytes` is the size of one element of each input together. `ask()` returns the `capacity`.
    formation(std::size_t width, std::size_t column_bytes, auto ask)
        : slice(static_cast<unsigned>(width)), tile(slice) {
        const std::size_t row_bytes = width * column_bytes;
        const std::size_t threads = std::bit_ceil(ceil_div(row_bytes, thread_bytes));
        // Two threads would copy a row in pieces too short for the memory system.
        lanes =
            width < solo_limit && threads == 1 ? 1 : at_most(std::max<std::size_t>(threads, 4), warp_size);
        if (row_bytes <= warp_bytes) return;

        const std::size_t wanted = ceil_div(row_bytes, warp_bytes);
        const capacity card = wanted > block_warps ? ask() : capacity{1, 2 * block_warps * warp_bytes};
        blocks = at_most(ceil_div<std::size_t>(wanted, block_warps), card.cluster_blocks);
        warps = at_most(ceil_div<std::size_t>(wanted, blocks), max_block_warps);
        slice = ceil_div(slice, blocks * warps * warp_size) * warp_size;
        const std::size_t room = card.shared_bytes / warps;
        tile = slice * column_bytes <= room
                   ? slice
                   : at_most(room, warp_bytes) / unsigned(column_bytes * warp_size) * warp_size;
    }

    XLOSS_PORTABLE unsigned rows_per_warp() const { return warp_size / lanes; }

    /// The bytes from one row of a tile to the next. A row lies at its own offset from a 16-byte boundary,
    /// and an odd multiple keeps neighbouring rows in different banks.
    unsigned pitch(unsigned element_size) const {
        const unsigned unit =
            lanes == warp_size ? vector_bytes : std::max(vector_bytes, lanes * element_size);
        return (ceil_div(tile * element_size + vector_bytes - element_size, unit) | 1U) * unit;
    }
};

/// Where the tiles of a job's inputs lie in a warp's part of shared memory.
template <int Inputs>
struct tile_map {
    unsigned offsets[Inputs];
    unsigned pitches[Inputs];
    unsigned bytes = 0;

    /// `sizes` are those of the inputs' elements, and 0 for an input that has one number a row.
    tile_map(const formation& team, const unsigned (&sizes)[Inputs]) {
        for (int input = 0; input < Inputs; ++input) {
            offsets[input] = bytes;
            pitches[input] = sizes[input] == 0 ? 0 : team.pitch(sizes[input]);
            bytes += team.rows_per_warp() * pitches[input];
        }
    }
};

}  // namespace xloss::detail::gpu
