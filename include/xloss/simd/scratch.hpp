#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include <xloss/support/inline.hpp>
#include <xloss/support/isa.hpp>

// Working memory that is too large for the stack.

namespace xloss::simd::XLOSS_ISA {
namespace detail {

/// A thread's free list. Blocks are returned in stack order, so each depth gets the same one every time,
/// and they only grow.
///
/// Its state has no destructor, so it still works in the destructors of thread_local and static objects. Once
/// the thread has begun to exit, it frees each block that it gets back.
class block_pool {
public:
    /// Marked as an allocator, so that the compiler knows a kernel's buffers apart as it would on the stack.
    [[gnu::malloc, gnu::noinline, gnu::returns_nonnull, gnu::assume_aligned(64)]] static void* take(
        std::size_t bytes) {
        if (first_ == nullptr || first_->bytes < bytes) [[unlikely]]
            return replace_first(bytes) + 1;
        return pop() + 1;
    }

    [[gnu::noinline]] static void give_back(void* memory) noexcept {
        block* const used = static_cast<block*>(memory) - 1;
        if (is_closed_) [[unlikely]]
            return release(used);
        used->next = std::exchange(first_, used);
    }

private:
    /// The header of `bytes` bytes.
    struct alignas(64) block {
        block* next;
        std::size_t bytes;
    };

    struct closer {
        ~closer() {
            is_closed_ = true;
            while (first_ != nullptr) release(pop());
        }
    };

    static block* pop() { return std::exchange(first_, first_->next); }
    static void release(block* used) { ::operator delete(used, alignment); }

    [[gnu::cold, gnu::noinline]] static block* replace_first(std::size_t bytes) {
        if (!is_closed_) {
            thread_local const closer at_exit;
        }
        auto* const larger = new (::operator new(sizeof(block) + bytes, alignment)) block{nullptr, bytes};
        if (first_ != nullptr) release(pop());
        return larger;
    }

    static constexpr std::align_val_t alignment{alignof(block)};
    static inline thread_local block* first_ = nullptr;
    static inline thread_local bool is_closed_ = false;
};

}  // namespace detail

/// `count` uninitialised elements, aligned to 64 bytes, borrowed from the thread's pool. Work that a thread
/// has done once allocates nothing when it is repeated.
template <class T>
class scratch {
    static_assert(std::is_trivially_destructible_v<T>);  // as a constraint, every `local` would pay for it

public:
    XLOSS_INLINE explicit scratch(std::size_t count = 1) {
        if (count > PTRDIFF_MAX / sizeof(T)) throw std::bad_array_new_length();
        if (count != 0) data_ = static_cast<T*>(detail::block_pool::take(count * sizeof(T)));
    }
    XLOSS_INLINE ~scratch() {
        if (data_ != nullptr) detail::block_pool::give_back(data_);
    }
    scratch(const scratch&) = delete;
    scratch& operator=(const scratch&) = delete;

    XLOSS_INLINE T* data() const { return data_; }
    XLOSS_INLINE T& operator*() const { return *data_; }

private:
    T* data_ = nullptr;
};

template <class T>
struct on_stack {
    T value;

    XLOSS_INLINE T& operator*() { return value; }
};

/// One uninitialised `T`, reached with `*`: on the stack if it takes at most `StackBytes`, and else a
/// `scratch`.
template <class T, std::size_t StackBytes>
using local = std::conditional_t<sizeof(T) <= StackBytes, on_stack<T>, scratch<T>>;

}  // namespace xloss::simd::XLOSS_ISA
