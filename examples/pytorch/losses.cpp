// All the C++ of the extension: direct preference optimization on packed pairs, on logits and on the last
// layer.

#include <xloss/torch.hpp>

namespace {

namespace xl = xloss;
using ddp = xl::strategy::external<xl::strategy::averaged>;

constexpr xl::input<"chosen", xl::kind::row> chosen;        // 1 on the preferred answer's tokens
constexpr xl::input<"reference", xl::kind::row> reference;  // the frozen model's log-probabilities
constexpr auto pair_loss = xl::dpo(chosen, xl::log_prob(xl::label, xl::logits), reference, 0.1);

}  // namespace

TORCH_LIBRARY(packed_dpo, library) {
    const auto head = xl::logits = xl::linear("hidden", "weights");
    xl::define_op<at::kFloat, at::kBFloat16>(library, "on_logits", xl::make_loss(pair_loss));
    xl::define_op<at::kFloat, at::kBFloat16>(library, "on_one_device", xl::make_loss(pair_loss), head);
    xl::define_op<at::kFloat, at::kBFloat16>(
        library, "on_ranks", xl::make_loss<xl::reduction::SUM_OVER_GLOBAL_BATCH, ddp>(pair_loss), head);
}
