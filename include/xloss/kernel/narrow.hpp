#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include <xloss/kernel/check.hpp>
#include <xloss/kernel/pass.hpp>
#include <xloss/kernel/prefetch.hpp>
#include <xloss/simd/simd.hpp>

namespace xloss::detail::XLOSS_ISA {

/// What the layouts for narrow rows share: a block whose elements have no gaps between them, `Transposed` or
/// not. An array that lies otherwise goes through a buffer.
///
/// `Single` promises a width of 1. A block is then one tile, and the kernel one loop.
template <class Frame, bool Transposed, bool Single = false>
class narrow_block {
protected:
    using P = typename Frame::program;
    using T = typename Frame::real;

public:
    /// The rows that are moved together. Transposed, their columns follow each other.
    using tile = std::conditional_t<Single, pass_lanes<P, T, 0>, simd::lanes<T, 4>>;

protected:
    /// A block this large stays in the first-level cache from one pass to the next. The odd tile keeps
    /// the blocks of two arrays out of the same sets.
    static constexpr std::size_t block_tiles =
        Single ? 1 : std::max(4096 / sizeof(tile) + 1, simd::max_columns);

    struct alignas(64) buffer {
        T data[block_tiles * tile::size];
    };

public:
    static constexpr bool is_one_loop = Single;
    using spilled_values = std::conditional_t<Single, row_values<P, T, tile::size>, row_values<P, T>>;

    /// Apart from the layout's own variables, so that those can stay in registers.
    struct memory {
        cells<buffer, typename Frame::dense_inputs> inputs;
        cells<buffer, typename Frame::dense_gradients> gradients;
        std::array<buffer, Frame::scratch_size> scratch;
    };

    /// The lanes of a block that must hold numbers.
    static XLOSS_INLINE std::size_t padded(std::size_t rows) {
        return Single ? tile::size : std::max(rows, tile::size);
    }
    static XLOSS_INLINE std::size_t width(const Frame& call) { return Single ? 1 : call.width; }

    /// Opens a block of whole tiles, or else of the last rows, and returns its size.
    XLOSS_INLINE std::size_t begin(const Frame& call, std::size_t first, std::size_t left) {
        const bool whole = left >= tile::size;
        const std::size_t rows = !whole   ? left
                                 : Single ? tile::size
                                          : std::min(block_rows_, left - left % tile::size);
        in_place_ = packed_ && whole;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            sources_[Input] = open<true>(call.template input<Input>(first), call.inputs[Input].stride, rows,
                                         width(call), get<Input>(memory_.inputs));
            if constexpr (Frame::template is_checked<Input>) {
                if (!simd::all_between_0_and(T{1}, sources_[Input], padded(rows) * width(call)))
                    check_input<Input>(found_, call, first, rows, 0, width(call));
            }
        });
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            targets_[Input] = open<Frame::template port_of<Input>::adds>(
                call.template gradient<Input>(first), call.gradients[Input].stride, rows, width(call),
                get<Input>(memory_.gradients));
        });
        return rows;
    }

