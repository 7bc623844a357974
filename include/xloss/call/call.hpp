#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include <xloss/array/staged.hpp>
#include <xloss/call/signature.hpp>
#include <xloss/call/statistics.hpp>
#include <xloss/reduction/share.hpp>
#include <xloss/strategy/communicator.hpp>
#include <xloss/support/function_ref.hpp>

// The description of a call. Every front end fills one in, and the driver runs it. Nothing here depends on a
// formula or an instruction set, so a description may cross from one library to another.

namespace xloss::detail {

/// An array that a call reads or writes.
struct array_argument : typed_name, staged_bytes {
    template <class... Source>
    XLOSS_PER_ISA array_argument(const typed_name& key, const Source&... source)
        : typed_name(key), staged_bytes(source...) {}

    bool stays_on_host = false;  ///< whether it is a scalar's number, in a call on a GPU

    // The driver sets these.
    strided_rows rows{};
    std::size_t repeat = 1;  ///< how many consecutive rows of the batch each of them serves
};

/// The element types with which a kernel reads an input and writes its gradient.
struct port_type {
    dtype element;
    bool has_gradient;
    dtype gradient;
    bool adds;

    /// Whether it reads or writes an array's elements without conversion.
    bool takes_as_stored(const array_argument& a) const {
        return a.is == role::input ? a.type == element
                                   : a.type == gradient && (a.is == role::add_grad) == adds;
    }
};

class head_source;

using replica_function = function_ref<void(const communicator&)>;

/// Where a call runs.
struct execution_context {
    const communicator* replica = nullptr;  ///< whose shard the arrays are; none on one device
    bool shared = false;  ///< whether every replica passes the same arrays, and takes a part

    /// A strategy that shards the arrays, the communicator of its processes, and its `run`.
    topology* strategy = nullptr;
    const communicator* processes = nullptr;
    void (*run)(topology&, replica_function) = nullptr;

    const normaliser* step = nullptr;             ///< the divisor of a step that has been counted
    const step_statistics* statistics = nullptr;  ///< and its statistics
    statistics_counter* counter = nullptr;        ///< for `loss.count`: where those are added up

    const communicator& peers() const { return replica != nullptr ? *replica : single_device; }
};

struct call {
    XLOSS_PER_ISA call(divisor divides_by, const execution_context& context)
        : by(divides_by), where(context) {}

    divisor by;
    execution_context where;
    std::span<array_argument> arrays;

    std::optional<std::int64_t> ignore_label, global_batch, example_axes, class_axis, head_bytes;
    std::optional<std::size_t> planned;  ///< the first-axis entries of the whole step
    double grad_scale = 1;
    running_mean* running = nullptr;

    /// For the backward pass of `NONE`, whose weights hold the upstream gradient: they may be any numbers.
    /// The forward pass has checked the arguments.
    bool signed_weights = false;

    /// First-axis entries from this one on are padding, and are masked.
    std::size_t padding_begins = SIZE_MAX;

    /// For a call that returns a value for each row: makes a row-major array of a shape, in its precision.
    function_ref<void*(const shape&)> make_values;

    /// What computes the arrays that are products, if there are any.
    const head_source* heads = nullptr;

    /// Whether its arrays lie on a device. The host then reads no element and waits for nothing, so a divisor
    /// that depends on them is the back end's to count, and the sum comes later.
    bool on_device = false;

    bool wants_loss = false;  ///< whether its rows are a whole batch, whose loss it returns

    // The driver sets these.
    share result;
    double loss = 0;
};

}  // namespace xloss::detail
