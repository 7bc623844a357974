#pragma once

#include "grid.hpp"

inline void __pipeline_memcpy_async(void* to, const void* from, std::size_t bytes) {
    emulator::start_copy(to, from, bytes);
}
inline void __pipeline_commit() {}
inline void __pipeline_wait_prior(std::size_t /*batches*/) { emulator::finish_copies(); }
