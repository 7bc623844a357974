// A user's program on the core alone: it fits a line on three replicas. It fails unless it finds the line.

#include <cmath>
#include <iostream>
#include <xloss/xloss.hpp>

using namespace xt;
namespace xl = xloss;
using xl::truth, xl::pred, xl::grad, xl::strategy::mirrored;

int main() {
    const xarray<double> x{-2, -1, 0, 1, 2}, y = 3 * x + 1;
    const auto loss =
        xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, mirrored>(mean(square(pred - truth)));
    mirrored replicas{3};

    double slope = 0, intercept = 0;
    for (int step = 0; step < 50; ++step) {
        xarray<double> p = slope * x + intercept;
        loss(replicas, truth = y, pred = p, grad(pred) = p);
        for (std::size_t i = 0; i < x.size(); ++i) {
            slope -= 0.2 * p(i) * x(i);
            intercept -= 0.2 * p(i);
        }
    }
    std::cout << "y = " << slope << " x + " << intercept << '\n';
    return std::abs(slope - 3) + std::abs(intercept - 1) < 1e-6 ? 0 : 1;
}
