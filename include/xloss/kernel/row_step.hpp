#pragma once

#include <cstddef>
#include <utility>

#include <xloss/kernel/pass.hpp>

// The steps that run once a row. In every layout they have one row in each lane, and they exchange values
// with the passes through an array of `row_spill`:
//
//                  row 0  row 1  row 2  ...
//     place 0    [  max    max    max   ... ]    written by a pass, read by the next row step
//     place 1    [  1/sum  1/sum  1/sum ... ]    written by a row step, read by the next pass

namespace xloss::detail::XLOSS_ISA {

/// The most rows in a block.
template <class T>
inline constexpr std::size_t most_rows = 32 * simd::lanes<T>::size;

/// One spilled value for each row of a block. The extra cache line keeps two of them out of the same sets.
template <class T>
struct alignas(64) row_spill {
    T data[most_rows<T> + 64 / sizeof(T)];
};

/// The rows that a row step takes at once.
template <class T>
using row_vector = simd::lanes<T, 2>;

/// The loads and stores of a row step, for the `V::size` rows from `first + lane` in a block from `first`.
template <class V, std::size_t Parameters>
class row_io {
    using T = typename V::value_type;
    static_assert(V::size <= max_block_rows);

public:
    XLOSS_INLINE row_io(const chunk<T>& rows, std::size_t first, row_spill<T>* spills)
        : row_io(rows, first, spills, std::make_index_sequence<Parameters>{}) {}

    XLOSS_INLINE V parameter(int number) const { return V(parameters_[number]); }
    XLOSS_INLINE V width() const { return V(width_); }
    XLOSS_INLINE V divide_by_width(const V& x) const { return width_ == 1 ? x : x / width(); }
    XLOSS_INLINE V weight() const { return V::load(weights_ + lane); }
    XLOSS_INLINE V seed() const { return weight() * V(scale_); }
    XLOSS_INLINE V row_value(int place) const { return V::load(spills_[place].data + lane); }
    XLOSS_INLINE void spill(int place, const V& x) const { x.store(spills_[place].data + lane); }

    template <int Input>
    XLOSS_INLINE V row_input() const {
        return V::load(static_cast<const T*>(rows_.inputs[Input].data) + first_ + lane);
    }

    template <int Input>
    XLOSS_INLINE void write_row_gradient(const V& x) const {
        drop(weight() == V(0), x).store(static_cast<T*>(rows_.gradients[Input].data) + first_ + lane);
    }

    XLOSS_INLINE void write_value(const V& x) const {
        const V w = weight();
        drop(w == V(0), fma(w, x, V(0))).store(values_ + lane);  // adding 0 turns a loss of -0 into 0
    }

    std::size_t lane = 0;

private:
    template <std::size_t... I>
    XLOSS_INLINE row_io(const chunk<T>& rows, std::size_t first, row_spill<T>* spills,
                        std::index_sequence<I...> /*parameters*/)
        : rows_(rows),
          first_(first),
          spills_(spills),
          weights_(rows.weights + first),
          values_(rows.values + first),
          parameters_{static_cast<T>(rows.parameters[I])...},
          width_(static_cast<T>(static_cast<std::ptrdiff_t>(rows.width))),
          scale_(rows.scale) {}

    const chunk<T>& rows_;
    std::size_t first_;
    row_spill<T>* spills_;
    const T* weights_;
    T* values_;
    T parameters_[Parameters + 1];
    T width_, scale_;
};

/// Runs a row step on the block of `size` rows from `first`. It is not inlined, so that the layouts share it.
template <class Statements, std::size_t Parameters, class T>
[[gnu::noinline]] void run_row_step(const chunk<T>& rows, std::size_t first, std::size_t size,
                                    row_spill<T>* spills) {
    using V = row_vector<T>;
    for (row_io<V, Parameters> io(rows, first, spills); io.lane < size; io.lane += V::size)
        run_statements<V, local_vectors>(Statements{}, &io);
}

/// Sets the `Sums` of a conditional stage to 0, and returns whether that is right for the whole block,
/// because none of its rows meets one of their conditions.
template <class... Sums, class T>
XLOSS_INLINE bool skip_stage(mp::mp_list<Sums...> /*list*/, const T* weights, std::size_t rows,
                             row_spill<T>* spills) {
    using V = simd::lanes<T>;
    for (std::size_t lane = 0; lane < rows; lane += V::size) {
        const V met = (V::load(spills[Sums::a].data + lane) + ...);
        (V(0).store(spills[Sums::index].data + lane), ...);
        const auto counts = (V::iota() < count_in<V>(rows - lane)) & (V::load(weights + lane) != V(0));
        if (any(counts & (met > V(0)))) return false;
    }
    return true;
}

}  // namespace xloss::detail::XLOSS_ISA
