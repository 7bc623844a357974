#pragma once

#include <algorithm>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <numeric>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/call/checked_call.hpp>
#include <xloss/head/tiles.hpp>
#include <xloss/support/float_environment.hpp>

// Turns a call on the factors of heads into one on their products, which the driver runs as any other. What
// crosses replicas happens around that: candidates are gathered before it, and their gradient is returned
// after.

namespace xloss::detail::XLOSS_ISA {

inline constexpr std::int64_t default_head_bytes = 64'000'000;

template <class T, matrix_library Library>
class lowered_call final : public head_source {
public:
    /// Runs `c` with `run`. Its arrays are the `given` ones.
    static void run(call& c, std::vector<array_argument> given, function_ref<void()> run) {
        const default_environment environment;
        lowered_call lowered(c, std::move(given));
        run();
        for (const product<T>& each : lowered.products_) {
            for (const class_factor<T>& factor : each.factors) factor.finish();
        }
    }

    lowered_call(const lowered_call&) = delete;
    lowered_call& operator=(const lowered_call&) = delete;

private:
    /// What the owners of the candidates tell each other.
    struct shard_form {
        std::size_t rows, depth;
        bool has_gradient;
    };

    lowered_call(call& c, std::vector<array_argument> given)
        : call_(c),
          original_(c.arrays),
          given_(std::move(given)),
          owners_(c.where.strategy != nullptr ? *c.where.processes
                  : c.where.shared            ? single_device
                                              : c.where.peers()) {
        if (c.head_bytes.value_or(1) <= 0) fail("head_bytes is ", *c.head_bytes, ", but must be positive");
        check_overlaps(given_);
        const bool is_paired = find(head_part::diagonal) != nullptr;
        if (is_paired || find(head_part::candidates) != nullptr) refuse_part_of_batch(is_paired);
        for (const array_argument& a : given_) {
            if (a.is_factor() && !is_real(a.type))
                fail(a, " holds integers, but a head is made of real numbers");
            if (a.is == role::input && a.part == head_part::hidden) check_shapes(a);
        }
        if (is_paired) number_rows();

        for (array_argument& a : given_) {
            if (a.part == head_part::none) arrays_.push_back(reference_to(a));
            if (a.part == head_part::diagonal)
                arrays_.emplace_back(typed_name{a, dtype::i64}, labels_.data(), row_major({labels_.size()}),
                                     sizeof(std::int64_t));
            if (a.is == role::input && a.part == head_part::hidden) add_product(a, is_paired);
        }
        c.arrays = arrays_;
        if (!products_.empty()) c.heads = this;
    }

    ~lowered_call() {
        call_.arrays = original_;
        call_.heads = nullptr;
    }

    std::unique_ptr<head_tiles> open(const head_request& wanted) const override {
        return std::make_unique<product_tiles<T, Library>>(
            products_, wanted, static_cast<std::size_t>(call_.head_bytes.value_or(default_head_bytes)),
            call_.where.strategy != nullptr);
    }

    /// A part of any head, or of the one that `of` belongs to.
    array_argument* find(head_part part, const parameter_name* of = nullptr, bool gradient = false) {
        const auto found = std::ranges::find_if(given_, [&](const array_argument& a) {
            return a.part == part && a.is_gradient() == gradient && (of == nullptr || a.belongs_to(*of));
        });
        return found != given_.end() ? &*found : nullptr;
    }

    array_argument& second_of(const array_argument& hidden) {
        array_argument* const weights = find(head_part::weights, &hidden);
        array_argument* const second = weights != nullptr ? weights : find(head_part::candidates, &hidden);
        if (second == nullptr) fail("missing argument: ", hidden.as(head_part::weights));
        return *second;
    }

    std::size_t class_axis(const array_argument& a) const {
        return class_axis_of(a, a.shape(), call_.class_axis.value_or(-1));
    }

    static constexpr const char* whole_batch =
        "the negatives of pairwise are those of one call, and diagonal numbers that call's rows. Embed all "
        "the micro-batches, and call the loss once with no step";

    void refuse_part_of_batch(bool is_paired) const {
        const execution_context& where = call_.where;
        if (where.counter != nullptr) fail<std::logic_error>("count takes no pairs: ", whole_batch);
        if (where.replica == nullptr && where.strategy == nullptr && inside_run()) {
            fail<std::logic_error>(
                "a one_device loss with ", is_paired ? "diagonal" : "pairwise",
                " was called inside run, where it would see this replica's rows alone. Name "
                "the strategy in make_loss, and pass the replica");
        }
    }

    void check_shapes(const array_argument& hidden) {
        const array_argument &second = second_of(hidden), *const bias = find(head_part::bias, &hidden);
        const auto mismatch = [](const array_argument& a, const array_argument& model,
                                 const auto&... needed) {
            fail(a, " has the shape ", a.shape(), ", but ", model, " has the shape ", model.shape(),
                 ", so it needs ", needed...);
        };
        if (hidden.shape().rank() < 2)
            mismatch(hidden, second, "an axis of rows and one of features, as in [1, H]");
        if (call_.example_axes == 0) fail("example_axes = 0 would cut the rows of a head apart");
        const std::size_t depth = hidden.shape()[class_axis(hidden)];
        if (second.shape().rank() != 2 || second.shape()[1] != depth) {
            const bool is_transposed = second.shape().rank() == 2 && second.shape()[0] == depth;
            mismatch(second, hidden, "[V, ", depth, "]: a row for each of V classes",
                     is_transposed ? ". Pass its transpose, which need not be copied" : "");
        }
        if (depth > INT_MAX / 2 || second.shape()[0] > INT_MAX / 2)
            fail(second, " has the shape ", second.shape(), ", and a head takes lengths below 2^30");
        if (bias != nullptr && bias->shape() != second.shape().first(1))
            mismatch(*bias, second, second.shape().first(1), ": one number a class");
        for (const array_argument& a : given_) {
            if (a.is_gradient() && a.belongs_to(hidden) && a.shape() != find(a.part, &a)->shape())
                mismatch(a, *find(a.part, &a), "the same: size the buffer before the call");
        }
    }