protected:
    XLOSS_INLINE narrow_block(const Frame& call, const chunk<T>& rows, memory& buffers, bad_element& found)
        : memory_(buffers),
          found_(found),
          block_rows_(std::min(block_tiles / width(call) * tile::size, most_rows<T>)),
          prefetches_(!Single && rows.past_cache),
          packed_(!Transposed) {
        const auto stride = static_cast<std::ptrdiff_t>(width(call));
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            packed_ &= call.inputs[Input].stride == stride;
        });
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            packed_ &= call.gradients[Input].stride == stride;
        });
    }

    /// Runs a pass on the `V::size` elements from `offset`, in the registers `r`. `fetch` gives the row
    /// values and the column, and `weights` is read only for a gradient.
    template <int Pass, class V, class Ids, class Fetch>
    XLOSS_INLINE void step(registers<P, V, Ids>& r, std::size_t offset, [[maybe_unused]] const T* weights,
                           Fetch&& fetch) const {
        evaluate<pass_step(Pass)>(Ids{}, r, [&]<int Id>(index<Id> id) XLOSS_INLINE_LAMBDA {
            if constexpr (origin_of<P, Id, pass_step(Pass)> == origin::scratch) {
                return as_register<P, Id>(V::load(memory_.scratch[scratch_place<P, Id>].data + offset));
            } else if constexpr (instruction_of<P, Id>.code == op::element_input) {
                return V::load(sources_[instruction_of<P, Id>.index] + offset);
            } else {
                return as_register<P, Id>(fetch(id));
            }
        });
        each(members<P, group::spills, Pass>{}, [&]<int Id>(index<Id>) XLOSS_INLINE_LAMBDA {
            as_numbers<V>(get<Id>(r)).store(memory_.scratch[scratch_place<P, Id>].data + offset);
        });
        if constexpr (Frame::template writes_gradients<Pass>) {
            const auto dead = V::load(weights) == V(0);
            each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
                T* const target = targets_[Input] + offset;
                const V gradient = drop(dead, get<Frame::template gradient_id<Input>>(r));
                (Frame::template port_of<Input>::adds ? V::load(target) + gradient : gradient).store(target);
            });
        }
    }

    /// Fetches `Count` elements of the next block, in the arrays that are left to this pass.
    template <int Pass, std::size_t Count>
    XLOSS_INLINE void prefetch(const Frame& call, std::size_t first, std::size_t offset) const {
        if (!prefetches_) [[likely]]
            return;
        each(typename Frame::dense_inputs{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            if constexpr (prefetches<P>(Pass, Input, false))
                prefetch_lines<0, Count>(call.template input<Input>(first + block_rows_) + offset);
            if constexpr (P::inputs[Input].wanted && prefetches<P>(Pass, Input, true))
                prefetch_lines<1, Count>(call.template gradient<Input>(first + block_rows_) + offset);
        });
    }

    /// Moves the gradients that went to a buffer to their arrays.
    XLOSS_INLINE void close(const Frame& call, std::size_t first, std::size_t rows) const {
        each(typename Frame::dense_gradients{}, [&]<int Input>(index<Input>) XLOSS_INLINE_LAMBDA {
            auto* const target = call.template gradient<Input>(first);
            const std::ptrdiff_t stride = call.gradients[Input].stride;
            if (std::is_same_v<decltype(target), T* const> && in_place_) return;
            if constexpr (Transposed) {
                simd::store_columns(reinterpret_cast<tile*>(targets_[Input]), target, stride, rows,
                                    width(call));
            } else {
                simd::store_rows<tile>(targets_[Input], target, stride, rows, width(call));
            }
        });
    }

    const T* sources_[P::input_count];

private:
    /// Where the passes find a block of an array, which is read first if `Read`.
    template <bool Read, class S>
    XLOSS_INLINE auto open(S* first, std::ptrdiff_t stride, std::size_t rows, std::size_t width,
                           buffer& spare) const {
        using pointer = std::conditional_t<std::is_const_v<S>, const T*, T*>;
        if constexpr (std::is_same_v<S*, pointer>) {
            if (in_place_) return first;
        }
        if constexpr (Read && Transposed) {
            simd::load_columns(first, stride, rows, width, reinterpret_cast<tile*>(spare.data));
        } else if constexpr (Read) {
            simd::load_rows<tile>(first, stride, rows, width, spare.data);
        }
        return pointer{spare.data};
    }

    memory& memory_;
    bad_element& found_;
    std::size_t block_rows_;
    bool prefetches_;
    bool packed_;            ///< whether whole blocks of `T` can be worked where they lie
    bool in_place_ = false;  ///< whether this one is
    T* targets_[P::input_count];
};

}  // namespace xloss::detail::XLOSS_ISA
