#pragma once

#include <utility>
#include <vector>

#include "catch.hpp"
#include "compare.hpp"
#include "device_array.hpp"

// The same call on the host and on the device.

/// One array on both sides.
template <class T>
struct twin {
    twin(const xloss::shape& shape, float low, float high) : twin(shape, draw<T>(shape.count(), low, high)) {}

    twin(const xloss::shape& shape, std::vector<T> values)
        : data(std::move(values)), host(data.data(), shape), card(shape, data, placement{1, 0}) {}

    double error() const { return error_of(card.read(), data); }

    /// Sets an element on both sides.
    void set(std::size_t i, T value) {
        data.at(i) = value;
        REQUIRE(cudaMemcpy((*card).data() + i, &value, sizeof value, cudaMemcpyHostToDevice) == cudaSuccess);
    }

    std::vector<T> data;
    xloss::view<T> host;
    device_array<T> card;
};

/// Calls `call(side, more...)` on the host and on the device, and checks that the values agree.
void check_both(auto call) {
    xloss::cuda::queue queue;
    const double expected = call([](auto& array) { return array.host; });
    CHECK(call([](auto& array) { return *array.card; }, xloss::cuda::on = queue).get() ==
          Approx(expected).epsilon(2e-6));
}
