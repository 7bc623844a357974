// Each marked line gives one error, and no other line gives any.

#include <xloss/torch.hpp>

namespace xl = xloss;
using xl::pred, xl::truth, xl::strategy::mirrored;
using ddp = xl::strategy::external<xl::strategy::averaged>;

constexpr auto formula = xl::mean_squared_error(truth, pred);
constexpr auto local = xl::for_torch(xl::make_loss(formula));
constexpr auto shared = xl::for_torch<at::kFloat>(xl::make_loss<xl::reduction::SUM, mirrored>(formula));

void misuse(mirrored::replica& replica, ddp& rank, const at::Tensor& y, const at::Tensor& p) {
    const auto averaged =
        xl::for_torch(xl::make_loss<mirrored>(formula));  // says: write SUM_OVER_GLOBAL_BATCH
    averaged(replica, truth = y, pred = p).backward();

    local(replica, truth = y, pred = p).backward();         // says: takes no replica
    shared(truth = y, pred = p).backward();                 // says: needs its replica first
    local(y, p).backward();                                 // says: unnamed argument
    local(pred = p).backward();                             // says: Add xl::truth
    local(truth = y, pred = p, grad(pred) = p).backward();  // says: call backward on the result
    replica.reduce(shared(replica, truth = y));             // says: Add xl::pred

    const xl::torch_share share = shared(replica, truth = y, pred = p);
    [[maybe_unused]] const double value = share;            // says: not a number
    static_cast<void>(share / 8);                           // says: a share does not scale
    replica.reduce(local(truth = y, pred = p));             // says: already reduced
    xl::make_loss(mean(pred * y));                          // says: never of a tensor
    (share + p).backward();                                 // says: does not combine with a tensor
    (p.sum() + share).backward();                           // says: once(replica)
    (local + 0.5 * local)(truth = y, pred = p).backward();  // says: losses do not add or scale
    xl::all_reduce_gradients(rank, p);                      // says: its framework exchanges the gradients

    const auto each = xl::for_torch<at::kFloat>(xl::make_loss<xl::reduction::NONE, mirrored>(formula));
    each(replica, truth = y, pred = p).mean(0).backward();
    each(replica, truth = y, pred = p).mean().backward();  // says: their mean would depend on the split
}

void heads(const at::Tensor& y, const at::Tensor& p, const std::vector<float>& v) {
    local(truth = y, pred = xl::linear(p, v)).backward();        // says: a head is made of tensors
    xl::make_loss(formula)(truth = v, pred = xl::linear(v, v));  // says: Include <xloss/linear.hpp>
}

void define(torch::Library& library) {
    xl::define_op(library, "a",
                  xl::make_loss<xl::reduction::SUM, mirrored>(formula));  // says: those of torch.distributed
    xl::define_op(library, "b", xl::make_loss<ddp>(formula));             // says: write SUM_OVER_GLOBAL_BATCH
    xl::define_op(library, "c", xl::make_loss(formula), pred = xl::linear(1, 2));  // says: the names of the
}
