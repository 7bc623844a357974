#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <xloss/array/shape.hpp>

// A call with every type erased, so that the reader of the reference cases can make it on either side.

struct table {
    xloss::shape shape;
    std::vector<double> data;
};

struct problem {
    std::map<std::string, table> arrays;  ///< the inputs, `weight`, `mask` and `class_weight`
    xloss::shape leading;
    int ignore_label = -1;
    std::optional<int> global_batch;
    std::size_t replicas = 1;
};

struct answer {
    std::vector<double> value;  ///< one number, or under `NONE` one a row
    std::map<std::string, std::vector<double>> gradients;
};

/// Losses by their reduction and their formula's text, with a space between.
using solvers = std::map<std::string, std::function<answer(const problem&)>>;

inline solvers& device_solvers() {
    static solvers all;
    return all;
}

inline solvers& host_solvers() {
    static solvers all;
    return all;
}
