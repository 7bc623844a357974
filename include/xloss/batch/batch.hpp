#pragma once

// Batch sizes, topologies, input functions, plans and streams.

#include <xloss/batch/feed.hpp>
#include <xloss/batch/plan.hpp>
#include <xloss/batch/shard.hpp>
#include <xloss/batch/sizes.hpp>
#include <xloss/batch/stream.hpp>
#include <xloss/batch/topology.hpp>
