#include <algorithm>
#include <vector>

#include "libtorch.hpp"

namespace torch_heads {
namespace {

using Catch::Contains;
using torch::Tensor;
using xl::label, xl::logits, xl::strategy::mirrored;
using namespace xl::reduction;

constexpr auto crossentropy = sparse_categorical_crossentropy(label, logits);

/// In the value, and in the gradients for a random upstream one.
bool have_same_gradients(const Tensor& found, const Tensor& expected, const std::vector<Tensor>& inputs) {
    const Tensor upstream = torch::randn_like(expected);
    return agree(found, expected) &&
           std::ranges::equal(torch::autograd::grad({found}, inputs, {upstream}),
                              torch::autograd::grad({expected}, inputs, {upstream}),
                              [](const Tensor& a, const Tensor& b) { return agree(a, b); });
}

TEST_CASE("a head on tensors agrees with LibTorch's layer and loss") {
    const Tensor hidden = leaf(torch::randn({30, 4})), weights = leaf(torch::randn({4, 11})),
                 bias = leaf(torch::randn({11}));
    const Tensor y = torch::randint(11, {30}).masked_fill(torch::rand({30}) < 0.3, -100);
    const auto expected = [&](at::Reduction::Reduction how) {
        return at::cross_entropy_loss(at::linear(hidden, weights.t(), bias), y, {}, how);
    };
    const auto call = [&](const auto& loss) {
        return xl::for_torch<torch::kFloat>(loss)(label = y, logits = xl::linear(hidden, weights.t(), bias),
                                                  xl::ignore_label = -100, xl::head_bytes = 1000);
    };
    CHECK(have_same_gradients(call(xl::make_loss(crossentropy)), expected(at::Reduction::Mean),
                              {hidden, weights, bias}));
    CHECK(have_same_gradients(call(xl::make_loss<NONE>(crossentropy)), expected(at::Reduction::None),
                              {hidden, weights, bias}));
}

TEST_CASE("threads share their candidates, and leave LibTorch's number of threads as it was") {
    const Tensor a = leaf(torch::randn({5, 3})), b = leaf(torch::randn({5, 3}));
    const auto expected =
        torch::autograd::grad({at::cross_entropy_loss(a.mm(b.t()), torch::arange(5))}, {a, b});
    const auto call = [&](const auto& loss, auto& replica) {
        const xl::shard mine = replica.shard(5);
        return xl::for_torch<torch::kFloat>(loss)(replica, label = xl::diagonal,
                                                  logits = xl::pairwise(mine.of(a), mine.of(b)));
    };
    const int before = torch::get_num_threads();
    torch::set_num_threads(2);
    mirrored replicas{7};
    replicas.run([&](auto& replica) {
        call(xl::make_loss<SUM_OVER_GLOBAL_BATCH, mirrored>(crossentropy), replica).backward();
    });
    CHECK(torch::get_num_threads() == 2);
    torch::set_num_threads(before);
    CHECK(agree(a.grad(), expected[0]));
    CHECK(agree(b.grad(), expected[1]));

    CHECK_THROWS_WITH(
        replicas.run([&](auto& replica) { call(xl::make_loss<NONE, mirrored>(crossentropy), replica); }),
        Contains("These need the other replicas"));
}

}  // namespace
}  // namespace torch_heads
