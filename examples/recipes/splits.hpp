#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <iostream>
#include <limits>
#include <utility>
#include <vector>

#include <xloss/xloss.hpp>

using mirrored = xloss::strategy::mirrored;
using micro_batches = std::vector<xloss::shard>;

/// Prints a batch's loss on several splits of its `groups`, and returns whether xloss gives the same bits on
/// all, in the value and in the `gradient`.
///  - `whole(replica, parts)` returns the loss of the batch from a replica's micro-batches, and writes their
///    gradients.
///  - `alone(part)` returns the loss of a micro-batch on its own. The usual code averages those.
bool compare_splits(const char* title, std::size_t groups, auto& gradient, auto whole, auto alone) {
    std::cout << title << "\nreplicas  micro-batches         xloss  mean of the parts\n"
              << std::fixed << std::setprecision(9);
    const auto bytes = [&] {
        const auto* const begin = reinterpret_cast<const std::byte*>(gradient.data());
        return std::vector<std::byte>(begin, begin + gradient.size() * sizeof *gradient.data());
    };

    std::vector<std::pair<double, std::vector<std::byte>>> results;
    for (const auto& [replica_count, each] : {std::pair(1U, 1U), {1U, 3U}, {2U, 2U}, {3U, 2U}, {8U, 1U}}) {
        micro_batches parts;
        double usual = 0, value = 0;
        for (unsigned i = 0; i < replica_count * each; ++i)
            usual += alone(parts.emplace_back(groups, i, replica_count * each));

        std::fill(gradient.begin(), gradient.end(), std::numeric_limits<float>::quiet_NaN());
        mirrored replicas{replica_count};
        replicas.run([&, count = std::ptrdiff_t{each}](mirrored::replica& replica) {
            const auto first = parts.begin() + static_cast<std::ptrdiff_t>(replica.index()) * count;
            const double found = whole(replica, micro_batches(first, first + count));
            if (replica.index() == 0) value = found;
        });
        if (std::any_of(gradient.begin(), gradient.end(), [](float x) { return std::isnan(x); }))
            return false;
        results.emplace_back(value, bytes());
        std::cout << std::setw(8) << replica_count << std::setw(15) << each << std::setw(14) << value
                  << std::setw(19) << usual / (replica_count * each) << '\n';
    }
    return std::all_of(results.begin(), results.end(), [&](const auto& next) { return next == results[0]; });
}
