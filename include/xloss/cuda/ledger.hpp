#pragma once

#include <xloss/cuda/page.hpp>

namespace xloss::detail::gpu {

/// What the latest kernel reported, in device memory. A kernel adds to one page and clears the other for the
/// next kernel, so nothing has to run before it, and a graph may replay it any number of times.
struct ledger {
    unsigned arrivals;  ///< its top bit names the next kernel's page, and flips once all blocks have started
    page pages[2];

    const page& latest() const { return pages[1 - (arrivals >> 31U)]; }
};

/// A block's entry in a ledger. All its threads construct it and close it, and report to it in between.
class entry {
public:
    XLOSS_DEVICE explicit entry(ledger& book) : book_(book) {
        if (threadIdx.x == 0) {
            const unsigned others = gridDim.x * gridDim.y - 1;
            arrival_ = atomicAdd(&book.arrivals, in_first_block() ? (1U << 31U) - others : 1);
        }
        if (warp_in_block() == 0) local().clear();
        __syncthreads();
    }

    XLOSS_DEVICE page* operator->() const { return &local(); }

    /// Adds a term that the whole warp holds.
    XLOSS_DEVICE void add_once(float term) {
        const auto [bin, units] = local().split(term);
        if (lane_in_warp() == bin) units_ += units;
    }

    /// Adds each thread's term, a bin at a time. The whole warp calls it.
    XLOSS_DEVICE void add_each(float term) {
        const auto [bin, units] = local().split(term);
        for (unsigned left = __ballot_sync(whole_warp, units != 0); left != 0;) {
            const unsigned next = __shfl_sync(whole_warp, bin, lowest_bit(left));
            const long long total = sum_warp_exactly(bin == next ? units : 0);
            if (lane_in_warp() == next) units_ += total;
            left &= __ballot_sync(whole_warp, bin != next);
        }
    }

    XLOSS_DEVICE void close() const {
        if (units_ != 0) atomicAdd(&local().bins[lane_in_warp()], static_cast<page::word>(units_));
        __syncthreads();
        if (warp_in_block() != 0) return;
        const unsigned current = __shfl_sync(whole_warp, arrival_, 0) >> 31U;
        book_.pages[current].merge(local());
        if (in_first_block()) book_.pages[1 - current].clear();
    }

    static XLOSS_DEVICE bool in_first_block() { return blockIdx.x == 0 && blockIdx.y == 0; }

private:
    static XLOSS_DEVICE page& local() {
        __shared__ page of_block;
        return of_block;
    }

    ledger& book_;
    unsigned arrival_ = 0;
    long long units_ = 0;  ///< the warp's sum so far, in this lane's bin
};

/// The total of some ledgers whose terms are finite and not negative. A whole warp calls it. It is rounded,
/// but from bins that are the same however the terms were shared out.
XLOSS_DEVICE double total_of(const ledger* books, unsigned count) {
    const unsigned i = lane_in_warp();
    page::word units = 0;
#pragma unroll 1
    for (unsigned b = 0; b < count; ++b) units += books[b].pages[0].bins[i] + books[b].pages[1].bins[i];
    const double unit = __hiloint2double((1023 + page::exponent_of(i)) << 20, 0);
    return sum_warp(__dmul_rn(static_cast<double>(units), unit));
}

}  // namespace xloss::detail::gpu
