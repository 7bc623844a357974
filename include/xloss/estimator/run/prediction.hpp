#pragma once

#include <cstddef>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <xloss/array/tensor.hpp>
#include <xloss/estimator/model.hpp>
#include <xloss/estimator/run/training_state.hpp>

namespace xloss::detail {

/// Calls `take(part, outputs)` on the caller's thread for each micro-batch of this process, in order.
template <class Model, class Strategy, class Load>
void predict_each(const training_state<Model, Strategy>& place, const dataset<Load>& data, auto& take) {
    // The outputs may refer to their batch, which therefore stays where it is.
    struct prediction {
        loaded<batch_of<Load>> piece;
        std::optional<outputs_of<Model, batch_of<Load>>> outputs;
    };
    place.check_shared([&](auto& all) { all.add_plan("the data", data.single_pass()); });
    std::vector<std::deque<prediction>> made(place.crew.where().local_count());
    for (const batch_step step : data.single_pass()) {
        place.crew.run([&](auto& replica) {
            auto& mine = made[member_of(replica)];
            mine.clear();
            place.load(data, mode::predict, step, replica, [&](auto given) {
                if (given.part.size() == given.part.padding()) return;
                mine.push_back({std::move(given), std::nullopt});
                const auto& piece = mine.back().piece;
                mine.back().outputs.emplace(
                    place.forward(piece, place.contexts(mode::predict, step).for_model(piece.part)));
            });
        });
        for (const auto& of_replica : made) {
            for (const prediction& each : of_replica) take(each.piece.part, *each.outputs);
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
        take_shape(lengths);
        const run mine{part.example(0), part.size() - part.padding()};
        const matrix<const T> rows = output.as_matrix(lengths.rank() - 1);
        for (std::size_t entry = 0; entry < mine.size && all_.size() != 0; ++entry) {
            const std::span<std::byte> row = bytes_of({mine.first + entry, 1});
            std::memcpy(row.data(), rows.row(entry), row.size());
        }
        if (ours_.empty() || ours_.back().first + ours_.back().size != mine.first)
            ours_.push_back({mine.first, 0});
        ours_.back().size += mine.size;
    }

    /// A collective: all processes get all examples. The chief has the first, and so knows the shape.
    tensor<T> finish(const processes& hosts) && {
        take_shape(hosts.chiefs(shape_.value_or(shape{})));
        for (std::size_t host = 0; host < hosts.count(); ++host) {
            for (const run& theirs : hosts.from(host, ours_)) hosts.broadcast(bytes_of(theirs), host);
        }
        return std::move(all_);
    }

private:
    struct run {
        std::size_t first, size;
    };

    void take_shape(const shape& lengths) {
        if (!shape_) all_ = make_tensor<T>(shape_.emplace(lengths));
        if (*shape_ == lengths) return;
        fail("the micro-batches' ", name_, " do not join into one array: some fit the shape ", *shape_,
             ", and some ", lengths, ". Give predict a function, which takes them one by one");
    }

    std::span<std::byte> bytes_of(const run& examples) {
        const std::size_t width = all_.size() / examples_;
        return std::as_writable_bytes(std::span(all_.data() + examples.first * width, examples.size * width));
    }

    const char* name_;
    std::size_t examples_;
    std::optional<shape> shape_;
    tensor<T> all_;
    std::vector<run> ours_;
};

template <class Model, class Strategy, class Load, class Key>
auto predict_all(const training_state<Model, Strategy>& place, const dataset<Load>& data, keyword<Key> name) {
    using output = held<outputs_of<Model, batch_of<Load>>, Key>;
    joined_output<element_t<output>> all(Key::text, data.examples());
    const auto take = [&](const batch_part& part, const auto& outputs) {
        all.add(part, stage_input(outputs[name]));
    };
    predict_each(place, data, take);
    return std::move(all).finish(place.crew.hosts());
}

}  // namespace xloss::detail
