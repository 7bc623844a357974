"""A registered loss under each of PyTorch's transforms, on one device."""

import gc

import pytest
import torch
from references import (
    CASES,
    ERRORS,
    assert_agree,
    crossentropy,
    draw,
    errors,
    excess_each,
    leaves,
    ops,
    pairs,
    tokens,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as nn
from torch.utils.checkpoint import checkpoint

each_case = pytest.mark.parametrize("name", CASES)
each_reduction = pytest.mark.parametrize("name", ["lm", "lm_each"])


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(1)
    torch.compiler.reset()


def test_the_schema_follows_the_loss():
    def names(op):
        return {argument.name for argument in op.default._schema.arguments}

    common = {"label", "logits", "weight", "mask", "ignore_label", "class_axis", "example_axes"}
    assert names(ops.lm) == common | {"class_weight", "step"}
    assert names(ops.lm_each) == common | {"class_weight"}
    assert names(ops.lm_ddp) == names(ops.lm) | {"global_batch", "group"}
    assert names(ops.dpo) == common | {"chosen", "reference", "scale", "offsets", "step"}
    assert names(ops.excess) == {"truth", "pred", "emphasis", "mask", "class_axis", "example_axes", "step"}
    assert names(ops.head) == names(ops.lm) - {"logits"} | {"hidden", "weights", "bias", "head_bytes"}
    assert {"label", "logits", "step"}.isdisjoint(names(ops.clip))


@each_case
def test_it_agrees_with_pytorch(name):
    arguments, reference = CASES[name]
    given = arguments()
    assert_agree(getattr(ops, name)(**given), reference(**given), leaves(given))


@each_case
def test_opcheck_passes(name):
    torch.library.opcheck(getattr(ops, name).default, (), CASES[name][0]())


@pytest.mark.parametrize("name", ["lm", "lm_each", "dpo_each", "excess", "head", "clip"])
def test_it_compiles_once_for_all_shapes(name):
    arguments, reference = CASES[name]
    step = torch.compile(lambda **given: getattr(ops, name)(**given).sin(), fullgraph=True, dynamic=True)
    sizes = [((3, 5, 4, 2), 9), ((2, 4, 3, 5, 6), 11)] if arguments is pairs else [(9, 7), (13, 5)]
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in sizes:
            given = arguments(*size)
            assert_agree(step(**given), reference(**given).sin(), leaves(given))


@each_reduction
@pytest.mark.parametrize("compiled", [False, True])
def test_class_axis_and_views(name, compiled):
    def step(y, z):
        return getattr(ops, name)(label=y[:, 1:], logits=z[:, :, :-1], class_axis=1)

    y, base = torch.randint(5, (3, 40, 2)), draw(3, 40, 2, 5)
    z = base.permute(0, 3, 1, 2)
    found = (torch.compile(step, fullgraph=True) if compiled else step)(y, z)
    assert_agree(found, CASES[name][1](label=y[:, 1:], logits=z[:, :, :-1]), [base])


@each_reduction
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx_records_both_passes(name, mode):
    def step(label, logits):
        value = getattr(ops, name)(label=label, logits=logits, ignore_label=-100).square().sum()
        return value, *torch.autograd.grad(value, logits)

    first, second = tokens(), tokens()
    graph = make_fx(step, tracing_mode=mode)(first["label"], first["logits"])
    expected = CASES[name][1](**second).square().sum()
    torch.testing.assert_close(
        graph(second["label"], second["logits"]), (expected, *torch.autograd.grad(expected, second["logits"]))
    )


def test_a_graph_that_was_traced_without_gradients_has_them():
    given = tokens()
    graph = make_fx(lambda y, z: ops.lm(label=y, logits=z, ignore_label=-100))(
        given["label"], given["logits"].detach()
    )
    assert_agree(graph(given["label"], given["logits"]), crossentropy(**given), leaves(given))


@each_case
def test_func_grad(name):
    arguments, reference = CASES[name]
    given = arguments()
    learned = {key: x for key, x in given.items() if any(x is leaf for leaf in leaves(given))}

    def gradient_of(loss):
        return torch.func.grad(lambda moved: loss(**given | moved).sin().sum())(learned)

    if "offsets" in given:  # a transform cannot read the reference's offsets
        expected = dict(zip(learned, torch.autograd.grad(reference(**given).sin().sum(), leaves(given))))
    else:
        expected = gradient_of(reference)
    torch.testing.assert_close(gradient_of(getattr(ops, name)), expected)


@each_reduction
def test_a_second_derivative_is_an_error(name):
    given = tokens()

    def loss(logits):
        return getattr(ops, name)(**given | {"logits": logits}).sum()

    refused = "no second derivative|derivative for .*_backward is not implemented"
    (gradient,) = torch.autograd.grad(loss(given["logits"]), given["logits"], create_graph=True)
    with pytest.raises(ERRORS, match=refused):
        gradient.square().sum().backward()
    with pytest.raises(ERRORS, match=refused):
        torch.func.grad(lambda x: torch.func.grad(loss)(x).square().sum())(given["logits"])
    with pytest.raises(ERRORS, match="forward-mode"):
        torch.func.jvp(loss, (given["logits"],), (torch.ones_like(given["logits"]),))


@each_reduction
@pytest.mark.skipif(torch.__version__ < (2, 14), reason="compiled autograd needs PyTorch 2.14")
def test_compiled_autograd(name):
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="aot_eager", fullgraph=True)):
        results = []
        for rows, ignored in ((9, -100), (9, 3), (12, 3)):
            given = tokens(rows) | {"ignore_label": ignored}
            given["label"].clamp_(min=0)
            getattr(ops, name)(**given).sin().sum().backward()
            results.append(given)
    for given in results:
        (expected,) = torch.autograd.grad(CASES[name][1](**given).sin().sum(), given["logits"])
        torch.testing.assert_close(given["logits"].grad, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast(dtype):
    layer, x, y = torch.nn.Linear(8, 300), torch.randn(64, 8), torch.randint(300, (64,))
    with torch.autocast("cpu", dtype):
        found, expected = ops.lm(label=y, logits=layer(x)), nn.cross_entropy(layer(x), y)
    assert found.dtype == torch.float32
    torch.testing.assert_close(found, expected)
    ours, theirs = (torch.autograd.grad(value * 1024, layer.weight)[0] for value in (found, expected))
    assert (ours - theirs).norm() < 0.01 * theirs.norm()


@pytest.mark.parametrize(
    ("name", "dtype"), [("lm_each", torch.bfloat16), ("lm_each", torch.float16), ("lm", torch.float16)]
)
def test_a_16_bit_gradient_is_rounded_once(name, dtype):
    given = tokens(50, 40, dtype)
    wide = given | {"logits": given["logits"].detach().float().requires_grad_()}
    upstream = torch.randn(50 if name == "lm_each" else ())
    found = torch.autograd.grad(getattr(ops, name)(**given), given["logits"], upstream)[0]
    if name == "lm":  # in float the upstream gradient would come last
        wide_gradient = torch.autograd.grad(
            ops.lm_each(**wide), wide["logits"], (upstream.double() / 37).float().expand(50)
        )[0]
    else:
        wide_gradient = torch.autograd.grad(ops.lm_each(**wide), wide["logits"], upstream)[0]
    assert torch.equal(found, wide_gradient.to(dtype))


def test_groups_with_the_classes_first():
    given = pairs((4, 4, 4), 3)
    padded = {key: given[key].view(3, 4) for key in ("label", "chosen", "reference")}
    found = ops.dpo_each(**padded, logits=given["logits"].T.view(3, 3, 4), scale=given["scale"], class_axis=0)
    assert_agree(found, CASES["dpo_each"][1](**given), leaves(given))


def test_statistics_in_float16():
    given = errors(dtype=torch.float16)
    assert_agree(ops.excess(**given), excess_each(**given).mean(), leaves(given), rtol=2e-3, atol=1e-3)


def test_none_takes_weights_and_any_upstream_gradient():
    y, z = torch.tensor([[0, 1], [9, 9], [2, -100]]), draw(3, 2, 4)
    weight, by_class = torch.tensor([2, 0, 1]), torch.rand(4)
    values = ops.lm_each(label=y, logits=z, weight=weight, class_weight=by_class, ignore_label=-100)
    upstream = torch.tensor([[-1, 0], [torch.inf, torch.nan], [3, torch.inf]], dtype=torch.float64)
    (found,) = torch.autograd.grad(values, z, upstream)
    expected = -2 * by_class[0] * crossentropy(y[0, :1], z[0, :1]) + 3 * by_class[2] * crossentropy(
        y[2, :1], z[2, :1]
    )
    torch.testing.assert_close(found, torch.autograd.grad(expected, z)[0])


def allocations_of(work):
    """The bytes that `work()` holds when it returns, and at its peak."""
    with torch.profiler.profile(profile_memory=True) as profile:
        _kept = work()
        gc.collect()
    held = peak = 0
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return held, peak


@each_reduction
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_drops_the_gradient(name, reentrant):
    hidden, head, y = draw(200, 4), draw(1000, 4), torch.randint(1000, (200,))

    def total(loss):
        def chunk(x, weights, label):
            return loss(label=label, logits=x @ weights.T).sum()

        parts = zip(hidden.chunk(4), y.chunk(4))
        return sum(checkpoint(chunk, x, head, label, use_reentrant=reentrant) for x, label in parts)

    held, _ = allocations_of(lambda: total(getattr(ops, name)))
    assert held <= allocations_of(lambda: total(CASES[name][1]))[0]
    gradients = []
    for loss in (getattr(ops, name), CASES[name][1]):
        hidden.grad = head.grad = None
        (0.5 * total(loss)).backward()
        gradients.append((hidden.grad, head.grad))
    torch.testing.assert_close(*gradients)


@each_reduction
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_step_allocates_one_gradient(name, dtype):
    given = tokens(100, 1000, dtype)
    _, peak = allocations_of(lambda: (3 * getattr(ops, name)(**given).sum()).backward())
    assert given["logits"].nbytes <= peak < 1.02 * given["logits"].nbytes


def test_a_retained_graph_keeps_its_gradient():
    given = tokens()
    value = ops.lm(**given)
    value.backward(retain_graph=True)
    (2 * value).backward(retain_graph=True)
    value.backward()
    torch.testing.assert_close(
        given["logits"].grad, 4 * torch.autograd.grad(crossentropy(**given), given["logits"])[0]
    )


def test_a_step_has_the_bits_of_one_call():
    given = errors(rows=9)
    whole = ops.excess(**given)
    parts = [
        {"truth": t, "pred": p}
        for t, p in zip(given["truth"].split([2, 0, 7]), given["pred"].split([2, 0, 7]))
    ]
    step = ops.excess_count(
        **{key: [part[key] for part in parts] for key in parts[0]}, emphasis=given["emphasis"]
    )
    call = torch.compile(lambda **part: ops.excess(**part), backend="aot_eager", fullgraph=True)
    total = sum(call(**part, emphasis=given["emphasis"], step=step) for part in parts)
    torch.testing.assert_close(total, whole)
    assert torch.equal(*(torch.autograd.grad(value, given["pred"])[0] for value in (total, whole)))


def test_a_graph_that_is_kept_by_a_hook_keeps_its_gradient():
    given = tokens()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().numpy(), torch.from_numpy):
        value = 3 * ops.lm(**given)
    first = torch.autograd.grad(value, given["logits"], retain_graph=True)[0].clone()
    assert torch.equal(torch.autograd.grad(value, given["logits"])[0], first)


