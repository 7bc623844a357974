#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <xloss/head/factored_call.hpp>
#include <xloss/head/tiles.hpp>
#include <xloss/support/float_environment.hpp>

// Turns a call on the factors of heads into one on their products, which the driver runs as any other. What
// crosses replicas happens around that: candidates are gathered before it, and their gradient is returned
// after.

namespace xloss::detail::XLOSS_ISA {

inline constexpr std::int64_t default_head_bytes = 64'000'000;

template <class T, matrix_library Library>
class lowered_call final : public head_source, factored_call {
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

private:
    lowered_call(call& c, std::vector<array_argument> given) : factored_call(c, std::move(given)) {
        if (is_paired()) {
            labels_ = number_rows([](array_argument& mask, std::size_t row) {
                if (row == 0) mask.rows = mask.as_rows(axes_from(shape::max_rank), 1);
                return integer_at(mask, row) != 0;
            });
        }
        replace_factors(dtype_of<T>, labels_, [&](array_argument& hidden) { return add_product(hidden); });
        if (!products_.empty()) c.heads = this;
    }

    ~lowered_call() { call_.heads = nullptr; }

    std::unique_ptr<head_tiles> open(const head_request& wanted) const override {
        return std::make_unique<product_tiles<T, Library>>(
            products_, wanted, static_cast<std::size_t>(call_.head_bytes.value_or(default_head_bytes)),
            call_.where.strategy != nullptr);
    }

    /// A collective.
    class_factor<T> gather(array_argument& candidates, array_argument* gradient) const {
        candidate_rows all = share_out(candidates, gradient != nullptr);
        const std::size_t rows = candidates.shape()[0];
        if (owners_.count() == 1 && all.starts.back() == rows && rows != 0)
            return {candidates, gradient, single_device};
        return {candidates, gradient, owners_, std::move(all.kept), std::move(all.starts), all.least};
    }

    std::size_t add_product(array_argument& hidden) {
        product<T>& made =
            products_.emplace_back(product<T>{&hidden, find(head_part::hidden, &hidden, true), {}});
        for (array_argument* const a : {&second_of(hidden), find(head_part::bias, &hidden)}) {
            if (a == nullptr) continue;
            array_argument* const own = find(a->part, a, true);
            // A replica's gradient is its part, and a call that shards gives the whole.
            made.factors.push_back(
                a->part == head_part::candidates
                    ? gather(*a, own)
                    : class_factor<T>(*a, own, call_.where.strategy ? owners_ : single_device));
        }
        return made.classes();
    }

    std::vector<std::int64_t> labels_;
    std::vector<product<T>> products_;
};

}  // namespace xloss::detail::XLOSS_ISA
