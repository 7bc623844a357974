#include "allocations.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::size_t> count = 0, bytes = 0;

void* allocate(std::size_t size, std::align_val_t alignment = std::align_val_t{alignof(std::max_align_t)}) {
    count.fetch_add(1, std::memory_order_relaxed);  // relaxed, so as to hide no race from the sanitizer
    bytes.fetch_add(size, std::memory_order_relaxed);
    void* memory = nullptr;
    const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), sizeof(void*));
    if (posix_memalign(&memory, boundary, std::max<std::size_t>(size, 1)) != 0) throw std::bad_alloc();
    return memory;
}

}  // namespace

std::size_t allocations() { return count.load(std::memory_order_relaxed); }
std::size_t allocated_bytes() { return bytes.load(std::memory_order_relaxed); }

// Sanitizers bring their own version of each form, so none may be left to forward to another.
void* operator new(std::size_t size) { return allocate(size); }
void* operator new[](std::size_t size) { return allocate(size); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return std::malloc(size); }
void* operator new(std::size_t size, std::align_val_t alignment) { return allocate(size, alignment); }
void* operator new[](std::size_t size, std::align_val_t alignment) { return allocate(size, alignment); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete[](void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::align_val_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
void operator delete[](void* memory, std::size_t, std::align_val_t) noexcept { std::free(memory); }