def test_a_step_must_be_counted_as_it_is_called():
    given = tokens()
    counted = {"label": [given["label"]], "ignore_label": -100}
    for step, call, message in (
        (ops.lm_count(**counted), given | {"mask": given["label"] > 1}, "other arguments"),
        (ops.lm_count(**counted), given | {"ignore_label": 1}, "other arguments"),
        (ops.dpo_count(**counted, offsets=[torch.tensor([0, 9])]), given, "its own step"),
    ):
        with pytest.raises(ERRORS, match=message):
            ops.lm(**call, step=step)
    with pytest.raises(Exception, match="count a step outside"):
        torch.compile(lambda y: ops.lm_count(label=[y]), backend="aot_eager", fullgraph=True)(given["label"])


def test_tensors_must_share_a_device():
    given = tokens()
    with pytest.raises(ERRORS, match="is on the device meta"):
        ops.lm(**given | {"logits": given["logits"].to("meta")})


def test_bad_arguments_are_named():
    given = tokens()
    y = given["label"]
    for change, message in (
        ({"ignore_label": None}, "label is -100 in row 1"),
        ({"label": y[:3]}, r"label has the shape \[3\]"),
        ({"label": y.float()}, "labels are integers"),
        ({"weight": draw(9)}, "weight requires grad"),
        ({"step": torch.tensor(7.0)}, "step is not what"),
        ({"step": torch.ones(5, dtype=torch.float64)}, "step is not what"),
    ):
        with pytest.raises(ERRORS, match=message):
            ops.lm(**given | change)
    with pytest.raises(ERRORS, match="Float, which is not among"):
        ops.erased(**tokens(dtype=torch.float32))
    with pytest.raises(ERRORS, match="mask has 1 micro-batches"):
        ops.lm_count(label=[y, y], mask=[y > 0])
    with pytest.raises(ERRORS, match="positional"):
        ops.lm(y, given["logits"])
