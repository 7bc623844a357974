#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include <xloss/call/head_tiles.hpp>
#include <xloss/head/class_factor.hpp>
#include <xloss/strategy/replica.hpp>

// A tile holds some live rows of each product, end to end. The kernel reads them there, and overwrites them
// with their gradient, which is then multiplied back. Products go a panel of classes at a time, so that a
// panel of the tile stays in the cache and weights of another type are converted in bounded memory.
//
//                 hidden          weights, transposed            tile
//     live rows [ . . . ]    x    [ panel | panel | ... ]   =   [ panel | panel | ... ]

namespace xloss::detail::XLOSS_ISA {

template <class T, matrix_library Library>
class product_tiles final : public head_tiles {
public:
    /// They take about `bytes` bytes. With `shared`, the threads of a process add to the same gradients.
    product_tiles(std::span<const product<T>> products, const head_request& wanted, std::size_t bytes,
                  bool shared)
        : products_(products),
          wanted_(wanted),
          shared_(shared && wanted.replica.count() > 1),
          classes_(products[0].classes()),
          stacked_(wanted.width / std::max<std::size_t>(classes_, 1)),
          pitch_(classes_ + (stacked_ == 1 && classes_ % 256 == 0 ? 16 : 0)),  // rows in different cache sets
          live_(wanted.begin, wanted.end),
          memory_(plan_memory(bytes)) {
        std::fill_n(ones(), capacity_ * stacked_, T{1});
        if (inside_run() && wanted.replica.count() > 1) one_thread_.emplace();
    }

    void connect(const array_argument& a) override {
        (a.is_gradient() ? state_of(a).writes : state_of(a).reads) = true;
    }

    void begin_sweep(function_ref<std::size_t(std::size_t)> weigh, const void* weights) override {
        if (tiles_ == 0) cut_into_tiles(weigh, static_cast<const T*>(weights));
        tile_ = 0;
        open_tile(wanted_.begin);
    }

    std::size_t advance(std::size_t first, std::size_t most) override {
        place_ += live_.count(row_, first);
        row_ = first;
        if (first == tile_end_) {
            close_tile();
            open_tile(first);
        }
        return std::min(most, tile_end_ - first);
    }

    rows rows_of(const array_argument& a, std::size_t count, void* buffer) override {
        T *const tile = next_rows(a), *const spread = static_cast<T*>(buffer);
        if (are_live(count)) return {tile, static_cast<std::ptrdiff_t>(row_pitch())};
        const std::size_t width = wanted_.width;
        if (!a.is_gradient()) {
            live_.each_run(
                row_, row_ + count, 1,
                [&](std::size_t row, std::size_t /*count*/, std::size_t place) {
                    std::copy_n(tile + place * row_pitch(), width, spread + (row - row_) * width);
                },
                [&](std::size_t row) { std::fill_n(spread + (row - row_) * width, width, T{0}); });
        }
        return {spread, static_cast<std::ptrdiff_t>(width)};
    }

    void take_gradient(const array_argument& a, std::size_t count, const void* buffer) override {
        if (are_live(count)) return;
        live_.each_run(
            row_, row_ + count, 1,
            [&, tile = next_rows(a)](std::size_t row, std::size_t /*count*/, std::size_t place) {
                std::copy_n(static_cast<const T*>(buffer) + (row - row_) * wanted_.width, wanted_.width,
                            tile + place * row_pitch());
            },
            [](std::size_t /*row*/) {});
    }

    void end_sweep() override {
        close_tile();
        for (state& s : states_) {
            for (std::size_t turn = tiles_ * slices(); takes_turns(s) && turn < most_turns_; ++turn)
                end_turn();
            s.reads = s.writes = false;
        }
    }

private:
    /// A product of fewer rows is slower, and one of more rows or classes is no quicker.
    static constexpr std::size_t few_rows = 256, most_rows = 1024, most_panel_classes = 2048;

    struct state {
        const product<T>* of;
        std::size_t hidden, tiles;  ///< where its buffers lie in the memory
        std::size_t kept = 0;       ///< how many of the first tiles are still in their slots
        bool reads = false, writes = false;
        blas_matrix<T> first_factor{};  ///< the tile's rows of it
    };

    state& state_of(const array_argument& a) {
        return *std::ranges::find_if(states_, [&](const state& s) { return a.belongs_to(*s.of->hidden); });
    }

    std::size_t row_pitch() const { return pitch_ * stacked_; }
    bool are_live(std::size_t count) const { return live_.count(row_, row_ + count) == count; }

