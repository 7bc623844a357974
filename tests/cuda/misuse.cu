// Wrong calls. Each must give one error, which has the words after "says:", and nothing else may give any.

#include <vector>

#include <xloss/cuda.hpp>

namespace xl = xloss;
using xl::pred, xl::truth, xl::cuda::on, xl::strategy::mirrored;
using framework = xl::strategy::external<xl::strategy::averaged>;

struct cube {
    static double value(double x) { return x * x * x; }
    static double derivative(double x) { return 3 * x * x; }
};

void misuse(xl::cuda::view<float> y, xl::cuda::view<float> p, xl::cuda::view<const float> fixed,
            xl::cuda::view<double> wide, xl::cuda::view<__half> halves, std::vector<float>& host,
            xl::cuda::queue& queue, mirrored& replicas, mirrored::replica& replica, framework& rank) {
    constexpr auto error = mean(square(pred - truth));
    constexpr auto loss = xl::make_loss(error);
    constexpr auto sharded = xl::make_loss<xl::reduction::SUM, mirrored>(error);
    constexpr auto by_weight = xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_WEIGHT, framework>(error);

    loss(truth = host, pred = p, on = queue).get();                  // says: host and device arrays are mixed
    loss(truth = y, pred = p, grad(pred) = host, on = queue);        // says: host and device arrays are mixed
    loss(truth = y, pred = p, xl::weight = host);                    // says: host and device arrays are mixed
    loss(truth = host, pred = host, on = queue);                     // says: every array is an xl::cuda::view
    loss(truth = y, pred = p);                                       // says: add xl::cuda::on = queue
    loss(truth = y, pred = p, on = queue.stream());                  // says: xl::cuda::queue queue{stream}
    loss(truth = wide, pred = p, on = queue);                        // says: takes no doubles
    loss(truth = y, on = queue);                                     // says: missing argument
    loss(truth = y, p, on = queue);                                  // says: unnamed argument
    loss(truth = y, pred = p, grad(pred) = fixed, on = queue);       // says: cannot be const
    loss(truth = y, pred = p, add_grad(pred) = halves, on = queue);  // says: needs a loss scale
    sharded(replicas, truth = y, pred = p, on = queue);              // says: a queue for each replica
    sharded(xl::once(replica), truth = y, pred = p, on = queue);     // says: there is no once
    by_weight(rank, truth = y, pred = p, xl::weight = y, on = queue);  // says: loss.count
    xl::any_loss<>{}(truth = y, pred = p, on = queue);                 // says: kernels for the host alone
    xl::make_loss<xl::reduction::NONE>(error)(truth = y, pred = p, on = queue);  // says: add xl::out = view
    xl::make_loss(mean(xl::primitive<cube>{}(pred)))(pred = p, on = queue);      // says: written on double
    xl::make_loss(ctc(xl::transcript, xl::logits))(xl::logits = p, on = queue);  // says: ctc runs on the host
}

// Right calls, with numbers that nvcc is strict about: a NaN, and doubles that are too small for a float.
void use(xl::cuda::view<float> y, xl::cuda::view<float> p, xl::cuda::queue& queue) {
    xl::make_loss(sum(pow(pred, 2)) + cosine_distance(truth, pred))(truth = y, pred = p, on = queue);
}
