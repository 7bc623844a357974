#include <limits>

#include "run.hpp"
#include "sweep.hpp"

using namespace harness;

namespace {

/// The rows' weighted losses, added and divided by hand.
template <class T>
struct by_hand {
    std::vector<long double> weights;
    long double divisor = 0;

    by_hand(const batch<T>& b, reduce how) {
        for (std::size_t row = 0; row < b.rows(); ++row) {
            weights.push_back(b.mask[row] ? b.weight[row] : 0);
            divisor += how == reduce::global_weight ? weights.back() : b.mask[row];
        }
        if (how == reduce::none || how == reduce::sum) divisor = 1;
    }
};

long double largest_in(const auto& numbers) {
    long double largest = 0;
    for (const long double x : numbers) largest = std::max(largest, std::abs(x));
    return largest;
}

}  // namespace

TEMPLATE_TEST_CASE("every formula takes weights and a mask under each reduction", "[harness]", float,
                   double) {
    using T = TestType;
    constexpr long double epsilon = std::numeric_limits<T>::epsilon();
    each_subject({5, 19}, [&](const subject& s, std::size_t width, engine& random) {
        auto b = draw<T>(s, lane_rows, width, random);
        const outcome<T> plain = run(s, b);
        draw_weights(b, random);
        for (const reduce how :
             {reduce::none, reduce::sum, reduce::global_batch, reduce::global_weight, reduce::one_device}) {
            CAPTURE(how);
            const by_hand<T> expected(b, how);
            const outcome<T> found = run(s, b, {.how = how});
            long double total = 0, size = 0;
            std::size_t wrong = 0;
            for (std::size_t row = 0; row < b.rows(); ++row) {
                const long double factor = expected.weights[row] / expected.divisor;
                const long double term = factor * plain.rows[row];
                total += term;
                size += std::abs(term);
                if (how == reduce::none)
                    wrong += !(std::abs(found.rows[row] - term) <= epsilon * std::abs(term));
                for (std::size_t i = 0; i < s.inputs.size(); ++i) {
                    const long double margin = 16 * epsilon * factor * largest_in(plain.gradients[i].data);
                    for (std::size_t c = 0; c < b.inputs[i].step(); ++c) {
                        const long double slope = factor * plain.gradients[i][row][c];
                        wrong += !(std::abs(found.gradients[i][row][c] - slope) <= margin);
                    }
                }
            }
            CHECK(wrong == 0);
            if (how != reduce::none) CHECK(std::abs(found.value - total) <= 2 * epsilon * size);
        }
    });
}
