#include "grid.hpp"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <vector>

#include <boost/context/fiber.hpp>

dim3 gridDim, blockDim, blockIdx, threadIdx;

namespace xloss::detail::gpu {

/// The dynamic shared memory that the kernels declare.
thread_local uint4 xloss_tiles[emulator::max_shared_bytes / sizeof(uint4)];

}  // namespace xloss::detail::gpu

namespace emulator {
namespace {

namespace context = boost::context;

constexpr unsigned warp_size = 32, max_threads = 1024;
constexpr unsigned char poison = 0xff;

/// Why a thread has stopped.
enum class stop : std::uint8_t { shuffle, warp_barrier, block_barrier, exit };

struct copy {
    void* to;
    const void* from;
    std::size_t bytes;
};

struct thread {
    context::fiber fibre, scheduler;
    stop at;
    std::vector<copy> copies;
};

/// Lends a fibre the stack of its thread number, so that a launch allocates nothing.
struct stack_of {
    static constexpr std::size_t size = 128 * 1024;
    alignas(64) static inline char stacks[max_threads][size];

    context::stack_context allocate() const { return {.size = size, .sp = std::end(stacks[number])}; }
    void deallocate(context::stack_context& /*stack*/) const {}

    unsigned number;
};

thread threads[max_threads];
std::array<std::uint64_t, warp_size> given, gathered;
bool reversed = false;

unsigned in_order(unsigned i, unsigned count) { return reversed ? count - 1 - i : i; }

void require_vectors(const void* to, const void* from, std::size_t bytes) {
    const auto addresses = reinterpret_cast<std::uintptr_t>(to) | reinterpret_cast<std::uintptr_t>(from);
    if (bytes == 0 || (addresses | bytes) % sizeof(uint4) == 0) return;
    std::fputs("a kernel copied a misaligned vector\n", stderr);
    std::abort();
}

void wait_at(stop reason) {
    thread& self = threads[threadIdx.x];
    self.at = reason;
    self.scheduler = std::move(self.scheduler).resume();
}

/// Calls `run(i)` for each `i` below `count`, and returns the stop that all have reached.
stop run_each(unsigned count, auto run) {
    const stop first = run(in_order(0, count));
    for (unsigned i = 1; i < count; ++i) {
        if (run(in_order(i, count)) != first)
            throw std::logic_error("threads diverged at a barrier or a shuffle");
    }
    return first;
}

stop run_warp(unsigned warp) {
    for (;;) {
        const stop at = run_each(warp_size, [&](unsigned lane) {
            thread& next = threads[threadIdx.x = warp * warp_size + lane];
            next.fibre = std::move(next.fibre).resume();
            return next.at;
        });
        if (at == stop::block_barrier || at == stop::exit) return at;
        gathered = given;
    }
}

void run_block(const std::function<void()>& kernel) {
    for (unsigned i = 0; i < blockDim.x; ++i) {
        thread& self = threads[i];
        self.copies.clear();
        self.fibre = {std::allocator_arg, stack_of{i}, [&](context::fiber&& scheduler) {
                          self.scheduler = std::move(scheduler);
                          kernel();
                          self.at = stop::exit;
                          return std::move(self.scheduler);
                      }};
    }
    while (run_each(blockDim.x / warp_size, run_warp) != stop::exit) continue;
}

}  // namespace

void run_grid(dim3 grid, dim3 block, std::size_t shared_bytes, const std::function<void()>& kernel) {
    gridDim = grid;
    blockDim = block;
    reversed = !reversed;
    auto* const shared = reinterpret_cast<unsigned char*>(xloss::detail::gpu::xloss_tiles);
    std::memset(shared, poison, max_shared_bytes);
    for (unsigned i = 0; i < grid.x * grid.y; ++i) {
        const unsigned number = in_order(i, grid.x * grid.y);
        blockIdx = {number % grid.x, number / grid.x, 0};
        run_block(kernel);
        std::memset(shared, poison, shared_bytes);
    }
    // Memory is all one byte if it equals itself moved by one.
    if (std::memcmp(shared, shared + 1, max_shared_bytes - 1) != 0)
        throw std::logic_error("a kernel wrote past its shared memory");
}

void sync_block() { wait_at(stop::block_barrier); }
void sync_warp() { wait_at(stop::warp_barrier); }

const std::array<std::uint64_t, warp_size>& all_gather(std::uint64_t mine) {
    given[threadIdx.x % warp_size] = mine;
    wait_at(stop::shuffle);
    return gathered;
}

void start_copy(void* to, const void* from, std::size_t bytes) {
    require_vectors(to, from, bytes);
    if (bytes == 0) return;
    std::memset(to, poison, bytes);
    threads[threadIdx.x].copies.push_back({to, from, bytes});
}

void finish_copies() {
    std::vector<copy>& copies = threads[threadIdx.x].copies;
    for (const auto& [to, from, bytes] : copies) std::memcpy(to, from, bytes);
    copies.clear();
}

}  // namespace emulator

void uint4::operator=(const uint4& other) {
    emulator::require_vectors(this, &other, sizeof other);
    std::memcpy(words, other.words, sizeof words);
}