    /// Lays out the buffers, and returns their size. A formula that sweeps again gets as many slots for tiles
    /// as fit, so that all but the last hold their tile from one sweep to the next.
    std::size_t plan_memory(std::size_t bytes) {
        std::size_t depth = 1, depths = 0;
        for (const product<T>& each : products_) {
            depth = std::max(depth, each.depth());
            depths += each.depth();
        }
        // A sixteenth is for a panel, and another for the feeder and the library.
        const std::size_t sixteenth = (bytes - std::min(wanted_.reserved_bytes, bytes / 2)) / sizeof(T) / 16;
        const std::size_t rows_here = wanted_.end - wanted_.begin;
        const std::size_t per_tile = products_.size() * row_pitch(), beside = (depths + depth + 1) * stacked_;
        panel_ = std::min(std::clamp<std::size_t>(sixteenth / depth, 16, most_panel_classes), classes_);
        const std::size_t room = 14 * sixteenth, fitting = room / std::max<std::size_t>(per_tile + beside, 1);
        const std::size_t best =
            wanted_.sweeps_again ? std::clamp(fitting / 8, few_rows, most_rows) : most_rows;
        capacity_ = std::max<std::size_t>(std::min({fitting, best, rows_here}), 1);
        if (wanted_.sweeps_again && capacity_ == best) {
            slots_ = std::min((room / capacity_ - beside) / std::max<std::size_t>(per_tile, 1),
                              divide_up(rows_here, capacity_));
        }

        std::size_t size = 0;
        const auto place = [&](std::size_t count) {
            return std::exchange(size, size + (divide_up(count, live_rows::slack) + 1) * live_rows::slack);
        };
        place(capacity_ * stacked_);  // the ones
        hidden_gradient_ = place(capacity_ * stacked_ * depth);
        spare_ = place(panel_ * depth);
        for (const product<T>& each : products_) {
            const std::size_t hidden = place(capacity_ * stacked_ * each.depth());
            states_.push_back({&each, hidden, place(slots_ * capacity_ * row_pitch())});
        }
        return size;
    }

    static std::size_t divide_up(std::size_t a, std::size_t b) { return (a + b - 1) / b; }

    /// Finds the live rows, and shares them out evenly. There is always a tile, since its products clear the
    /// gradients.
    void cut_into_tiles(function_ref<std::size_t(std::size_t)> weigh, const T* weights) {
        for (std::size_t row = wanted_.begin; row < wanted_.end;) {
            for (std::size_t i = 0, count = weigh(row); i < count; ++i) live_.set(row++, weights[i] != 0);
        }
        const std::size_t live = live_.count(wanted_.begin, wanted_.end);
        const std::size_t even = divide_up(live, std::max<std::size_t>(divide_up(live, capacity_), 1));
        tile_rows_ = std::clamp<std::size_t>(divide_up(even, 16) * 16, 1, capacity_);
        tiles_ = std::max<std::size_t>(divide_up(live, tile_rows_), 1);
        if (shared_) most_turns_ = wanted_.replica.sum(largest{tiles_ * slices()}, "a head's tiles").value;
    }

    T* ones() const { return memory_.data(); }

    T* slot_of(const state& s) const {
        const bool in_own_slot = !s.writes || tile_ < s.kept;
        return memory_.data() + s.tiles +
               std::min(in_own_slot ? tile_ : slots_, slots_ - 1) * capacity_ * row_pitch();
    }
    T* next_rows(const array_argument& a) { return slot_of(state_of(a)) + place_ * row_pitch(); }

    blas_matrix<T> tile_of(const state& s) const {
        return {slot_of(s), height_, classes_, std::max<std::size_t>(pitch_, 1)};
    }

    /// What a factor is multiplied by. For the bias that is a column of ones.
    blas_matrix<T> partner_of(const state& s, const class_factor<T>& factor) const {
        return factor.is_bias() ? blas_matrix<T>::dense(ones(), height_, 1) : s.first_factor;
    }

    /// An array with a row for each of the batch's, as this call numbers them.
    array_argument as_batch_rows(const array_argument& a, std::size_t depth) const {
        array_argument rows_in_order = reference_to(a);
        rows_in_order.rows = a.as_rows(wanted_.columns, stacked_ * depth, wanted_.order);
        return rows_in_order;
    }

    /// The tile's rows of such an array, if all are live and the library can take them where they lie.
    std::optional<blas_matrix<T>> in_place(const array_argument& a) const {
        if (stacked_ != 1 || height_ != tile_end_ - tile_begin_) return std::nullopt;
        return matrix_in_place<T>(a, tile_begin_, height_);
    }

