#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <xloss/cuda/device/kernel.hpp>
#include <xloss/cuda/program.hpp>
#include <xloss/cuda/stream.hpp>
#include <xloss/program/plan.hpp>

// From the description of a kernel's work to that kernel on a stream.

namespace xloss::detail::gpu {

/// The arguments of any program's kernel. They have the meaning of those in `operands`.
struct kernel_call {
    strided values[max_inputs], gradients[max_inputs];
    weight_rules rules;
    strided losses;
    const double* numbers = nullptr;
    const float* scalars[max_temporaries];
    std::size_t batch_width = 1, width = 1, begin = 0, end = 0;

    /// The size of an element of each of the formula's per-element inputs together, whichever this kernel
    /// reads.
    std::size_t column_bytes = 0;

    result_target result{};
    divisor_source by;
};

template <class Operands>
Operands operands_of(const kernel_call& work) {
    Operands call{};
    static_cast<weight_rules&>(call.rules) = work.rules;
    for (int i = 0, labels = 0; i < Operands::input_count; ++i) {
        call.values[i] = work.values[i];
        call.gradients[i] = work.gradients[i];
        call.in_place |= work.gradients[i].data != nullptr && work.gradients[i].data == work.values[i].data;
        if (Operands::are_labels[i]) call.rules.labels[labels++] = work.values[i];
    }
    call.losses = work.losses;
    for (std::size_t i = 0; i != Operands::number_count; ++i)
        call.numbers[i] = static_cast<float>(work.numbers[i]);
    call.numbers[Operands::number_count] = static_cast<float>(work.batch_width);
    std::copy_n(work.scalars, Operands::scalar_count, call.scalars);
    call.width = static_cast<unsigned>(work.width);
    call.begin = static_cast<unsigned>(work.begin);
    call.end = static_cast<unsigned>(work.end);
    return call;
}

/// The shared memory that is left for a kernel's own variables and for the padding of its tiles, and what
/// its tiles may take of the 48 KiB that any kernel gets without opting in.
inline constexpr unsigned shared_reserve = 16 * 1024, shared_default = 48 * 1024 - shared_reserve;

/// Lets a kernel use all the shared memory of a device, and returns what it can do there.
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

/// What a kernel can do for the widest rows. A small card, or a slice of one, fits fewer blocks in a cluster.
template <class Parameters>
device_limits limits_for_wide_rows(void (*kernel)(Parameters), int device) {
    device_limits card = raise_shared_limit(kernel, device);
    if (card.cluster_blocks == 1) return card;
    cudaLaunchConfig_t largest{};
    largest.gridDim = max_cluster_blocks;
    largest.blockDim = max_block_warps * warp_size;
    largest.dynamicSmemBytes = card.shared_bytes;
    int fitting = 0;
    check(cudaOccupancyMaxPotentialClusterSize(&fitting, kernel, &largest), "asking for the largest cluster");
    card.cluster_blocks = std::clamp(static_cast<unsigned>(fitting), 1U, max_cluster_blocks);
    return card;
}

/// Enqueues one of a program's kernels, for one thread a row, a subwarp, or whole warps. With no rows it
/// still runs, to leave an empty result.
template <class Operands, class Kernel = void (*)(kernel_parameters<Operands>)>
void launch_loss(Kernel by_thread, Kernel by_subwarp, Kernel by_warps, const kernel_call& work,
                 const device_stream& on) {
    const auto call = operands_of<Operands>(work);
    const launch_config config(call.width, work.column_bytes,
                               [&] { return limits_for_wide_rows(by_warps, on.device); });
    const Kernel kernel = config.lanes == warp_size ? by_warps : config.lanes > 1 ? by_subwarp : by_thread;
    const kernel_parameters<Operands> given{
        call, config, {config, Operands::tile_sizes}, work.result, work.by};

    // A block is one row's warps, or as many independent warps as have room for their tiles.
    const unsigned tile_bytes = given.layout.bytes;
    const unsigned fitting = std::clamp(2 * shared_default / std::max(tile_bytes, 1U), 1U, block_warps);
    const unsigned warps = config.warps > 1 ? config.warps : fitting;
    const unsigned block_rows = config.warps > 1 ? 1 : warps * config.rows_per_warp();
    const unsigned blocks = std::max(ceil_div(call.end - call.begin, block_rows), 1U);
    const unsigned turns = ceil_div(blocks, max_grid_height);

    cudaLaunchAttribute cluster{};
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {config.blocks, 1, 1};
    const cudaLaunchConfig_t launch{.gridDim = {config.blocks, ceil_div(blocks, turns)},
                                    .blockDim = {warps * warp_size},
                                    .dynamicSmemBytes = warps * tile_bytes,
                                    .stream = on.stream(),
                                    .attrs = &cluster,
                                    .numAttrs = config.blocks > 1 ? 1U : 0U};
    if (launch.dynamicSmemBytes > shared_default) raise_shared_limit(kernel, on.device);
    check(cudaLaunchKernelEx(&launch, kernel, given), "launching a loss");
}

/// Enqueues the weighing of some rows, which have that many `labels`.
template <int Labels>
void launch_weighing(const weight_rules& rules, const strided* labels, const weighing& job,
                     const device_stream& on) {
    constexpr unsigned threads = 256;
    row_rules<Labels> all{rules, {}};
    std::copy_n(labels, Labels, all.labels);
    on.launch(std::clamp(ceil_div(job.end - job.begin, threads), 1U, 512U), threads, weigh_rows<Labels>, all,
              job);
}

/// The kernels of a program. nvcc writes a kernel's template arguments into a stub by the alias that they
/// came by, and a formula's type does not survive that. So the types are taken apart here, and spelt afresh.
template <class Program, std::size_t Scalars, class... Ports>
struct program_kernels;

template <int Numbers, int Value, class... Lists, class Literals, encoded... Code, std::size_t Scalars,
          class... Ports>
struct program_kernels<device_program<outputs<Numbers, Value, Lists...>, Literals, Code...>, Scalars,
                       Ports...> {
    static void launch(const kernel_call& work, const device_stream& on) {
        using P = device_program<outputs<Numbers, Value, Lists...>, Literals, Code...>;
        using Operands = operands<Numbers, Scalars, Ports...>;
        launch_loss<Operands>(&run_rows<P, subwarp<true>, Operands>, &run_rows<P, subwarp<false>, Operands>,
                              &run_rows<P, multiwarp, Operands>, work, on);
    }
};

}  // namespace xloss::detail::gpu