    /// A collective. Gives each row the number of its pair. Beside candidates, a masked row has none.
    void number_rows() {
        const auto model = std::ranges::find_if(given_, [](const array_argument& a) {
            return a.is == role::input && a.spans == extent::elements;
        });
        if (model == given_.end()) fail("diagonal needs an input with a number for each element");
        if (model->shape().rank() != 2)
            fail(*model, " has the shape ", model->shape(),
                 ", but diagonal needs two axes: a row for each pair");
        const std::size_t rows = model->shape()[1 - class_axis(*model)];

        pairs_ = live_rows(0, rows);
        for (array_argument& a : given_) {
            if (a.part == head_part::candidates && a.shape()[0] != rows) {
                fail(a, " has the shape ", a.shape(), ", but ", *model, " has the shape ", model->shape(),
                     ", and diagonal pairs their rows. For further candidates, give each row's match as a "
                     "label");
            }
            // The driver refuses a mask of another shape.
            if (a.is != role::mask || find(head_part::candidates) == nullptr ||
                (a.shape() != shape{rows} && a.shape().rank() != 0))
                continue;
            a.rows = a.as_rows(axes_from(shape::max_rank), 1);
            for (std::size_t row = 0; row < rows; ++row)
                pairs_.set(row, integer_at(a, a.shape().rank() == 0 ? 0 : row) != 0);
        }

        std::size_t next = 0, all_rows = 0;
        const auto counts = owners_.all_gather(std::array{rows, pairs_.count(0, rows)});
        for (std::size_t r = 0; r < counts.size(); ++r) {
            all_rows += counts[r][0];
            next += r < owners_.index() ? counts[r][1] : 0;
        }
        const normaliser* const step = call_.where.step;
        if (step != nullptr && step->is_uncounted)
            fail<std::logic_error>("under SUM a step does not know its rows, and ", whole_batch);
        if (const std::size_t needed = call_.planned.value_or(step != nullptr ? step->rows.value_or(0) : 0);
            needed > all_rows)
            fail<std::logic_error>("this call has ", all_rows, " of its step's ", needed, " rows, but ",
                                   whole_batch);
        for (std::size_t row = 0; row < rows; ++row)
            labels_.push_back(pairs_[row] ? static_cast<std::int64_t>(next++) : 0);
    }

    /// A collective.
    class_factor<T> gather(array_argument& candidates, array_argument* gradient, bool is_paired) const {
        const std::size_t rows = candidates.shape()[0];
        live_rows kept = is_paired ? pairs_ : live_rows(0, rows);
        const shard_form mine{kept.count(0, rows), candidates.shape()[1], gradient != nullptr};
        std::vector<std::size_t> starts{0};
        for (const shard_form& other : owners_.all_gather(mine)) {
            if (other.depth != mine.depth)
                fail(candidates, " has rows of ", mine.depth, " numbers here, and of ", other.depth,
                     " on another replica");
            if (other.has_gradient != mine.has_gradient) {
                fail<std::logic_error>("some replicas ask for the gradient of ", candidates,
                                       " and others do not. Each adds to the others', so all must ask");
            }
            starts.push_back(starts.back() + other.rows);
        }
        if (owners_.count() == 1 && mine.rows == rows && rows != 0)
            return {candidates, gradient, single_device};
        // Masked rows need a column too.
        return {candidates, gradient, owners_, std::move(kept), std::move(starts), is_paired ? 1U : 0U};
    }

    void add_product(array_argument& hidden, bool is_paired) {
        product<T>& made =
            products_.emplace_back(product<T>{&hidden, find(head_part::hidden, &hidden, true), {}});
        const array_argument* gradient = made.hidden_gradient;
        for (array_argument* const a : {&second_of(hidden), find(head_part::bias, &hidden)}) {
            if (a == nullptr) continue;
            array_argument* const own = find(a->part, a, true);
            // A replica's gradient is its part, and a call that shards gives the whole.
            made.factors.push_back(
                a->part == head_part::candidates
                    ? gather(*a, own, is_paired)
                    : class_factor<T>(*a, own, call_.where.strategy ? owners_ : single_device));
            if (own != nullptr) gradient = own;
        }

        shape whole = hidden.shape();
        whole[class_axis(hidden)] = made.classes();
        typed_name name{hidden.as(head_part::product), dtype_of<T>};
        arrays_.emplace_back(name, whole, sizeof(T));
        name.is = role::grad;
        if (gradient != nullptr) arrays_.emplace_back(name, whole, sizeof(T));
    }

    call& call_;
    std::span<array_argument> original_;
    std::vector<array_argument> given_, arrays_;
    const communicator& owners_;  // those that each hold a part of the batch
    live_rows pairs_;
    std::vector<std::int64_t> labels_;
    std::vector<product<T>> products_;
};

}  // namespace xloss::detail::XLOSS_ISA
