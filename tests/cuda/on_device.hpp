#pragma once

#include <cstddef>
#include <tuple>
#include <vector>

#include <xloss/cuda.hpp>

// The names of tests/harness/on_host.hpp, for a GPU. Its arrays lie in managed memory, so the host reaches
// them.

namespace harness::side {

inline constexpr bool is_host = false;

using precisions = std::tuple<float>;

template <class T>
struct managed {
    using value_type = T;

    static T* allocate(std::size_t count) {
        T* memory = nullptr;
        xloss::detail::gpu::check(cudaMallocManaged(&memory, count * sizeof(T)), "allocating a test's array");
        return memory;
    }
    static void deallocate(T* memory, std::size_t /*count*/) { cudaFree(memory); }

    bool operator==(const managed&) const = default;
};

template <class T>
using vector = std::vector<T, managed<T>>;

template <class T>
using view = xloss::cuda::view<T>;

auto call(const auto& loss, xloss::strategy::mirrored& replicas, const auto&... arguments) {
    std::vector<xloss::cuda::queue> queues(replicas.size());
    return loss(replicas, arguments..., xloss::cuda::on = queues).get();
}

}  // namespace harness::side
