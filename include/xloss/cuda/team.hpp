#pragma once

#include <xloss/cuda/cluster.hpp>
#include <xloss/cuda/formation.hpp>
#include <xloss/cuda/scalar.hpp>

// The threads that share a row. The grid's y axis runs over the rows, and its x axis is a cluster.

namespace xloss::detail::gpu {

/// Reduces over `lanes` neighbours.
template <op Code>
XLOSS_DEVICE scalar fold_lanes(scalar part, unsigned lanes) {
    return scalar(fold_warp(part.value, lanes,
                            [](float a, float b) { return execute<Code>(scalar(a), scalar(b)).value; }));
}

/// Part of a warp, or with `Solo` one thread.
template <bool Solo>
class narrow_team {
public:
    static constexpr bool solo = Solo, wide = false;

    XLOSS_DEVICE explicit narrow_team(const formation& form)
        : lanes_(Solo ? 1 : form.lanes), shift_(Solo ? 0 : lowest_bit(lanes_)) {}

    XLOSS_DEVICE unsigned lanes() const { return lanes_; }
    XLOSS_DEVICE unsigned lane() const { return threadIdx.x & (lanes_ - 1); }

    /// Whether this thread takes the row's loss to the sum. Of a wide team, one whole warp does.
    XLOSS_DEVICE bool adds() const { return lane() == 0; }

    XLOSS_DEVICE unsigned rows_in_block() const { return blockDim.x >> shift_; }
    XLOSS_DEVICE unsigned row_in_block() const { return threadIdx.x >> shift_; }
    XLOSS_DEVICE unsigned row_in_warp() const { return lane_in_warp() >> shift_; }
    XLOSS_DEVICE unsigned first_column() const { return 0; }

    XLOSS_DEVICE bool in_one_warp() const { return true; }
    XLOSS_DEVICE void sync(bool /*fence*/) const { __syncwarp(); }

    /// Replaces each thread's part of the reductions `Ids` by the row's total.
    template <class P, int... Ids, class Totals>
    XLOSS_DEVICE void reduce(indices<Ids...> /*list*/, [[maybe_unused]] Totals& parts) const {
        ((get<Ids>(parts) = fold_lanes<instruction_of<P, Ids>.code>(get<Ids>(parts), lanes_)), ...);
    }

private:
    unsigned lanes_;
    int shift_;
};

/// A warp, a block, or a cluster of blocks.
class wide_team {
public:
    static constexpr bool solo = false, wide = true;

    XLOSS_DEVICE explicit wide_team(const formation& form) : form_(form), warp_(warp_in_block()) {
        if (form.blocks > 1 && threadIdx.x == 0) cluster_mail::open();
    }

    XLOSS_DEVICE unsigned lanes() const { return warp_size; }
    XLOSS_DEVICE unsigned lane() const { return lane_in_warp(); }
    XLOSS_DEVICE bool adds() const { return rank() == 0; }

    XLOSS_DEVICE unsigned rows_in_block() const { return in_one_warp() ? blockDim.x / warp_size : 1; }
    XLOSS_DEVICE unsigned row_in_block() const { return in_one_warp() ? warp_ : 0; }
    XLOSS_DEVICE unsigned row_in_warp() const { return 0; }
    XLOSS_DEVICE unsigned first_column() const { return rank() * form_.slice; }

    XLOSS_DEVICE bool in_one_warp() const { return form_.warps == 1; }

    /// With `fence`, it also orders the team's accesses to device memory.
    XLOSS_DEVICE void sync(bool fence) const {
        if (form_.blocks > 1) return cluster_mail::sync(fence);
        in_one_warp() ? __syncwarp() : __syncthreads();
    }

    /// Replaces each thread's part of the reductions `Ids` by the row's total. A `sync` must come between one
    /// row's reductions and the next row's.
    template <class P, int... Ids, class Totals>
    XLOSS_DEVICE void reduce(indices<Ids...> /*list*/, [[maybe_unused]] Totals& parts) {
        ((get<Ids>(parts) = fold_lanes<instruction_of<P, Ids>.code>(get<Ids>(parts), warp_size)), ...);
        if (in_one_warp() || sizeof...(Ids) == 0) return;
        if (form_.blocks > 1) {
            if (lane() < form_.blocks)
                (mail_.send(lane(), board<Ids>() + rank(), get<Ids>(parts).value), ...);
            mail_.receive(form_.blocks * form_.warps * unsigned{sizeof...(Ids) * sizeof(float)});
        } else {
            if (lane() == 0) ((board<Ids>()[rank()] = get<Ids>(parts).value), ...);
            __syncthreads();
        }
        ((get<Ids>(parts) = collect<instruction_of<P, Ids>.code>(board<Ids>())), ...);
    }

private:
    XLOSS_DEVICE unsigned rank() const { return in_one_warp() ? 0 : blockIdx.x * form_.warps + warp_; }

    /// Every warp's part of one reduction. Each block has a copy.
    template <int Id>
    static XLOSS_DEVICE float* board() {
        __shared__ float parts[max_cluster_blocks * max_block_warps];
        return parts;
    }

    template <op Code>
    XLOSS_DEVICE scalar collect(const float* parts) const {
        scalar total(identity_of<Code, float>);
#pragma unroll 1
        for (unsigned i = lane(); i < form_.blocks * form_.warps; i += warp_size) {
            total = execute<Code>(total, scalar(parts[i]));
        }
        return fold_lanes<Code>(total, warp_size);
    }

    const formation& form_;
    unsigned warp_;
    cluster_mail mail_;
};

}  // namespace xloss::detail::gpu
