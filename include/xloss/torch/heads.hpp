#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm_cpu_dispatch.h>
#include <ATen/ops/from_blob.h>

#include <concepts>
#include <cstdint>
#include <mutex>

#include <xloss/head/arguments.hpp>
#include <xloss/head/lower.hpp>

// Heads whose factors are tensors, and whose products are ATen's.

namespace xloss::detail::libtorch {

/// The `matrix_library` of tensors.
struct aten {
    template <std::floating_point T>
    static void multiply(const blas_matrix<T>& a, const blas_matrix<T>& b, const blas_matrix<T>& c,
                         bool adds) {
        at::Tensor result = tensor_of(c);
        at::cpu::addmm_(result, tensor_of(a), tensor_of(b), adds ? 1 : 0);
    }

    /// Each thread has its own number of threads, which starts as the last that any has set. So all restore
    /// what the first one found.
    class one_thread {
    public:
        one_thread() {
            const std::lock_guard lock(mutex_);
            if (holders_++ == 0) threads_before_ = at::get_num_threads();
            set(1);
        }
        ~one_thread() {
            const std::lock_guard lock(mutex_);
            --holders_;
            set(threads_before_);
        }
        one_thread(const one_thread&) = delete;
        one_thread& operator=(const one_thread&) = delete;

    private:
        static void set(int threads) {
            if (at::get_num_threads() != threads) at::set_num_threads(threads);
        }

        static inline std::mutex mutex_;
        static inline int holders_ = 0, threads_before_ = 1;
    };

private:
    template <class T>
    static at::Tensor tensor_of(const blas_matrix<T>& m) {
        const auto pitch = static_cast<std::int64_t>(m.pitch);
        return at::from_blob(
            m.data, {static_cast<std::int64_t>(m.rows), static_cast<std::int64_t>(m.columns)},
            {m.is_row_major ? pitch : 1, m.is_row_major ? 1 : pitch}, c10::CppTypeToScalarType<T>::value);
    }
};

/// Runs a call that has heads. `Reals` lists the precisions that it has kernels for.
template <class Reals>
void lower_heads(call& c, function_ref<void()> run) {
    bool is_run = false;
    mp::mp_for_each<Reals>([&]<class T>(T /*zero*/) {
        if (is_run || (precision_of(c.arrays) != dtype_of<T> && !std::same_as<T, mp::mp_back<Reals>>)) return;
        lowered_call<T, aten>::run(c, references_to(c.arrays), run);
        is_run = true;
    });
}

}  // namespace xloss::detail::libtorch
