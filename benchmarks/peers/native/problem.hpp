#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace peers {

/// The arrays of one case, laid out as `Problem` in library.py. Those that the case lacks are null.
struct problem {
    std::size_t rows, groups, width, element_size, threads;
    std::size_t repeats;        ///< how many calls one reading of the clock covers
    std::ptrdiff_t strides[3];  ///< of the per-element arrays in their groups, or 0s for row-major ones
    void* target;
    std::int64_t* labels;
    void* extras[7];  ///< as `subjects::extras`; the first four have a number a row
    void* scores[3];
    void* gradients[3];  ///< of `scores`
    float* weights;
    bool* mask;
    float* row_values;  ///< receives the values under `NONE`
    double value;       ///< receives any other value
};

/// The seconds that one `call()` takes. Its result goes to `p.value`.
double time_calls(problem& p, auto call) {
    const auto start = std::chrono::steady_clock::now();
    for (std::size_t i = 0; i < p.repeats; ++i) {
        p.value = call();
        asm volatile("" ::: "memory");  // no work may be hoisted out of the loop
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(p.repeats);
}

}  // namespace peers

/// Defines a function that library.py calls.
#define PEERS_EXPORT extern "C" [[gnu::visibility("default")]]
