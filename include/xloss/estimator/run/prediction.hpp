#pragma once

#include <cstddef>
#include <cstring>
#include <list>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <xloss/array/tensor.hpp>
#include <xloss/estimator/run/training_state.hpp>

namespace xloss::detail {

/// Calls `take(part, outputs)` on the caller's thread for each micro-batch of this process, in order.
template <class Model, class Load>
void predict_each(const training_state& state, const Model& model, const dataset<Load>& data, auto& take) {
    std::vector<std::list<inference<Model, Load>>> results(state.replicas.local_count());
    for (const batch_step step : data.single_pass()) {
        state.replicas.run([&](const communicator& replica) {
            auto& mine = results[replica.local_index()];
            mine.clear();
            for (const batch_part part : step.micro_batches(replica, state.micro_batches())) {
                if (part.size() != part.padding())
                    mine.emplace_back(model, data, state.contexts(mode::predict, step), part);
            }
        });
        for (const auto& of_replica : results) {
            for (const auto& each : of_replica) take(each.part, each.outputs);
        }
    }
}

/// Joins one output of all micro-batches along the first axis, without the padding.
template <class T>
class joined_output {
public:
    joined_output(const char* name, std::size_t examples) : name_(name), examples_(examples) {}

    void add(const batch_part& part, staged<const T> output) {
        shape lengths = output.shape();
        check_entries("forward", name_, lengths, part.size());
        lengths[0] = examples_;
        fix_shape(lengths);
        const example_range mine{part.example(0), part.size() - part.padding()};
        const matrix<const T> rows = output.as_matrix(lengths.rank() - 1);
        for (std::size_t entry = 0; entry < mine.size && all_.size() != 0; ++entry) {
            const std::span<std::byte> row = bytes_of({mine.first + entry, 1});
            std::memcpy(row.data(), rows.row(entry), row.size());
        }
        if (ours_.empty() || ours_.back().first + ours_.back().size != mine.first)
            ours_.push_back({mine.first, 0});
        ours_.back().size += mine.size;
    }

    /// Gives all ranks all examples. The chief has the first, and so knows the shape. It is a collective.
    tensor<T> finish(const process_group& ranks) && {
        fix_shape(broadcast(ranks, shape_.value_or(shape{})));
        for (std::size_t rank = 0; rank < ranks.count(); ++rank) {
            for (const example_range& theirs : broadcast(ranks, ours_, rank))
                ranks.broadcast(bytes_of(theirs), rank);
        }
        return std::move(all_);
    }

private:
    struct example_range {
        std::size_t first, size;
    };

    /// The first call allocates the result, and later calls must agree with it.
    void fix_shape(const shape& lengths) {
        if (!shape_) all_ = make_tensor<T>(shape_.emplace(lengths));
        if (*shape_ == lengths) return;
        fail("the micro-batches' ", name_, " do not join into one array: some fit the shape ", *shape_,
             ", and some ", lengths, ". Give predict a function, which takes them one by one");
    }

    std::span<std::byte> bytes_of(const example_range& examples) {
        const std::size_t width = all_.size() / examples_;
        return std::as_writable_bytes(std::span(all_.data() + examples.first * width, examples.size * width));
    }

    const char* name_;
    std::size_t examples_;
    std::optional<shape> shape_;
    tensor<T> all_;
    std::vector<example_range> ours_;
};

template <class Model, class Load, class Key>
auto predict_all(const training_state& state, const Model& model, const dataset<Load>& data,
                 keyword<Key> name) {
    using output = held<outputs_of<Model, batch_of<Load>>, Key>;
    joined_output<element_t<output>> all(Key::text, data.examples());
    const auto take = [&](const batch_part& part, const auto& outputs) {
        all.add(part, stage_input(outputs[name]));
    };
    predict_each(state, model, data, take);
    return std::move(all).finish(state.replicas.ranks());
}

}  // namespace xloss::detail
