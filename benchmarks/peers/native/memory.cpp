// What a call needs besides its arrays. The library is linked so that its code uses this `operator new`.

#include <pthread.h>

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <new>
#include <vector>

#include "problem.hpp"

namespace peers {
namespace {

thread_local std::size_t requested = 0;

void* allocate(std::size_t size, std::size_t alignment) {
    requested += size;
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size) != 0) throw std::bad_alloc();
    return memory;
}

}  // namespace

/// In bytes: all that was asked of the heap, freed or not, and the deepest stack.
struct footprint {
    std::size_t heap, stack;
};

/// The footprint of `entry(p)` on a new thread, which has no scratch yet.
PEERS_EXPORT footprint memory_of(double (*entry)(problem&), problem& p) {
    constexpr unsigned char paint = 0xa5;
    std::vector<unsigned char> stack(std::size_t{8} << 20, paint);
    footprint found{};
    auto measure = [&] {
        const auto* const top = static_cast<unsigned char*>(__builtin_frame_address(0));
        entry(p);
        const auto deepest = std::ranges::find_if(stack, [](unsigned char byte) { return byte != paint; });
        found = {requested, static_cast<std::size_t>(top - &*deepest)};
    };
    const auto start = [](void* work) -> void* {
        (*static_cast<decltype(measure)*>(work))();
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack.data(), stack.size());
    pthread_t thread;
    if (pthread_create(&thread, &attributes, start, &measure) != 0) std::abort();
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
    return found;
}

}  // namespace peers

void* operator new(std::size_t size) { return peers::allocate(size, alignof(std::max_align_t)); }
void* operator new(std::size_t size, std::align_val_t alignment) {
    return peers::allocate(size, static_cast<std::size_t>(alignment));
}
