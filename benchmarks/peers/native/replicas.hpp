#pragma once

#include <xloss/strategy/mirrored.hpp>

namespace peers {

inline xloss::strategy::mirrored& two_replicas() {
    static xloss::strategy::mirrored replicas{2};
    return replicas;
}

}  // namespace peers
