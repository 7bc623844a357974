#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include <xloss/estimator/process_sum.hpp>
#include <xloss/estimator/team.hpp>

namespace xloss::detail::XLOSS_ISA {

/// A copy of a model, whose variables hold a gradient.
template <has_variables Model>
class gradient_copy {
public:
    gradient_copy(const Model& original, const variable_list& all)
        : model(original), memory(all.size()), all_(all) {
        locate();
    }

    /// Finds the variables again, since assigning to an array may move or resize it.
    void locate() {
        std::size_t next = 0;
        variable_visitor visit(
            [this, &next](std::string_view, dtype, const layout& where, std::byte* data, variable_role) {
                if (next < all_.size()) {
                    check_layout(all_[next], where);
                    memory[next] = data;
                }
                ++next;
            });
        model.variables(visit);
        if (next != all_.size())
            fail("the model named ", all_.size(), " variables, and its gradient names ", next);
    }

    Model model;
    gradient_memory memory;

private:
    static void check_layout(const variable& v, const layout& found) {
        if (found.shape != v.where.shape) {
            fail("the variable \"", v.name, "\" has shape ", v.where.shape,
                 ", but backward gave its gradient shape ", found.shape);
        }
        if (found.strides == v.where.strides || found.squeezed().strides == v.where.squeezed().strides)
            return;
        fail("backward gave the gradient of \"", v.name,
             "\" another order of axes in memory than the variable has");
    }

    const variable_list& all_;
};

/// The gradients that one replica holds: one for each subtree of its micro-batches, and one at work.
template <has_variables Model>
struct alignas(interference_size) replica_gradients {
    std::deque<gradient_copy<Model>> copies;
    partial_sums<const gradient_memory*> sums;
};

/// Adds up the gradients of a step's micro-batches, for some of a model's variables, in the fixed tree.
template <has_variables Model, class Strategy>
class gradient_sum {
public:
    /// A collective. The phases of a step take turns with one `store`, which has an entry for each local
    /// replica.
    gradient_sum(const team<Strategy>& crew, const Model& model, const variable_list& all,
                 const std::vector<std::size_t>& chosen, std::size_t leaves,
                 std::vector<replica_gradients<Model>>& store)
        : crew_(crew),
          model_(model),
          all_(all),
          blocks_(blocks_of(all, chosen)),
          leaves_(leaves),
          store_(store) {
        if (crew.hosts().count() > 1) between_hosts_.emplace(crew.hosts(), crew.where(), leaves, blocks_);
    }

    const std::vector<block>& blocks() const { return blocks_; }

    /// On a replica, before its first micro-batch.
    void start(std::size_t member) { store_[member].sums.restart(leaves_); }

    /// On a replica, for each of its micro-batches in turn: `backward` is given a gradient of zeros to fill.
    void add(std::size_t member, std::size_t micro_batch, std::invocable<Model&> auto backward) {
        auto& [copies, sums] = store_[member];
        const std::size_t depth = sums.subtrees().size();
        gradient_copy<Model>& gradient =
            depth < copies.size() ? copies[depth] : copies.emplace_back(model_, all_);
        for (const block& b : blocks_) std::memset(in(gradient.memory, b), 0, b.size);
        backward(gradient.model);
        gradient.locate();
        sums.push({micro_batch, 1, &gradient.memory},
                  [&](const gradient_memory* left, const gradient_memory* right) {
                      for (const block& b : blocks_) add_block(b, in(*left, b), in(*right, b));
                  });
    }

    /// After the run, a collective: finishes the sum, and calls `inspect(i)` once block i is whole.
    void finish(std::invocable<std::size_t> auto inspect) {
        local_.restart(leaves_);
        additions_.clear();
        for (const auto& each : store_) {
            for (const auto& sum : each.sums.subtrees()) {
                local_.push(sum, [&](auto left, auto right) { additions_.emplace_back(left, right); });
            }
        }
        crew_.share_out(blocks_.size(), [&](std::size_t i) {
            const block& b = blocks_[i];
            for (const auto& [left, right] : additions_) add_block(b, in(*left, b), in(*right, b));
            if (!between_hosts_) inspect(i);
        });
        if (!between_hosts_) return;
        (*between_hosts_)(local_.subtrees());
        crew_.share_out(blocks_.size(), inspect);
    }

    /// Outside a step: whether `backward` gives a finite gradient. It spoils the sum.
    bool is_finite(std::invocable<Model&> auto backward) {
        start(0);
        add(0, 0, backward);
        return std::all_of(blocks_.begin(), blocks_.end(), [&](const block& b) {
            return std::isfinite(largest_magnitude(b, in(store_[0].copies.front().memory, b)));
        });
    }

    /// A block of the finished sum.
    std::byte* total(const block& b) const { return in(*local_.subtrees().front().holder, b); }

private:
    static std::byte* in(const gradient_memory& gradient, const block& b) {
        return gradient[b.variable] + b.offset;
    }

    const team<Strategy>& crew_;
    const Model& model_;
    const variable_list& all_;
    std::vector<block> blocks_;
    std::size_t leaves_;
    std::vector<replica_gradients<Model>>& store_;
    partial_sums<const gradient_memory*> local_;
    std::vector<std::pair<const gradient_memory*, const gradient_memory*>> additions_;
    std::optional<process_sum> between_hosts_;
};

}  // namespace xloss::detail::XLOSS_ISA