    void open_tile(std::size_t first) {
        std::size_t live = 0;
        for (tile_end_ = first; tile_end_ < wanted_.end && (live < tile_rows_ || !live_[tile_end_]);
             ++tile_end_)
            live += live_[tile_end_] ? 1U : 0U;
        tile_begin_ = row_ = first;
        place_ = 0;
        height_ = live * stacked_;

        for (state& s : states_) {
            const bool computes = s.reads && tile_ >= s.kept;
            if (!computes && !s.writes) continue;
            const array_argument hidden = as_batch_rows(*s.of->hidden, s.of->depth());
            const auto stored = in_place(hidden);
            s.first_factor =
                stored.value_or(blas_matrix<T>::dense(memory_.data() + s.hidden, height_, s.of->depth()));
            if (!stored) live_.gather(hidden, first, tile_end_, s.first_factor.data);
            each_chunk(0, computes ? classes_ : 0, panel_, [&](std::size_t column, std::size_t count) {
                for (const class_factor<T>& factor : s.of->factors) {
                    Library::multiply(partner_of(s, factor), factor.rows(column, count, spare()).transposed(),
                                      tile_of(s).some_columns(column, count), factor.is_bias());
                }
            });
        }
    }

    void close_tile() {
        for (state& s : states_) {
            if (s.writes) multiply_back(s);
            const bool stays = tile_ + 1 < slots_ || tiles_ <= slots_;
            if (s.reads && !s.writes && stays && s.kept == tile_) ++s.kept;
        }
        ++tile_;
    }

    /// Threads that share the gradients take the slices of the classes in turn, each beginning with its own.
    /// So no two write to one at once, and the order of the sums is the same on every run.
    void multiply_back(const state& s) {
        std::optional<array_argument> gradient;
        if (s.of->hidden_gradient != nullptr) gradient = as_batch_rows(*s.of->hidden_gradient, s.of->depth());
        auto stored = gradient ? in_place(*gradient) : std::nullopt;
        if (stored && stored->data == s.first_factor.data)
            stored.reset();  // later panels need the first factor
        const auto by_hidden =
            stored.value_or(blas_matrix<T>::dense(memory_.data() + hidden_gradient_, height_, s.of->depth()));
        bool has_begun = stored && gradient->is == role::add_grad;

        const std::size_t turns = takes_turns(s) ? slices() : 1;
        for (std::size_t turn = 0; turn < turns; ++turn) {
            const auto multiply_panel = [&](std::size_t column, std::size_t count) {
                const blas_matrix<T> panel = tile_of(s).some_columns(column, count);
                if (gradient) {
                    Library::multiply(panel, s.of->factors[0].rows(column, count, spare()), by_hidden,
                                      std::exchange(has_begun, true));
                }
                for (const class_factor<T>& factor : s.of->factors) {
                    if (!factor.sums()) continue;
                    Library::multiply(panel.transposed(), partner_of(s, factor),
                                      factor.sums()->some_rows(column, count),
                                      factor.adds() || tile_ != 0 || turn != 0);
                }
            };
            const split slice(classes_, (wanted_.replica.local_index() + turn) % turns, turns);
            each_chunk(slice.begin(), slice.end(), panel_, multiply_panel);
            if (takes_turns(s)) end_turn();
        }
        if (gradient && !stored) live_.scatter(*gradient, tile_begin_, tile_end_, by_hidden.data);
    }

    T* spare() const { return memory_.data() + spare_; }

    std::size_t slices() const { return wanted_.replica.local_count(); }

    bool takes_turns(const state& s) const {
        return shared_ && s.writes && std::ranges::any_of(s.of->factors, [](const auto& factor) {
                   return factor.sums().has_value();
               });
    }

    void end_turn() const { wanted_.replica.template barrier<product<T>>("a head's gradient"); }

    struct largest {
        std::size_t value;
        void operator+=(const largest& other) { value = std::max(value, other.value); }
    };

    std::span<const product<T>> products_;
    head_request wanted_;
    bool shared_;
    std::size_t classes_;
    std::size_t stacked_;  // the rows of a product in one row of the batch
    std::size_t pitch_;
    live_rows live_;

    std::vector<state> states_;
    std::size_t capacity_ = 1, slots_ = 1, panel_ = 1;  // in rows of the batch, tiles, and classes
    std::size_t hidden_gradient_ = 0, spare_ = 0;
    simd::scratch<T> memory_;
    std::optional<typename Library::one_thread> one_thread_;

    std::size_t tiles_ = 0, tile_rows_ = 0, most_turns_ = 0;
    std::size_t tile_ = 0, tile_begin_ = 0, tile_end_ = 0, height_ = 0;
    std::size_t row_ = 0, place_ = 0;  // the next row, and the live ones before it in the tile
};

}  // namespace xloss::detail::XLOSS_ISA
