#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <type_traits>

namespace xloss::simd {

/// This thread's working memory: at least `count` uninitialised elements, aligned to 64 bytes. There is one
/// buffer for each `T`. It only grows, and a call that grows it invalidates earlier pointers and their
/// contents.
template <class T>
requires std::is_trivial_v<T> T* scratch(std::size_t count) {
    constexpr std::align_val_t alignment{64};
    struct release {
        void operator()(T* memory) const { ::operator delete(memory, alignment); }
    };
    thread_local std::unique_ptr<T, release> buffer;
    thread_local std::size_t capacity = 0;
    if (count > capacity) [[unlikely]] {
        if (count > PTRDIFF_MAX / sizeof(T)) throw std::bad_array_new_length();
        buffer.reset(static_cast<T*>(::operator new(count * sizeof(T), alignment)));
        capacity = count;
    }
    return buffer.get();
}

}  // namespace xloss::simd
