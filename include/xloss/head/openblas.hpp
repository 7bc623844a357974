#pragma once

#include <cblas.h>

#include <concepts>
#include <cstddef>
#include <mutex>

#include <xloss/head/matrix.hpp>
#include <xloss/support/isa.hpp>

namespace xloss::detail {

/// The `matrix_library` of arrays.
struct openblas {
    template <std::floating_point T>
    XLOSS_PER_ISA static void multiply(const blas_matrix<T>& a, const blas_matrix<T>& b,
                                       const blas_matrix<T>& c, bool adds) {
        const auto as_stored = [&](const blas_matrix<T>& m) {
            return m.is_row_major == c.is_row_major ? CblasNoTrans : CblasTrans;
        };
        const auto run = [&](auto gemm) {
            gemm(c.is_row_major ? CblasRowMajor : CblasColMajor, as_stored(a), as_stored(b), as_int(c.rows),
                 as_int(c.columns), as_int(a.columns), 1, a.data, as_int(a.pitch), b.data, as_int(b.pitch),
                 adds ? 1 : 0, c.data, as_int(c.pitch));
        };
        if constexpr (std::same_as<T, float>) {
            run(cblas_sgemm);
        } else {
            run(cblas_dgemm);
        }
    }

    /// The number of threads belongs to the process, so the first of these lowers it and the last restores
    /// it. It is exported, so that shared libraries count together.
    class [[gnu::visibility("default")]] one_thread {
    public:
        one_thread() {
            const std::lock_guard lock(mutex_);
            if (holders_++ != 0) return;
            threads_before_ = openblas_get_num_threads();
            openblas_set_num_threads(1);
        }
        ~one_thread() {
            const std::lock_guard lock(mutex_);
            if (--holders_ == 0) openblas_set_num_threads(threads_before_);
        }
        one_thread(const one_thread&) = delete;
        one_thread& operator=(const one_thread&) = delete;

    private:
        static inline std::mutex mutex_;
        static inline int holders_ = 0, threads_before_ = 1;
    };

private:
    static int as_int(std::size_t length) { return static_cast<int>(length); }
};

}  // namespace xloss::detail
