// The operators that on_cuda.py calls. nvcc compiles this for a card, and the host's compiler for the
// emulator.

#include <xloss/torch_cuda.hpp>

#include "formulas.hpp"

TORCH_LIBRARY(xloss_test, library) {
    using at::kFloat, at::kBFloat16, at::kHalf;
    const auto lm_ddp = xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(crossentropy);
    xl::define_op<kFloat, kBFloat16, kHalf>(library, "lm", xl::make_loss(crossentropy));
    xl::define_op<kFloat, kBFloat16>(library, "lm_each", xl::make_loss<NONE>(crossentropy));
    xl::define_op<kFloat>(library, "lm_weighted", xl::make_loss<SUM_OVER_GLOBAL_WEIGHT>(crossentropy));
    xl::define_op<kFloat>(library, "dpo", xl::make_loss(preference));
    xl::define_op<kFloat>(library, "dpo_each", xl::make_loss<NONE>(preference));
    xl::define_op<kFloat, kHalf>(library, "excess", xl::make_loss(excess));
    xl::define_op<kFloat>(library, "excess_each", xl::make_loss<NONE>(excess));
    xl::define_op<kFloat, at::kDouble>(library, "erased", xl::any_loss<>(xl::make_loss(crossentropy)));
    xl::define_op<kFloat>(library, "ctc", xl::make_loss(ctc(xl::transcript, logits)));
    xl::define_op<at::kDouble>(library, "lm_double", xl::make_loss(crossentropy));

    xl::define_op<kFloat, kHalf>(library, "lm_ddp", lm_ddp);
    xl::define_op<kFloat>(library, "lm_each_ddp", xl::make_loss<NONE, ddp>(crossentropy));
    xl::define_op<kFloat>(library, "excess_ddp", xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(excess));

    const auto head = logits = xl::linear("hidden", "weights", "bias");
    xl::define_op<kFloat, kBFloat16, kHalf>(library, "head", xl::make_loss(crossentropy), head);
    xl::define_op<kFloat>(library, "dpo_head_each", xl::make_loss<NONE>(preference), head);
    xl::define_op<kFloat>(library, "head_ddp", lm_ddp, head);

    const auto diagonal = label = xl::diagonal;
    const auto pairs = logits = xl::pairwise("images", "texts");
    xl::define_op<kFloat>(library, "clip", xl::make_loss(clip), diagonal, pairs);
    xl::define_op<kFloat>(library, "clip_ddp", xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(clip), diagonal,
                          pairs);

    // Calls from C++.
    library.def("direct", [](const at::Tensor& y, const at::Tensor& x) {
        return xl::for_torch<kFloat, kHalf>(xl::make_loss(crossentropy))(label = y, logits = x,
                                                                         xl::ignore_label = -100);
    });
    library.def("with_number", [](const at::Tensor& a, const at::Tensor& b) -> at::Tensor {
        return xl::for_torch<kFloat>(xl::make_loss<NONE>(clip))(label = xl::diagonal,
                                                                logits = xl::pairwise(a, b), scale = 2.0);
    });
    library.def("with_host_labels", [](const at::Tensor& x) {
        return xl::for_torch<kFloat>(xl::make_loss(crossentropy))(label = std::vector{0, 1}, logits = x);
    });
    library.def("on_threads", [](const at::Tensor& y, const at::Tensor& x) {
        xl::strategy::mirrored replicas{2};
        return xl::for_torch<kFloat>(xl::make_loss<SUM, xl::strategy::mirrored>(crossentropy))(
            replicas, label = y, logits = x);
    });
    library.def("into_mean", [](const at::Tensor& y, const at::Tensor& x) {
        xl::running_mean mean;
        return xl::for_torch<kFloat>(xl::make_loss(crossentropy))(label = y, logits = x, xl::running = mean);
    });
    library.def("in_shares", [](const at::Tensor& y, const at::Tensor& x) {
        const auto loss = xl::for_torch<kFloat>(xl::make_loss(crossentropy));
        const auto step = loss.count(label = y, xl::ignore_label = -100);
        const auto part = [&](int begin, int end) {
            return loss(step, label = y.slice(0, begin, end), logits = x.slice(0, begin, end),
                        xl::ignore_label = -100);
        };
        return step.reduce(part(0, 2) + part(2, 9));
    });
#ifdef XLOSS_EMULATED
    library.def("waits", [] { return std::int64_t{emulator::waits}; });
#endif
}
