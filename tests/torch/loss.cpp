#include <limits>
#include <vector>

#include "libtorch.hpp"

#include <torch/csrc/jit/frontend/tracer.h>

namespace {

using Catch::Contains;
using torch::Tensor;
using xl::label, xl::logits, xl::pred, xl::truth;
namespace reduction = xl::reduction;

constexpr auto sparse = xl::sparse_categorical_crossentropy(label, logits);
constexpr auto crossentropy = xl::for_torch(xl::make_loss(sparse));
constexpr auto each_row = xl::for_torch<torch::kFloat>(xl::make_loss<reduction::NONE>(sparse));
constexpr auto squared =
    xl::for_torch<torch::kFloat, torch::kDouble>(xl::make_loss(xl::mean_squared_error(truth, pred)));

Tensor gradient_of(const Tensor& value, const Tensor& input, const Tensor& upstream = {}) {
    return torch::autograd::grad({value}, {input}, {upstream}, /*retain_graph=*/true)[0];
}

/// Random scores that require grad, and their labels.
struct batch {
    explicit batch(std::int64_t rows = 7, std::int64_t classes = 5, torch::Dtype dtype = torch::kFloat) {
        torch::manual_seed(1);
        x = leaf(torch::randn({rows, classes}).to(dtype));
        y = torch::randint(classes, {rows});
    }

    Tensor ours() const { return crossentropy(label = y, logits = x); }
    Tensor theirs() const { return F::cross_entropy(x, y); }

