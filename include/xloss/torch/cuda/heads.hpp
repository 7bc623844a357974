#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <xloss/head/factored_call.hpp>
#include <xloss/torch/cuda/stream.hpp>

// Heads on a GPU, whose products are ATen's. A tile holds consecutive rows, dead ones too, since the host
// cannot learn which those are without waiting.

namespace xloss::detail::libtorch {

/// A tile must have about a thousand rows for its products to run at a card's full speed.
inline constexpr std::int64_t default_device_head_bytes = std::int64_t{1} << 30;

/// While it lives, a call has products in place of its factors.
class cuda_heads final : public gpu::device_heads, factored_call {
public:
    /// The tiles hold floats or bfloat16, as `element` says.
    cuda_heads(call& c, const torch_stream& on, at::ScalarType element)
        : factored_call(c, references_to(c.arrays)), on_(on), element_(element) {
        if (is_paired()) number_pairs();
        const std::size_t pairs = is_paired() ? static_cast<std::size_t>(labels_.numel()) : 0;
        replace_factors(*dtype_from(element),
                        {is_paired() ? labels_.const_data_ptr<std::int64_t>() : nullptr, pairs},
                        [&](array_argument& hidden) { return add_product(hidden); });
    }

    /// Comes before the sweeps, once a row's `width` is known.
    void bind(std::size_t width) {
        width_ = static_cast<std::int64_t>(width);
        const std::int64_t row_bytes =
            std::ssize(products_) * width_ * static_cast<std::int64_t>(c10::elementSize(element_));
        const std::int64_t fitting =
            call_.head_bytes.value_or(default_device_head_bytes) / std::max<std::int64_t>(row_bytes, 1);
        constexpr std::int64_t block = 128;  // of the rows that cuBLAS's kernels take together
        tile_rows_ = fitting > block ? fitting / block * block : std::max<std::int64_t>(fitting, 1);
    }

    std::size_t tile_rows() const override { return static_cast<std::size_t>(tile_rows_); }

    void* open(const parameter_name& name, std::size_t first, std::size_t count, bool reads,
               const float* weights) override {
        product& p = product_of(name);
        const std::int64_t classes = p.weights.values.size(0),
                           stacked = width_ / std::max<std::int64_t>(classes, 1);
        const std::int64_t begin = static_cast<std::int64_t>(first) * stacked,
                           rows = static_cast<std::int64_t>(count) * stacked;
        // A tile that has all the rows keeps them from one sweep to the next.
        p.holds_product &= p.first == begin;
        p.first = begin;
        p.row_weights = on_.tensor_at(weights, row_major({count, 1}), at::kFloat);
        if (!p.memory.defined()) p.memory = p.weights.values.new_empty({rows, classes});
        p.tile = p.memory.narrow(0, 0, rows);
        if (reads && !std::exchange(p.holds_product, true)) {
            const at::Tensor hidden = p.hidden.values.narrow(0, begin, rows), by = p.weights.values.t();
            p.bias.values.defined() ? at::addmm_out(p.tile, p.bias.values, hidden, by)
                                    : at::mm_out(p.tile, hidden, by);
        }
        return p.tile.mutable_data_ptr();
    }

    void close(const parameter_name& name) override {
        product& p = product_of(name);
        p.holds_product = false;
        const std::int64_t rows = p.tile.size(0);
        if (rows == 0) return;
        const int beta = std::exchange(p.has_sums, true) ? 1 : 0;
        if (p.hidden.sums.defined())
            multiply(p.hidden.sums.narrow(0, p.first, rows), p.tile, p.weights.values, 0);
        if (p.weights.sums.defined()) {
            // A dead row may hold NaN, which its gradient of 0 would not cancel.
            const at::Tensor hidden = p.hidden.values.narrow(0, p.first, rows);
            const at::Tensor dead = p.row_weights.eq(0).repeat_interleave(rows / p.row_weights.size(0), 0);
            multiply(p.weights.sums, p.tile.t(), hidden.masked_fill(dead, 0), beta);
        }
        if (p.bias.sums.defined()) p.bias.sums.add_(p.tile.sum(0, false, at::kFloat));
    }

    /// A collective, after the sweeps. It gives the caller the gradients.
    void finish() {
        for (product& p : products_) {
            p.memory = p.tile = at::Tensor();
            if (!p.has_sums && p.weights.sums.defined()) p.weights.sums.zero_();
            if (p.is_gathered && p.weights.sums.defined()) return_to_owners(p);
            for (const factor* const f : {&p.hidden, &p.weights, &p.bias}) {
                if (f->sums.defined() && f->sums.const_data_ptr() != f->gradient.const_data_ptr())
                    f->gradient.copy_(f->sums.view(f->gradient.sizes()));
            }
        }
    }

private:
    /// `sums` is the caller's `gradient`, if that is row-major.
    struct factor {
        at::Tensor values, gradient, sums;
    };

