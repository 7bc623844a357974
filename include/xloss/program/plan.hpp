#pragma once

#include <cstddef>
#include <cstdint>

#include <xloss/formula/traits.hpp>

// How a formula that spans rows runs, as plain data. A sweep runs an ordinary kernel over every row, over
// every group, or once for the batch. Values pass from one sweep to another in temporaries. A phase is the
// sweeps between two collectives.

namespace xloss::detail {

inline constexpr int max_temporaries = 96, max_phases = 16;

/// A count of numbers, some of which come once for each column.
struct affine_size {
    std::size_t scalars = 0, columns = 0;

    constexpr std::size_t at(std::size_t width) const { return scalars + columns * width; }
    constexpr void grow(bool per_element) { ++(per_element ? columns : scalars); }
};

/// What fills a temporary. A scan gives a value for each group, and later its slopes, a tile at a time.
enum class origin : std::uint8_t { sweep, input, statistic, weight, group_size, scan, slopes };

/// A value for each row, for each group or for the batch, and perhaps for each column. None stores a number
/// for each element.
struct temporary {
    origin from = origin::sweep;
    grain rows = grain::batch;
    bool per_element = false;
    int input = 0;  ///< the number of the input that it copies, of a scan's parameter, or of the slopes' scan
    double literal = 0;   ///< the parameter of a scan, if that has no number
    affine_size place{};  ///< its offset among the batch's statistics, if it is one of them
};

/// What a kernel reads or writes. The reductions fill a temporary, but for `input_sum`, which adds up the
/// gradient of a scalar or a column input.
enum class port_use : std::uint8_t {
    unused,
    array,
    spill,  ///< the buffer of an input's gradient, while it holds a value for a later sweep
    temporary,
    scan,
    group_sum,
    group_max,
    batch_sum,
    batch_max,
    input_sum,
    value
};

constexpr bool is_callers_memory(port_use use) { return use == port_use::array || use == port_use::spill; }

struct port_link {
    port_use use = port_use::unused;
    int index = 0;  ///< of the input, or of the temporary

    constexpr bool operator==(const port_link&) const = default;
};

/// A kernel has inputs and their gradients. To it, any other result of a sweep is the gradient of an input
/// that it does not read.
struct sweep_port {
    bool per_element = false;
    port_link source{}, target{};
};

struct sweep {
    grain rows = grain::row;
    int phase = 0;
    bool has_value = false;
    bool has_columns = false;

    int port_count = 0;
    sweep_port ports[max_inputs]{};

    /// The temporaries that it takes as parameters, after the formula's numbers and the width.
    int scalar_count = 0;
    int scalars[max_temporaries]{};
};

struct plan {
    int temporary_count = 0;
    temporary temporaries[max_temporaries]{};

    /// The batch's statistics lie in one array, phase by phase: the sums of phase p from `statistics[2p]`,
    /// and its maxima from `statistics[2p + 1]`. The array is the same whichever gradients are wanted.
    int phases = 0;
    affine_size statistics[2 * max_phases + 1]{};

    std::size_t numbers = 0;        ///< those that the formula holds
    std::uint64_t fingerprint = 0;  ///< of the formula's instructions
};

}  // namespace xloss::detail
