#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include <xloss/cuda/hardware.hpp>
#include <xloss/cuda/kernel.hpp>
#include <xloss/cuda/listing.hpp>
#include <xloss/cuda/queue.hpp>

// From a job to kernels on a stream. The queue's device must be current.

namespace xloss::detail::gpu {

/// Shared memory that is left for a kernel's own variables and for the padding of its tiles.
inline constexpr unsigned shared_reserve = 16 * 1024;

/// Shared memory that any kernel gets without asking.
inline constexpr unsigned shared_default = 48 * 1024;

/// Asks what a kernel can do on a device, and lets it use all the shared memory there is.
template <class Orders>
capacity open_up(void (*kernel)(Orders), int device) {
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
template <class Orders>
void launch_rows(void (*kernel)(Orders), const Orders& given, const queue_state& on) {
    const formation& form = given.form;
    const unsigned tile_bytes = given.map.bytes, rows = given.call.end - given.call.begin;
    const bool shared_row = form.warps > 1;
    constexpr unsigned modest = shared_default - shared_reserve;
    const unsigned warps =
        shared_row ? form.warps : std::clamp(2 * modest / std::max(tile_bytes, 1U), 1U, block_warps);
    const unsigned groups = std::max(ceil_div(rows, shared_row ? 1 : warps * form.rows_per_warp()), 1U);
    const unsigned turns = ceil_div(groups, max_grid_height);

    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {form.blocks, 1, 1};
    const cudaLaunchConfig_t config{.gridDim = {form.blocks, ceil_div(groups, turns)},
                                    .blockDim = {warps * warp_size},
                                    .dynamicSmemBytes = warps * tile_bytes,
                                    .stream = on.stream,
                                    .attrs = &cluster,
                                    .numAttrs = form.blocks > 1 ? 1U : 0U};
    if (config.dynamicSmemBytes > modest) open_up(kernel, on.device);
    check(cudaLaunchKernelEx(&config, kernel, given), "launching a loss");
}

/// Enqueues a program on a job. The result goes to the queue's ledger.
template <class Outputs, class Literals, line... Lines, class Job, std::size_t Parameters>
void launch_loss(listing<Outputs, Literals, Lines...> /*program*/, const Job& call,
                 const std::array<double, Parameters>& parameters, const division& by, queue_state& on) {
    // The listing is spelt afresh, or nvcc would name the kernel after the alias that it came by, formula and
    // all.
    const auto kernel_for = []<class Team>(std::type_identity<Team> /*team*/) {
        return &run_rows<listing<Outputs, Literals, Lines...>, Team, Job, Parameters>;
    };
    const auto wide = kernel_for(std::type_identity<wide_team>{});
    const formation form(call.width, Job::column_bytes, [&] { return open_up(wide, on.device); });

    orders<Job, Parameters> given{call, form, {form, Job::tile_sizes}, {}, &on.memory->own.result, by};
    std::transform(parameters.begin(), parameters.end(), given.parameters,
                   [](double x) { return static_cast<float>(x); });
    const auto kernel = form.lanes == warp_size ? wide
                        : form.lanes > 1        ? kernel_for(std::type_identity<narrow_team<false>>{})
                                                : kernel_for(std::type_identity<narrow_team<true>>{});
    ++on.calls;
    launch_rows(kernel, given, on);
}

/// Enqueues the count of a job's rows or weights, into the queue's `count`.
template <class Job>
void launch_count(const Job& call, bool by_weight, const queue_state& on) {
    constexpr unsigned threads = 256;
    const unsigned blocks = std::clamp(ceil_div(call.end - call.begin, threads), 1U, 512U);
    cudaLaunchConfig_t config{};
    config.gridDim = blocks;
    config.blockDim = threads;
    config.stream = on.stream;
    check(cudaLaunchKernelEx(&config, count_rows<Job>, call, by_weight, &on.memory->own.count),
          "launching a count");
}

}  // namespace xloss::detail::gpu
