// Fits one number to data with an outlier, under the loss that the command line names. The squared error
// finds the mean, Huber's loss stays with the bulk, and the pinball loss finds a quantile.

#include <algorithm>
#include <exception>
#include <iostream>
#include <numeric>
#include <vector>

#include "losses.hpp"

namespace xl = xloss;

int main(int argc, char** argv) try {
    const xl::any_loss<> loss = loss_from_config(argc > 1 ? argv[1] : "huber 1");

    const std::vector<float> data{1, 2, 3, 4, 5, 6, 7, 8, 100};
    std::vector<float> fit(data.size()), gradient(data.size());
    double value = 0;
    for (int step = 0; step < 5000; ++step) {
        value = loss(xl::truth = data, xl::pred = fit, grad(xl::pred) = gradient);
        const float slope = std::accumulate(gradient.begin(), gradient.end(), 0.0F);
        std::fill(fit.begin(), fit.end(), fit.front() - 0.05F * slope);
    }
    std::cout << "the fit is " << fit.front() << ", at a loss of " << value << '\n';
} catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
}
