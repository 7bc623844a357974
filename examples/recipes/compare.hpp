#pragma once

#include <cmath>
#include <concepts>
#include <cstdlib>
#include <iostream>
#include <vector>

#include <xloss/xloss.hpp>

/// Runs `train(replica)`, which returns its loss at each step, on 1 and on 8 replicas, and prints both runs.
/// It fails unless the loss falls and the runs agree: exactly on the first step, and afterwards to within the
/// rounding that `all_reduce` leaves in the weights.
int compare_replica_counts(std::invocable<xloss::strategy::mirrored::replica&> auto train) {
    std::vector<std::vector<double>> runs;
    for (const int count : {1, 8}) {
        xloss::strategy::mirrored replicas{count};
        replicas.run([&](auto& replica) {
            const std::vector<double> losses = train(replica);
            if (replica.index() == 0) runs.push_back(losses);
        });
        std::cout << "replicas: " << count << ", loss: " << runs.back().front() << " -> "
                  << runs.back().back() << '\n';
    }
    const auto &one = runs[0], &eight = runs[1];
    const bool agree = one.front() == eight.front() && std::abs(one.back() - eight.back()) < 1e-5;
    return agree && one.back() < 0.8 * one.front() ? EXIT_SUCCESS : EXIT_FAILURE;
}