    Tensor x, y;
};

TEST_CASE("a loss on tensors matches LibTorch in each dtype") {
    const auto [dtype, tolerance] = GENERATE(table<torch::Dtype, double>(
        {{torch::kFloat, 1e-6}, {torch::kDouble, 1e-14}, {torch::kHalf, 1e-3}, {torch::kBFloat16, 8e-3}}));
    const batch b(9, 37, dtype);
    const Tensor wide = leaf(b.x.to(torch::kDouble)), expected = F::cross_entropy(wide, b.y);
    const Tensor value = b.ours();
    value.backward();

    CHECK(value.scalar_type() == (dtype == torch::kDouble ? dtype : torch::kFloat));
    CHECK(agree(value, expected, 1e-6));
    CHECK(b.x.grad().scalar_type() == dtype);
    CHECK(agree(b.x.grad(), gradient_of(expected, wide), tolerance));
}

TEST_CASE("tensors give the bits that arrays give") {
    const batch b;
    const Tensor g = torch::empty_like(b.x), value = b.ours();
    const double expected = xl::make_loss(sparse)(label = xl::view{b.y.data_ptr<std::int64_t>(), {7}},
                                                  logits = xl::view{b.x.data_ptr<float>(), {7, 5}},
                                                  grad(logits) = xl::view{g.data_ptr<float>(), {7, 5}});
    CHECK(value.item<float>() == static_cast<float>(expected));
    CHECK(gradient_of(value, b.x).equal(g));
}

TEST_CASE("an any_loss takes tensors, and checks its inputs when it runs") {
    const batch b(9, 37, torch::kBFloat16);
    const auto loss = xl::for_torch(xl::any_loss<>(xl::make_loss(sparse)));
    const Tensor value = loss(label = b.y, logits = b.x);
    CHECK(value.equal(b.ours()));
    CHECK(gradient_of(value, b.x).equal(gradient_of(b.ours(), b.x)));
    CHECK_THROWS_WITH(loss(label = b.y, pred = b.x), Contains("pred: unused argument"));
}

TEST_CASE("a scalar learns through a group's and the batch's reductions") {
    constexpr xl::input<"scale", xl::kind::scalar> scale;
    constexpr auto pooled = group_mean(sum(pred * scale));
    constexpr auto spread = square(pooled - batch_mean(pooled));
    const Tensor x = leaf(torch::randn({4, 3, 5})), s = leaf(torch::full({}, 0.5));
    const auto loss = xl::for_torch<torch::kFloat>(xl::make_loss(spread));
    const Tensor expected = (x * s).sum(2).mean(1).var(/*unbiased=*/false), value = loss(pred = x, scale = s);
    CHECK(agree(value, expected, 1e-6));
    CHECK(agree(gradient_of(value, x), gradient_of(expected, x), 1e-5));
    CHECK(agree(gradient_of(value, s), gradient_of(expected, s), 1e-5));

    const auto step = loss.count(pred = x, scale = s);
    const auto both =
        loss(step, pred = x.slice(0, 0, 1), scale = s) + loss(step, pred = x.slice(0, 1), scale = s);
    both.backward();
    CHECK(x.grad().equal(gradient_of(value, x)));

    const auto each_group = xl::for_torch<torch::kFloat>(xl::make_loss<reduction::NONE>(spread));
    const Tensor means = (x * s).sum(2).mean(1), squares = (means - means.mean()).square(),
                 upstream = torch::randn(4);
    for (const Tensor& input : {x, s})
        CHECK(agree(gradient_of(each_group(pred = x, scale = s), input, upstream),
                    gradient_of(squares, input, upstream), 1e-4));
    CHECK_THROWS_WITH(each_group(each_group.count(pred = x, scale = s), pred = x, scale = s),
                      Contains("only a part"));
}

TEST_CASE("tensors are read in place, and the gradient is handed over") {
    const batch b;
    const Tensor columns = b.x.narrow(1, 1, 3);
    struct : xl::detail::erased_kernels {
        mutable const void* read = nullptr;
        xl::detail::signature rules;
        const xl::detail::signature& formula() const override { return rules; }
        void run(xl::detail::call& c) const override { read = c.arrays[0].footprint().origin; }
        xl::detail::row_count count(xl::detail::call& /*c*/) const override { return {}; }
    } spy;
    xl::detail::libtorch::tensor_call call({}, {});
    xl::detail::libtorch::add_argument(call, logits = columns);
    call.forward({spy, std::array{torch::kFloat}, false}, 0);
    CHECK(spy.read == columns.data_ptr<float>());

    const void* from_loss = nullptr;
    b.x.register_hook([&](const Tensor& gradient) { from_loss = gradient.data_ptr(); });
    b.ours().backward();
    CHECK(b.x.grad().data_ptr() == from_loss);
}

TEST_CASE("tensors may have any strides") {
    const Tensor base = leaf(torch::randn({6, 8, 10}));
    const Tensor negated = torch::view_as_complex(base.view({6, 8, 5, 2})).conj();
    for (const Tensor& x : {base.transpose(1, 2), base.narrow(2, 3, 4), base.slice(2, 0, 10, 2),
                            base.narrow(0, 2, 1).expand({6, 8, 10}), torch::imag(negated)}) {
        const Tensor y = torch::randint(4, {x.size(1), 6}).t();
        const Tensor value = crossentropy(label = y, logits = x);
        const Tensor expected = F::cross_entropy(x.flatten(0, 1), y.flatten());
        CHECK(agree(value, expected));
        CHECK(agree(gradient_of(value, base), gradient_of(expected, base)));
    }
}

TEST_CASE("class_axis is PyTorch's, and a gradient lies as its input does") {
    const Tensor planes = torch::randn({3, 5, 6, 7}), y = torch::randint(5, {3, 6, 7}),
                 upstream = torch::rand({3, 6, 7});
    for (const Tensor& x : {leaf(planes), leaf(planes.contiguous(torch::MemoryFormat::ChannelsLast))}) {
        const Tensor value = crossentropy(label = y, logits = x, xl::class_axis = 1);
        const Tensor gradient = gradient_of(value, x);
        CHECK(agree(value, F::cross_entropy(x, y)));
        CHECK(agree(gradient, gradient_of(F::cross_entropy(x, y), x)));
        CHECK(gradient.strides() == x.strides());

        const Tensor values = each_row(label = y, logits = x, xl::class_axis = -3);
        const Tensor expected = F::cross_entropy(x, y, F::CrossEntropyFuncOptions().reduction(torch::kNone));
        CHECK(agree(values, expected));
        CHECK(agree(gradient_of(values, x, upstream), gradient_of(expected, x, upstream)));
    }
}

TEST_CASE("labels, masks and weights may have other dtypes, or be arrays") {
    const batch b;
    const auto weighted =
        xl::for_torch<torch::kFloat>(xl::make_loss<reduction::SUM_OVER_GLOBAL_WEIGHT>(sparse));
    const Tensor classes = torch::rand(5), real = torch::arange(7) % 3 != 0;
    const Tensor ignored = b.y.masked_fill(real.logical_not(), -100);
    const Tensor expected = F::cross_entropy(b.x, ignored, F::CrossEntropyFuncOptions().weight(classes));
    const auto check = [&](const Tensor& value) {
        CHECK(agree(value, expected));
        CHECK(agree(gradient_of(value, b.x), gradient_of(expected, b.x)));
    };
    const std::vector<float> listed(classes.data_ptr<float>(), classes.data_ptr<float>() + 5);

    check(weighted(label = ignored, logits = b.x, xl::ignore_label = -100, xl::class_weight = listed));
    for (const auto whole : {torch::kUInt8, torch::kInt16, torch::kInt32, torch::kLong}) {
        check(weighted(label = b.y.to(whole), logits = b.x, xl::mask = real.to(whole),
                       xl::class_weight = classes));
    }
    check(
        weighted(label = b.y, logits = b.x, xl::mask = real, xl::class_weight = classes.to(torch::kDouble)));
}

TEST_CASE("inputs of different dtypes are promoted") {
    const Tensor p = leaf(torch::tensor({256, 4}, torch::kBFloat16));
    const Tensor value = squared(truth = torch::tensor({257, 4}), pred = p);  // no bfloat16 is 257
    CHECK(value.item<float>() == 0.5);
    CHECK(gradient_of(value, p).equal(torch::tensor({-1, 0}, torch::kBFloat16)));
    const auto in_halves =
        xl::for_torch<torch::kBFloat16>(xl::make_loss(xl::mean_squared_error(truth, pred)));
    CHECK(in_halves(truth = torch::tensor({false, true}), pred = p).item<float>() == (256 * 256 + 9) / 2.0F);
    CHECK(squared(truth = torch::ones(2, torch::kDouble), pred = p).scalar_type() == torch::kDouble);
}

TEST_CASE("each input that requires grad gets one") {
    constexpr xl::input<"variance"> variance;
    constexpr xl::input<"advantage", xl::kind::row> advantage;
    const auto loss =
        xl::for_torch<torch::kFloat>(xl::make_loss(advantage * gaussian_nll(truth, pred, variance)));
    const int wanted = GENERATE(range(1, 16));
    std::vector<Tensor> in{torch::randn({4, 3}), torch::randn({4, 3}), torch::rand({4, 3}) + 1,
                           torch::randn(4)};
    for (std::size_t i = 0; i < 4; ++i) in[i].requires_grad_((wanted >> i & 1) != 0);

    const Tensor expected = (in[3] * (in[2].log() + (in[1] - in[0]).square() / in[2]).mean(1) / 2).mean();
    loss(truth = in[0], pred = in[1], variance = in[2], advantage = in[3]).backward();
    for (const Tensor& input : in) {
        CHECK((input.requires_grad() ? agree(input.grad(), gradient_of(expected, input))
                                     : !input.grad().defined()));
    }
}

TEST_CASE("one tensor under two names gets both gradients, and an input with no gradient zeros") {
    const auto loss =
        xl::for_torch<torch::kFloat>(xl::make_loss<reduction::SUM>(sum(truth * stop_gradient(pred))));
    const Tensor x = leaf(torch::randn({2, 3}));
    CHECK(gradient_of(loss(truth = x, pred = x), x).equal(x));
    CHECK(gradient_of(loss(truth = x.detach(), pred = x), x).equal(torch::zeros_like(x)));
}

TEST_CASE("without a gradient to compute there is no node, and the value is the same") {
    const batch b;
    const Tensor recorded = b.ours();
    const auto check = [&](const Tensor& value) {
        CHECK_FALSE(value.requires_grad());
        CHECK(value.equal(recorded));
    };
    CHECK(recorded.grad_fn()->name() == "XlossBackward");
    check(crossentropy(label = b.y, logits = b.x.detach()));
    {
        const torch::NoGradGuard no_grad;
        check(b.ours());
    }
    const torch::InferenceMode inference;
    check(b.ours());
}

TEST_CASE("backward takes the upstream gradient") {
    const batch b;
    CHECK(agree(gradient_of(3 * b.ours().square(), b.x), gradient_of(3 * b.theirs().square(), b.x)));
}

TEST_CASE("under NONE each row has its own upstream gradient") {
    const Tensor x = leaf(torch::randn({3, 4, 4})), y = torch::randint(4, {3, 4}),
                 upstream = torch::randn({3, 4});
    const Tensor expected =
        F::cross_entropy(x.transpose(1, 2), y, F::CrossEntropyFuncOptions().reduction(torch::kNone));
    const Tensor values = each_row(label = y, logits = x);
    CHECK(agree(values, expected));
    CHECK(agree(gradient_of(values, x, upstream), gradient_of(expected, x, upstream)));
    CHECK(agree(gradient_of(values.sum(), x), gradient_of(expected.sum(), x)));
}

TEST_CASE("under NONE a row may be one element, or several axes") {
    const auto loss = xl::for_torch<torch::kFloat>(xl::make_loss<reduction::NONE>(mean(truth * pred)));
    const auto check = [&](const Tensor& t, const Tensor& p, int axes, const Tensor& expected) {
        const Tensor values = loss(truth = t, pred = p, xl::example_axes = axes);
        const Tensor upstream = torch::randn_like(expected);
        CHECK(agree(values, expected));
        CHECK(agree(gradient_of(values, p, upstream), gradient_of(expected, p, upstream)));
    };
    const Tensor cube = leaf(torch::randn({3, 3, 3})), flat = leaf(torch::randn(3)),
                 t = torch::randn({3, 3, 3});
    const Tensor column = torch::randn({3, 1});
    check(t, cube, 2, (t * cube).mean({1, 2}));
    check(t, cube, 0, t * cube);
    check(column, flat, 1, column.squeeze() * flat);
}

TEST_CASE("a masked row has no gradient, whatever its upstream gradient") {
    const batch b(2);
    const Tensor values = each_row(label = b.y, logits = b.x, xl::mask = torch::tensor({true, false}));
    values.sqrt().sum().backward();  // the slope at 0 is infinite
    CHECK(b.x.grad()[0].isfinite().all().item<bool>());
    CHECK(b.x.grad()[1].equal(torch::zeros(5)));
}

TEST_CASE("under NONE the backward pass outlives the loss and its arrays") {
    const batch b(3);
    const Tensor values = xl::for_torch<torch::kFloat>(xl::make_loss<reduction::NONE>(sparse))(
        label = std::vector{0, 4, 2}, logits = b.x, xl::weight = std::vector{1.0, 0.0, 2.0});
    const Tensor expected =
        torch::tensor({1, 0, 2}) *
        F::cross_entropy(b.x, torch::tensor({0, 4, 2}), F::CrossEntropyFuncOptions().reduction(torch::kNone));
    const Tensor upstream = torch::tensor({-1.0F, 2.0F, 3.0F});
    CHECK(agree(gradient_of(values, b.x, upstream), gradient_of(expected, b.x, upstream)));
}

TEST_CASE("an operator's names are checked as it is defined") {
    torch::Library library(torch::Library::FRAGMENT, "xloss_names", std::nullopt, __FILE__, __LINE__);
    const xl::any_loss<> clashing = xl::make_loss(mean(xl::input<"step">{}));
    CHECK_THROWS_WITH(xl::define_op(library, "ok", clashing), Contains("two arguments called step"));
    CHECK_THROWS_WITH(xl::define_op(library, "a(b", xl::any_loss<>(xl::make_loss(sparse))),
                      Contains("no identifier"));
}

TEST_CASE("a loss scale reaches a float16 gradient before it is rounded") {
    const batch b(512, 2000, torch::kHalf);
    const Tensor wide = leaf(b.x.to(torch::kDouble)), value = b.ours();
    const Tensor expected = gradient_of(F::cross_entropy(wide, b.y) * 65536, wide);
    CHECK(gradient_of(value * 65536, b.x).to(torch::kDouble).allclose(expected, 1e-3, 1e-7));
    // A dynamic scale finds its limit by overflowing.
    CHECK(gradient_of(value * 1e9, b.x).isinf().any().item<bool>());
    CHECK_FALSE(
        gradient_of(value * std::numeric_limits<double>::infinity(), b.x).isfinite().any().item<bool>());
}

TEST_CASE("a retained graph gives the same gradient again") {
    const batch b;
    const Tensor value = b.ours(), expected = gradient_of(b.theirs(), b.x);
    gradient_of(value, b.x).zero_();
    value.backward(torch::tensor(2.0F), /*retain_graph=*/true);
    value.backward({}, /*retain_graph=*/true);
    value.backward(torch::tensor(4.0F));
    CHECK(agree(b.x.grad(), 7 * expected));
    CHECK_THROWS_WITH(value.backward(), Contains("retain_graph"));
}

TEST_CASE("changing an input after the call does not change its gradient") {
    const batch b;
    const Tensor scores = b.x * 1, value = crossentropy(label = b.y, logits = scores);
    scores.zero_();
    CHECK(agree(gradient_of(value, b.x), gradient_of(b.theirs(), b.x)));
}

TEST_CASE("a batch of no rows gives 0") {
    const batch b(0);
    const Tensor value = b.ours(), values = each_row(label = b.y, logits = b.x);
    CHECK(value.item<float>() == 0);
    CHECK(gradient_of(value, b.x).sizes() == b.x.sizes());
    CHECK(agree(values, torch::empty(0)));
    CHECK(gradient_of(values.sum(), b.x).sizes() == b.x.sizes());
}

TEST_CASE("derivatives that a loss cannot give throw") {
    const batch b;
    for (const Tensor& value : {b.ours(), each_row(label = b.y, logits = b.x).sum()}) {
        CHECK_THROWS_WITH(
            torch::autograd::grad({value}, {b.x}, {}, true, /*create_graph=*/true)[0].sum().backward(),
            Contains("no second derivative"));
    }
    CHECK_THROWS_WITH(each_row(label = b.y, logits = b.x, xl::weight = leaf(torch::ones(7))),
                      Contains("weight requires grad"));

    const std::uint64_t level = torch::autograd::forward_ad::enter_dual_level();
    const Tensor dual =
        torch::_make_dual(b.x.detach(), torch::ones_like(b.x), static_cast<std::int64_t>(level));
    CHECK_THROWS_WITH(crossentropy(label = b.y, logits = dual), Contains("forward-mode"));
    torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_CASE("a tracer gets an exception, and not a constant") {
    const batch b;
    const auto step = [&](const torch::jit::Stack& in) -> torch::jit::Stack {
        return {crossentropy(label = b.y, logits = in[0].toTensor())};
    };
    CHECK_THROWS_WITH(torch::jit::tracer::trace({b.x}, step, [](const Tensor&) { return ""; }),
                      Contains("cannot record"));
    CHECK(agree(b.ours(), b.theirs()));

    const c10::impl::IncludeDispatchKeyGuard as_torch_export_does(c10::DispatchKey::PreDispatch);
    CHECK_THROWS_WITH(b.ours(), Contains("cannot record"));
}

TEST_CASE("tensors that a loss cannot read throw") {
    const batch b;
    const auto with_scores = [&](const Tensor& x) { return crossentropy(label = b.y, logits = x); };
    CHECK_THROWS_WITH(with_scores({}), Contains("logits is an undefined tensor"));
    CHECK_THROWS_WITH(with_scores(b.x.to(torch::kMeta)), Contains("logits is on the device meta"));
    CHECK_THROWS_WITH(with_scores(b.x.to_sparse()), Contains("logits is a sparse"));
    CHECK_THROWS_WITH(with_scores(b.x.to(torch::kComplexFloat)), Contains("dtype ComplexFloat"));
    CHECK_THROWS_WITH(with_scores(b.x.to(torch::kFloat8_e5m2)), Contains("dtype Float8_e5m2"));
    CHECK_THROWS_WITH(with_scores(b.x.t()), Contains("label has the shape [7]"));
    CHECK_THROWS_WITH(crossentropy(label = b.y + 5, logits = b.x), Contains("row 0"));
    CHECK_THROWS_WITH(crossentropy(label = b.y * 1.0, logits = b.x), Contains("labels are integers"));
    CHECK_THROWS_WITH(each_row(label = b.y, logits = b.x, xl::mask = torch::ones(7)),
                      Contains("write weight"));
    CHECK_THROWS_WITH(each_row(label = b.y, logits = b.x.to(torch::kDouble)),
                      Contains("Double, which is not"));
}

}  // namespace
