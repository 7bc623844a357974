#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include <xloss/call/driver.hpp>
#include <xloss/cuda/device/kernel.hpp>
#include <xloss/cuda/program.hpp>
#include <xloss/cuda/queue.hpp>

// From a checked call to kernels on a stream. The host uses the arrays' addresses, and reads no element.

namespace xloss::detail::gpu {

/// One replica's rows of a call. Its queue's device must be current.
struct replica_work {
    const checked_call& batch;
    std::span<const typed_name> inputs;
    const double* numbers;  ///< those written in the formula
    row_range rows;
    const queue_state& on;

    /// The array of an input or of its gradient, if the call has it.
    const array_argument* array_of(std::size_t input, bool gradient) const {
        for (const array_argument& a : batch.described.arrays) {
            if (a.belongs_to(inputs[input]) && a.is_gradient() == gradient) return &a;
        }
        return nullptr;
    }
};

template <class Rows>
void point_at([[maybe_unused]] const array_argument* array, [[maybe_unused]] Rows& rows) {
    if constexpr (Rows::given) {
        rows.data = static_cast<decltype(rows.data)>(array->rows.data);
        rows.stride = array->rows.stride;
        if constexpr (requires { rows.repeat; }) rows.repeat = static_cast<unsigned>(array->repeat);
    }
}

template <class Operands, int... Input>
Operands operands_of(const replica_work& work, indices<Input...> /*all*/) {
    const checked_call& batch = work.batch;
    Operands call{};
    (point_at(work.array_of(Input, false), get<Input>(call.ports).values), ...);
    (point_at(work.array_of(Input, true), get<Input>(call.ports).gradients), ...);
    point_at(batch.weight, call.weights);
    point_at(batch.mask, call.mask);
    point_at(batch.class_weight, call.class_weights);
    point_at(batch.out, call.losses);
    call.ignored_label = batch.described.ignore_label.value_or(0);
    call.ignores = batch.described.ignore_label.has_value();
    for (std::size_t i = 0; i < work.inputs.size(); ++i) {
        const array_argument* const gradient = work.array_of(i, true);
        call.in_place |= gradient != nullptr && gradient->rows.data == work.array_of(i, false)->rows.data;
    }
    call.classes = batch.classes;
    call.width = static_cast<unsigned>(batch.width);
    call.begin = static_cast<unsigned>(work.rows.begin);
    call.end = static_cast<unsigned>(work.rows.end);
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
/// still runs, to leave an empty result in the queue.
template <class Operands, std::size_t Numbers, class Kernel = void (*)(kernel_parameters<Operands, Numbers>)>
void launch_loss(Kernel by_thread, Kernel by_subwarp, Kernel by_warps, const replica_work& work,
                 const divisor_source& by) {
    const auto call = operands_of<Operands>(work, typename Operands::all_inputs{});
    const launch_config config(call.width, Operands::column_bytes,
                               [&] { return limits_for_wide_rows(by_warps, work.on.device); });
    const Kernel kernel = config.lanes == warp_size ? by_warps : config.lanes > 1 ? by_subwarp : by_thread;
    kernel_parameters<Operands, Numbers> given{
        call, config, {config, Operands::tile_sizes}, {}, &work.on.memory->own.result, by};
    for (std::size_t i = 0; i != Numbers; ++i) given.numbers[i] = static_cast<float>(work.numbers[i]);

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
                                    .stream = work.on.stream(),
                                    .attrs = &cluster,
                                    .numAttrs = config.blocks > 1 ? 1U : 0U};
    if (launch.dynamicSmemBytes > shared_default) raise_shared_limit(kernel, work.on.device);
    check(cudaLaunchKernelEx(&launch, kernel, given), "launching a loss");
}

/// Enqueues the count of the rows or their weights, into the queue's `count`.
template <class Operands>
void launch_count(const replica_work& work) {
    constexpr unsigned threads = 256;
    const auto call = operands_of<Operands>(work, typename Operands::all_inputs{});
    cudaLaunchConfig_t launch{};
    launch.gridDim = std::clamp(ceil_div(call.end - call.begin, threads), 1U, 512U);
    launch.blockDim = threads;
    launch.stream = work.on.stream();
    const bool by_weight = work.batch.described.by == divisor::weight;
    check(cudaLaunchKernelEx(&launch, count_rows<Operands>, call, by_weight, &work.on.memory->own.count),
          "launching a count");
}

/// The kernels of a program. nvcc writes a kernel's template arguments into a stub by the alias that they
/// came by, and a formula's type does not survive that. So the types are taken apart here, and spelt afresh.
template <class Program, std::size_t Numbers, class... Arrays>
struct program_kernels;

template <class Outputs, class Literals, encoded... Code, std::size_t Numbers, class... Arrays>
struct program_kernels<device_program<Outputs, Literals, Code...>, Numbers, Arrays...> {
    static void count(const replica_work& work) { launch_count<operands<Arrays...>>(work); }

    static void loss(const replica_work& work, const divisor_source& by) {
        using P = device_program<Outputs, Literals, Code...>;
        using Operands = operands<Arrays...>;
        launch_loss<Operands, Numbers>(&run_rows<P, subwarp<true>, Operands, Numbers>,
                                       &run_rows<P, subwarp<false>, Operands, Numbers>,
                                       &run_rows<P, multiwarp, Operands, Numbers>, work, by);
    }
};

}  // namespace xloss::detail::gpu
