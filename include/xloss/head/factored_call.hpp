#pragma once

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <utility>
#include <vector>

#include <xloss/call/checked_call.hpp>
#include <xloss/head/live_rows.hpp>
#include <xloss/strategy/replica.hpp>

// A call on the factors of heads, as far as it does not depend on what multiplies them: its checks, the
// numbers of its pairs, and the products that take the factors' place. It reads no array.

namespace xloss::detail::XLOSS_ISA {

class factored_call {
public:
    factored_call(const factored_call&) = delete;
    factored_call& operator=(const factored_call&) = delete;

protected:
    /// The arrays of `c` are the `given` ones.
    factored_call(call& c, std::vector<array_argument> given)
        : call_(c),
          owners_(c.where.strategy != nullptr ? *c.where.processes
                  : c.where.shared            ? single_device
                                              : c.where.peers()),
          original_(c.arrays),
          given_(std::move(given)),
          is_paired_(find(head_part::diagonal) != nullptr) {
        if (c.head_bytes.value_or(1) <= 0) fail("head_bytes is ", *c.head_bytes, ", but must be positive");
        check_overlaps(given_);
        if (is_paired_ || find(head_part::candidates) != nullptr) refuse_part_of_batch();
        for (const array_argument& a : given_) {
            if (a.is_factor() && !is_real(a.type))
                fail(a, " holds integers, but a head is made of real numbers");
            if (a.is == role::input && a.part == head_part::hidden) check_shapes(a);
        }
    }

    ~factored_call() { call_.arrays = original_; }

    bool is_paired() const { return is_paired_; }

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

    /// A collective. Returns the number of each row's pair. Beside candidates, a masked row has none.
    std::vector<std::int64_t> number_rows(function_ref<bool(array_argument& mask, std::size_t row)> is_live) {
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
            for (std::size_t row = 0; row < rows; ++row)
                pairs_.set(row, is_live(a, a.shape().rank() == 0 ? 0 : row));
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
        std::vector<std::int64_t> labels;
        for (std::size_t row = 0; row < rows; ++row)
            labels.push_back(pairs_[row] ? static_cast<std::int64_t>(next++) : 0);
        return labels;
    }

    /// The classes of `pairwise`: the `kept` rows of all owners, of whom owner r has those from `starts[r]`.
    /// Rows of zeros make them up to `least`.
    struct candidate_rows {
        live_rows kept;
        std::vector<std::size_t> starts;
        std::size_t least;
    };

    /// A collective.
    candidate_rows share_out(const array_argument& candidates, bool has_gradient) const {
        const std::size_t rows = candidates.shape()[0];
        // Masked rows need a column too.
        candidate_rows all{is_paired_ ? pairs_ : live_rows(0, rows), {0}, is_paired_ ? 1U : 0U};
        const shard_form mine{all.kept.count(0, rows), candidates.shape()[1], has_gradient};
        for (const shard_form& other : owners_.all_gather(mine)) {
            if (other.depth != mine.depth)
                fail(candidates, " has rows of ", mine.depth, " numbers here, and of ", other.depth,
                     " on another replica");
            if (other.has_gradient != mine.has_gradient) {
                fail<std::logic_error>("some replicas ask for the gradient of ", candidates,
                                       " and others do not. Each adds to the others', so all must ask");
            }
            all.starts.push_back(all.starts.back() + other.rows);
        }
        return all;
    }

    /// Gives the call products of a `type` in place of its factors, and `labels` in place of a diagonal.
    /// `add_product(hidden)` prepares one, and returns how many classes it has.
    void replace_factors(dtype type, std::span<const std::int64_t> labels,
                         function_ref<std::size_t(array_argument&)> add_product) {
        for (array_argument& a : given_) {
            if (a.part == head_part::whole) arrays_.push_back(reference_to(a));
            if (a.part == head_part::diagonal)
                arrays_.emplace_back(typed_name{a, dtype::i64}, labels.data(), row_major({labels.size()}),
                                     sizeof(std::int64_t));
            if (a.is != role::input || a.part != head_part::hidden) continue;

            shape whole = a.shape();
            whole[class_axis(a)] = add_product(a);
            typed_name name{a.as(head_part::product), type};
            arrays_.emplace_back(name, whole, size_of(type));
            name.is = role::grad;
            const auto is_gradient = [&](const array_argument& other) {
                return other.is_gradient() && other.belongs_to(a);
            };
            if (std::ranges::any_of(given_, is_gradient)) arrays_.emplace_back(name, whole, size_of(type));
        }
        call_.arrays = arrays_;
    }

    call& call_;
    const communicator& owners_;  ///< those that each hold a part of the batch

private:
    /// What the owners of the candidates tell each other.
    struct shard_form {
        std::size_t rows, depth;
        bool has_gradient;
    };

    static constexpr const char* whole_batch =
        "the negatives of pairwise are those of one call, and diagonal numbers that call's rows. Embed all "
        "the micro-batches, and call the loss once with no step";

    void refuse_part_of_batch() const {
        const execution_context& where = call_.where;
        if (where.counter != nullptr) fail<std::logic_error>("count takes no pairs: ", whole_batch);
        if (where.replica == nullptr && where.strategy == nullptr && inside_run()) {
            fail<std::logic_error>(
                "a one_device loss with ", is_paired_ ? "diagonal" : "pairwise",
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

    std::span<array_argument> original_;
    std::vector<array_argument> given_, arrays_;
    bool is_paired_;
    live_rows pairs_;
};

}  // namespace xloss::detail::XLOSS_ISA
