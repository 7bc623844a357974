#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include <xloss/cuda/device/kernel.hpp>
#include <xloss/cuda/program.hpp>
#include <xloss/cuda/queue.hpp>

// Enqueues kernels on a stream. The queue's device must be current.

namespace xloss::detail::gpu {

/// Shared memory that is left for a kernel's own variables and for the padding of its tiles.
inline constexpr unsigned shared_reserve = 16 * 1024;

/// Shared memory that any kernel gets without asking.
inline constexpr unsigned shared_default = 48 * 1024;

/// Asks what a kernel can do on a device, and lets it use all the shared memory there is.
template <class Parameters>
device_limits raise_shared_limit(void (*kernel)(Parameters), int device) {
    cudaFuncAttributes compiled_for;
    int most = 0;
    check(cudaFuncGetAttributes(&compiled_for, kernel), "loading a kernel");
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device),
          "querying a device");
    const int dynamic = most - static_cast<int>(compiled_for.sharedSizeBytes);
    if (compiled_for.maxDynamicSharedSizeBytes < dynamic) {
        check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic),
              "asking for shared memory");
    }
    return {compiled_for.ptxVersion >= 90 ? max_cluster_blocks : 1,
            static_cast<std::size_t>(most) - shared_reserve};
}

/// Launches a loss's kernel. With no rows it still runs, to leave an empty result.
template <class Parameters>
void launch_rows(void (*kernel)(Parameters), const Parameters& given, const queue_state& on) {
    const launch_config& config = given.config;
    const unsigned tile_bytes = given.layout.bytes, rows = given.call.end - given.call.begin;
    const bool shared_row = config.warps > 1;
    constexpr unsigned modest = shared_default - shared_reserve;
    const unsigned warps =
        shared_row ? config.warps : std::clamp(2 * modest / std::max(tile_bytes, 1U), 1U, block_warps);
    const unsigned groups = std::max(ceil_div(rows, shared_row ? 1 : warps * config.rows_per_warp()), 1U);
    const unsigned turns = ceil_div(groups, max_grid_height);

    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {config.blocks, 1, 1};
    const cudaLaunchConfig_t launch{.gridDim = {config.blocks, ceil_div(groups, turns)},
                                    .blockDim = {warps * warp_size},
                                    .dynamicSmemBytes = warps * tile_bytes,
                                    .stream = on.stream,
                                    .attrs = &cluster,
                                    .numAttrs = config.blocks > 1 ? 1U : 0U};
    if (launch.dynamicSmemBytes > modest) raise_shared_limit(kernel, on.device);
    check(cudaLaunchKernelEx(&launch, kernel, given), "launching a loss");
}

/// Enqueues a program's kernel, whose result goes to the queue's buffer.
template <class Outputs, class Literals, encoded... Code, class Operands, std::size_t Numbers>
void launch_loss(device_program<Outputs, Literals, Code...> /*program*/, const Operands& call,
                 const std::array<double, Numbers>& parameters, const divisor_source& by, queue_state& on) {
    // The program's type is spelt afresh, or nvcc would name the kernel after the alias that it came by,
    // formula and all.
    const auto kernel_for = []<class Threads>(std::type_identity<Threads> /*threads*/) {
        return &run_rows<device_program<Outputs, Literals, Code...>, Threads, Operands, Numbers>;
    };
    const auto wide = kernel_for(std::type_identity<multiwarp>{});
    const launch_config config(call.width, Operands::column_bytes,
                               [&] { return raise_shared_limit(wide, on.device); });

    kernel_parameters<Operands, Numbers> given{
        call, config, {config, Operands::tile_sizes}, {}, &on.memory->own.result, by};
    std::transform(parameters.begin(), parameters.end(), given.numbers,
                   [](double x) { return static_cast<float>(x); });
    const auto kernel = config.lanes == warp_size ? wide
                        : config.lanes > 1        ? kernel_for(std::type_identity<subwarp<false>>{})
                                                  : kernel_for(std::type_identity<subwarp<true>>{});
    ++on.calls;
    launch_rows(kernel, given, on);
}

/// Enqueues the count of a call's rows or weights, into the queue's `count`.
template <class Operands>
void launch_count(const Operands& call, bool by_weight, const queue_state& on) {
    constexpr unsigned threads = 256;
    const unsigned blocks = std::clamp(ceil_div(call.end - call.begin, threads), 1U, 512U);
    cudaLaunchConfig_t launch{};
    launch.gridDim = blocks;
    launch.blockDim = threads;
    launch.stream = on.stream;
    check(cudaLaunchKernelEx(&launch, count_rows<Operands>, call, by_weight, &on.memory->own.count),
          "launching a count");
}

}  // namespace xloss::detail::gpu
