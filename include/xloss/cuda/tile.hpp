#pragma once

#include <cstddef>

#include <xloss/cuda/copy.hpp>
#include <xloss/cuda/job.hpp>

namespace xloss::detail::gpu {

/// A warp's copy, in shared memory, of some columns of its rows. Memory is moved in aligned vectors and read
/// here by column, which keeps alignment out of the order of the sums.
///
/// A gradient whose elements have the size of its input's replaces them, and leaves in vectors too.
template <class Job, class Team>
class tile {
public:
    unsigned row = 0;    ///< this thread's, which may lie beyond the last
    unsigned begin = 0;  ///< the first column
    unsigned count = 0;  ///< the columns

    XLOSS_DEVICE tile(const Job& call, const tile_map<Job::input_count>& map, const Team& team)
        : call_(call), map_(map), team_(team) {
        if constexpr (in_bulk) bulk::open();
    }

    /// Starts loading. Follow it with `await`.
    XLOSS_DEVICE void load(unsigned first, unsigned columns) {
        const unsigned own = shared_address(tiles()) + threadIdx.x / warp_size * map_.bytes;
        begin = first;
        count = columns;
        crew<in_bulk>::hand_over();
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (Port::per_element) {
                const run whole = run_of(is_packed(input.values));
                const auto* const source = input.values[row - whole.rows_before] + begin;
                const unsigned start = own + map_.offsets[Input] +
                                       (team_.row_in_warp() - whole.rows_before) * map_.pitches[Input] +
                                       phase_of(source);
                starts_[Input] = start + whole.rows_before * count * Port::tile_size;
                asm volatile(""
                             : "+r"(starts_[Input]));  // or each loop derives it again from a slow register
                whole.by.fetch(at_shared<typename Port::element>(start), source, whole.count);
            }
        });
    }

    XLOSS_DEVICE void await() const { crew<in_bulk>::await_fetches(); }

    template <int Input>
    XLOSS_DEVICE scalar read(unsigned column) const {
        return scalar(widen(image<Input>()[column]));
    }

    /// Reads a column of each input that has columns. The compiler drops the loads that a pass does not use.
    XLOSS_DEVICE void read_inputs(unsigned column, scalar* elements) const {
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::per_element) elements[Input] = read<Input>(column);
        });
    }

    /// Sets an element of a gradient. That column of the input cannot be read afterwards.
    template <int Input>
    XLOSS_DEVICE void write(unsigned column, scalar slope) const {
        using port = typename Job::template port_at<Input>;
        if constexpr (replaces<port>()) {
            const auto stored = narrow<typename port::gradient>(slope.value);
            image<Input>()[column] = __builtin_bit_cast(typename port::element, stored);
        } else {
            get<Input>(call_.ports).write(row, begin + column, slope);
        }
    }

    XLOSS_DEVICE void clear_gradients() const {
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& /*input*/) {
            if constexpr (Port::per_element && Port::wanted && !Port::adds) {
#pragma unroll 1
                for (unsigned c = team_.lane(); c < live_count(); c += team_.lanes())
                    write<Input>(c, scalar(0));
            }
        });
    }

    /// Sends the gradients that `write` has left here to device memory.
    XLOSS_DEVICE void store() const {
        call_.each_port([&]<int Input, class Port>(index<Input>, const Port& input) {
            if constexpr (replaces<Port>()) {
                crew<in_bulk>::hand_over();
                const run whole = run_of(is_packed(input.values) && is_packed(input.slopes));
                const auto* const source =
                    at_shared<typename Port::gradient>(starts_[Input]) - whole.rows_before * count;
                whole.by.write_back(input.slopes[row - whole.rows_before] + begin, source, whole.count);
            }
        });
    }

private:
    static constexpr bool in_bulk = Team::wide && bulk::exists;

    template <class Port>
    static constexpr XLOSS_DEVICE bool replaces() {
        if constexpr (Port::per_element && Port::wanted && !Port::adds) {
            return sizeof(typename Port::gradient) == sizeof(typename Port::element);
        } else {
            return false;
        }
    }

    static XLOSS_DEVICE char* tiles() {
        extern __shared__ uint4 xloss_tiles[];
        return reinterpret_cast<char*>(xloss_tiles);
    }

    /// The base cancels. With `__cvta_shared_to_generic` in its place, nvcc 13.0 never finishes.
    template <class S>
    static XLOSS_DEVICE S* at_shared(unsigned address) {
        return reinterpret_cast<S*>(tiles() + (address - shared_address(tiles())));
    }

    template <int Input>
    XLOSS_DEVICE auto* image() const {
        return at_shared<typename Job::template port_at<Input>::element>(starts_[Input]);
    }

    XLOSS_DEVICE unsigned live_count() const { return row < call_.end ? count : 0; }

    /// Whether each thread has a row, and the rows have no gaps between them.
    template <class S>
    XLOSS_DEVICE bool is_packed(const strided<S>& rows) const {
        return Team::solo && rows.stride == static_cast<std::ptrdiff_t>(count);
    }

    /// The consecutive elements that this thread helps to copy.
    struct run {
        crew<in_bulk> by;
        unsigned rows_before;  ///< this thread's own
        unsigned count;
    };

    /// A team copies its own row, and a warp all its packed rows as one.
    XLOSS_DEVICE run run_of(bool packed) const {
        if (!packed) return {{team_.lane(), team_.lanes()}, 0, live_count()};
        const unsigned lane = lane_in_warp(), first = ::min(row - lane, call_.end);
        return {{lane, warp_size}, lane, ::min(call_.end - first, warp_size) * count};
    }

    const Job& call_;
    const tile_map<Job::input_count>& map_;
    Team team_;
    unsigned starts_[Job::input_count];  ///< the shared addresses of this thread's row
};

}  // namespace xloss::detail::gpu
