// The operators that test_operators.py and test_distributed.py call.

#include <xloss/torch.hpp>

#include "formulas.hpp"

TORCH_LIBRARY(xloss_test, library) {
    xl::define_op(library, "lm", xl::make_loss(crossentropy));
    xl::define_op(library, "lm_each", xl::make_loss<NONE>(crossentropy));
    xl::define_op<at::kDouble>(library, "dpo", xl::make_loss(preference));
    xl::define_op<at::kDouble>(library, "dpo_each", xl::make_loss<NONE>(preference));
    xl::define_op<at::kDouble, at::kHalf>(library, "excess", xl::make_loss(excess));
    xl::define_op<at::kDouble>(library, "excess_each", xl::make_loss<NONE>(excess));
    xl::define_op<at::kDouble>(library, "erased", xl::any_loss<>(xl::make_loss(crossentropy)));

    xl::define_op<at::kDouble, at::kHalf>(library, "lm_ddp",
                                          xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(crossentropy));
    xl::define_op<at::kDouble>(library, "lm_summed",
                               xl::make_loss<SUM_OVER_GLOBAL_BATCH, summing>(crossentropy));
    xl::define_op<at::kDouble>(library, "lm_each_ddp", xl::make_loss<NONE, ddp>(crossentropy));
    xl::define_op<at::kDouble>(library, "excess_ddp", xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(excess));
    xl::define_op<at::kDouble>(library, "excess_each_ddp", xl::make_loss<NONE, ddp>(excess));

    const auto speech = let(ctc(xl::transcript, logits), [](auto x) { return where(x == INFINITY, 0, x); });
    xl::define_op<at::kDouble>(library, "ctc", xl::make_loss(speech + group_mean(entropy(logits))));
    xl::define_op<at::kDouble>(library, "ctc_head_each", xl::make_loss<NONE>(speech),
                               logits = xl::linear("hidden", "weights"));

    const auto head = logits = xl::linear("hidden", "weights", "bias");
    xl::define_op(library, "head", xl::make_loss(crossentropy), head);
    xl::define_op<at::kDouble>(library, "dpo_head_each", xl::make_loss<NONE>(preference), head);
    xl::define_op<at::kDouble>(library, "head_ddp", xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(crossentropy),
                               head);

    const auto diagonal = label = xl::diagonal;
    const auto pairs = logits = xl::pairwise("images", "texts");
    xl::define_op<at::kDouble>(library, "clip", xl::make_loss(clip), diagonal, pairs);
    xl::define_op<at::kDouble>(library, "clip_ddp", xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(clip), diagonal,
                               pairs);
    xl::define_op<at::kDouble>(library, "info_nce_each_ddp", xl::make_loss<NONE, ddp>(crossentropy), diagonal,
                               pairs);

    // A C++ user's accumulation over two micro-batches, through a group that Python has made.
    library.def("accumulated", [](const at::Tensor& y, const at::Tensor& x, const std::string& group) {
        const auto loss = xl::for_torch<at::kDouble>(xl::make_loss<SUM_OVER_GLOBAL_BATCH, ddp>(crossentropy));
        xl::torch_ranks<xl::strategy::averaged> ranks(c10d::resolve_process_group(group));
        const auto step = loss.count(ranks, label = y);
        const at::Tensor first = loss(step, label = y.slice(0, 0, 1), logits = x.slice(0, 0, 1));
        return first.add(loss(step, label = y.slice(0, 1), logits = x.slice(0, 1)));
    });
    library.def("gathered",
                [](const at::Tensor& y, const at::Tensor& x, const std::string& group) -> at::Tensor {
                    xl::torch_ranks<xl::strategy::averaged> ranks(c10d::resolve_process_group(group));
                    return xl::for_torch<at::kDouble>(xl::make_loss<NONE, ddp>(crossentropy))(
                        ranks, label = y, logits = x);
                });
}
