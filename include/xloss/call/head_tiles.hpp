#pragma once

#include <cstddef>
#include <memory>

#include <xloss/call/call.hpp>

// What a back end knows of a call's heads: arrays that have no memory, and whose rows come a tile at a time.

namespace xloss::detail {

/// One replica's rows of the products. A sweep goes through them once, in order. Buffers and weights have the
/// type in which the call computes.
class head_tiles {
public:
    struct rows {
        void* data;
        std::ptrdiff_t stride;
    };

    virtual ~head_tiles() = default;

    /// Says that the next sweep reads a product, or writes its gradient.
    virtual void connect(const array_argument& product) = 0;

    /// `weigh(first)` fills in the `weights` of some rows, and returns how many. Those of weight 0 are dead.
    virtual void begin_sweep(function_ref<std::size_t(std::size_t)> weigh, const void* weights) = 0;

    /// Moves on to row `first`, and returns how many of `most` rows from there lie in one tile.
    virtual std::size_t advance(std::size_t first, std::size_t most) = 0;

    /// The next `count` rows of a product or of its gradient: in the tile if all are live, and else in
    /// `buffer`.
    virtual rows rows_of(const array_argument& product, std::size_t count, void* buffer) = 0;

    /// Takes those of a gradient, once the kernel has written them.
    virtual void take_gradient(const array_argument& product, std::size_t count, const void* buffer) = 0;

    virtual void end_sweep() = 0;
};

/// The rows [begin, end) of a call, which one replica computes.
struct head_request {
    const communicator& replica;
    std::size_t begin, end, width;
    axis_set columns;
    fastest order;
    std::size_t reserved_bytes;
    bool sweeps_again;  ///< whether the formula may read a row in several sweeps
};

class head_source {
public:
    virtual std::unique_ptr<head_tiles> open(const head_request& wanted) const = 0;

protected:
    ~head_source() = default;
};

}  // namespace xloss::detail
