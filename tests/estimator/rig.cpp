#include "rig_on.hpp"

namespace toy {

std::unique_ptr<rig> on_threads(const job& settings) {
    return std::make_unique<rig_on<xl::strategy::mirrored>>(settings, settings.replicas);
}

}  // namespace toy
