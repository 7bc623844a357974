#pragma once

#include <cstddef>

namespace xloss {

class batch_step;

/// The true number of first-axis entries in one step, over all replicas and without padding: 17 for the
/// last step of 12753 at 64. Only a plan's step hands one out, so a loss can trust it.
class step_size {
public:
    constexpr std::size_t entries() const { return entries_; }
    friend constexpr bool operator==(step_size, step_size) = default;

private:
    friend batch_step;
    constexpr explicit step_size(std::size_t entries) : entries_(entries) {}

    std::size_t entries_;
};

}  // namespace xloss
