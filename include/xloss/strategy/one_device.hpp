#pragma once

namespace xloss::strategy {

/// The default strategy: the caller holds the whole batch.
struct one_device {
    static constexpr bool replicated = false;
};

}  // namespace xloss::strategy
