#pragma once

#include <string>

#include <xloss/any_loss.hpp>

/// The regression loss that a configuration names: "mse", "huber 0.5" or "pinball 0.9". Throws for any other.
[[gnu::visibility("default")]] xloss::any_loss<> loss_from_config(const std::string& config);
