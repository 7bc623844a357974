#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

// The threads of a kernel, as fibres on one CPU thread. Blocks run one after another. Within a block each
// thread runs alone until it has to wait, and each warp until the block's next barrier, so a missing barrier
// reads stale memory in every run. The order of blocks, warps and lanes is reversed at every other launch.

struct dim3 {
    dim3(unsigned along_x = 1, unsigned along_y = 1, unsigned along_z = 1)
        : x(along_x), y(along_y), z(along_z) {}
    unsigned x, y, z;
};

/// Copying one aborts if either side is misaligned, as does `start_copy`.
struct alignas(16) uint4 {
    void operator=(const uint4& other);
    unsigned words[4];
};

extern dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace emulator {

/// A block's shared memory, which is that of compute capability 7.5.
inline constexpr std::size_t max_shared_bytes = 64 * 1024;

/// Runs `kernel` on each thread of a grid. Throws if threads wait at different kinds of barrier, or write
/// past their dynamic shared memory, which starts as NaN.
void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& kernel);

void sync_block();
void sync_warp();

/// Waits for the warp, and returns what each of its lanes gave.
const std::array<std::uint64_t, 32>& all_gather(std::uint64_t mine);

/// An asynchronous copy. Its destination holds NaN until the same thread calls `finish_copies`.
void start_copy(void* to, const void* from, std::size_t bytes);
void finish_copies();

}  // namespace emulator