    struct product {
        const array_argument* name;
        factor hidden, weights, bias;

        // For candidates that are not simply the caller's rows.
        bool is_gathered = false;
        std::int64_t own_start = 0;
        at::Tensor kept{};

        at::Tensor memory{}, tile{}, row_weights{};
        std::int64_t first = 0;
        bool holds_product = false, has_sums = false;
    };

    product& product_of(const parameter_name& name) {
        return *std::ranges::find_if(products_, [&](const product& p) { return p.name->belongs_to(name); });
    }

    void multiply(at::Tensor sums, const at::Tensor& a, const at::Tensor& b, int beta) const {
        if (element_ == at::kFloat) sums.addmm_(a, b, beta);
        if (element_ != at::kFloat) add_widened_product(sums, a, b, beta);
    }

    /// Some numbers of the host's. Unless they `are_consecutive`, it waits for the stream.
    at::Tensor upload(const std::vector<std::int64_t>& numbers, bool are_consecutive) const {
        if (!are_consecutive) return at::tensor(at::IntArrayRef(numbers), on_.options(at::kLong));
        const std::int64_t first = numbers.empty() ? 0 : numbers.front();
        return at::arange(first, first + std::ssize(numbers), on_.options(at::kLong));
    }

    /// A mask decides how many columns there are, so the host waits for it.
    void number_pairs() {
        at::Tensor live;
        const std::vector<std::int64_t> numbers = number_rows([&](array_argument& mask, std::size_t row) {
            if (!live.defined()) live = to_host(on_.tensor_of(mask).ne(0).flatten());
            return live.const_data_ptr<bool>()[row];
        });
        labels_ = upload(numbers, !live.defined());
    }

    /// With its features on the last axis, as a matrix or the bias's vector.
    factor factor_of(const array_argument* a) {
        if (a == nullptr) return {};
        const auto axis = a->part == head_part::hidden ? static_cast<std::int64_t>(class_axis(*a)) : -1;
        const auto flat = [](const at::Tensor& t) { return t.dim() > 2 ? t.flatten(0, -2) : t; };
        factor made{flat(on_.tensor_of(*a).movedim(axis, -1)).to(element_), {}, {}};
        if (const array_argument* const gradient = find(a->part, a, true)) {
            made.gradient = on_.tensor_of(*gradient).movedim(axis, -1);
            made.sums = flat(made.gradient.contiguous());
            if (a->part == head_part::bias) made.sums.zero_();
        }
        return made;
    }

    std::size_t add_product(array_argument& hidden) {
        const array_argument& second = second_of(hidden);
        product& p = products_.emplace_back(product{&hidden, factor_of(&hidden), factor_of(&second),
                                                    factor_of(find(head_part::bias, &hidden))});
        if (second.part == head_part::candidates) gather(p, second);
        return static_cast<std::size_t>(p.weights.values.size(0));
    }

    /// A collective.
    void gather(product& p, const array_argument& candidates) const {
        const candidate_rows all = share_out(candidates, p.weights.sums.defined());
        std::vector<std::int64_t> kept;
        for (std::size_t row = 0; row < candidates.shape()[0]; ++row) {
            if (all.kept[row]) kept.push_back(static_cast<std::int64_t>(row));
        }
        const bool keeps_all = kept.size() == candidates.shape()[0];
        p.is_gathered = owners_.count() > 1 || !keeps_all || kept.empty();
        if (!p.is_gathered) return;

        p.own_start = static_cast<std::int64_t>(all.starts[owners_.index()]);
        p.kept = upload(kept, keeps_all);
        at::Tensor& rows = p.weights.values;
        rows = rows.index_select(0, p.kept);
        if (owners_.count() > 1) rows = tensor_group::of(owners_).concatenate(rows, all.starts);
        if (all.starts.back() < all.least)
            rows = rows.new_zeros({static_cast<std::int64_t>(all.least), rows.size(1)});
        if (p.weights.sums.defined()) p.weights.sums = rows.new_empty(rows.sizes(), at::kFloat);
    }

    /// A collective.
    void return_to_owners(product& p) const {
        const at::Tensor all = std::exchange(p.weights.sums, {});
        if (owners_.count() > 1 && all.numel() != 0) tensor_group::of(owners_).combine(all);
        p.weights.gradient.zero_().index_copy_(0, p.kept, all.narrow(0, p.own_start, p.kept.numel()));
    }

    const torch_stream& on_;
    at::ScalarType element_;
    at::Tensor labels_;
    std::vector<product> products_;
    std::int64_t width_ = 0, tile_rows_ = 1;
};

}  // namespace xloss::detail::libtorch
