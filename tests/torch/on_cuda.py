"""The operators of operators.cu. If they are emulated, CPU tensors stand for CUDA ones."""

import contextlib
import datetime
import os

import conftest  # noqa: F401  # the ranks need the operators too
import pytest
import torch
import torch.distributed as dist
from references import (
    CASES,
    ERRORS,
    assert_agree,
    clip,
    crossentropy,
    embeddings,
    errors,
    excess_each,
    leaves,
    on_logits,
    ops,
    pairs,
    tokens,
    utterances,
    with_head,
)
from torch.nn import functional as nn

EMULATED = hasattr(ops, "waits")
torch.set_default_device("cpu" if EMULATED else "cuda")
NAMES = ["lm", "lm_each", "dpo", "dpo_each", "excess", "excess_each", "head", "dpo_head_each", "clip"]
FLOAT = {"rtol": 2e-5, "atol": 2e-5}


@pytest.fixture(autouse=True)
def seeded_and_without_errors():
    torch.manual_seed(0)
    yield
    ops.lm_check()


def cast(arguments, dtype=torch.float32):
    def one(x):
        is_real = isinstance(x, torch.Tensor) and x.is_floating_point()
        return x.detach().to(dtype).requires_grad_(x.requires_grad) if is_real else x

    return {name: one(x) for name, x in arguments.items()}


def widened(arguments):
    """For a reference. The gradients still reach the arguments."""
    return {
        name: x.double() if isinstance(x, torch.Tensor) and x.is_floating_point() else x
        for name, x in arguments.items()
    }


def check(name, given, **tolerance):
    expected = CASES[name][1](**widened(given))
    assert_agree(getattr(ops, name)(**given), expected, leaves(given), **(tolerance or FLOAT))


@contextlib.contextmanager
def no_wait():
    if EMULATED:
        before = ops.waits()
        with torch.profiler.profile() as profile:
            yield
        assert ops.waits() == before
        assert not {"aten::item", "aten::nonzero"} & {event.name for event in profile.events()}
    else:
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_pytorch(name):
    check(name, cast(CASES[name][0]()))


@pytest.mark.parametrize("name", NAMES)
def test_does_not_wait(name):
    given = cast(CASES[name][0]())
    given.pop("mask", None)
    with no_wait():
        getattr(ops, name)(**given).sum().mul(3).backward()


@pytest.mark.parametrize("name", ["lm", "dpo_each", "excess", "head"])
def test_opcheck(name):
    torch.library.opcheck(getattr(ops, name), (), cast(CASES[name][0]()))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.bfloat16) for name in ("lm", "lm_each", "head")]
    + [(name, torch.float16) for name in ("lm", "excess", "head")],
)
def test_halves(name, dtype):
    step = torch.finfo(dtype).eps
    check(name, cast(CASES[name][0](), dtype), rtol=2 * step, atol=2 * step)


def test_a_loss_scale_comes_before_float16_rounds():
    given = cast(tokens(rows=600), torch.float16)
    given["logits"].data *= 4
    for loss in (ops.lm(**given), ops.direct(given["label"], given["logits"])):
        found, expected = (
            torch.autograd.grad(value * 2**15, given["logits"]) for value in (loss, crossentropy(**given))
        )
        torch.testing.assert_close(found, expected, rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("factor", [1, -3, float("inf")])
def test_the_backward_pass_scales_every_element(dtype, factor):
    given = cast(tokens(rows=37, classes=59), dtype)
    loss = ops.lm(**given)
    (unit,) = torch.autograd.grad(loss, given["logits"], retain_graph=True)
    for keeps in (True, False):
        (found,) = torch.autograd.grad(loss * factor, given["logits"], retain_graph=keeps)
        assert torch.equal(found, torch.where(unit == 0, 0, unit * factor))


@pytest.mark.parametrize(
    ("axis", "view"),
    [
        (1, lambda x: x),
        (1, lambda x: x.contiguous(memory_format=torch.channels_last)),
        (-1, lambda x: x[:, :-1]),
        (-1, lambda x: x[1:, 1:, ::2]),
        (2, lambda x: x.permute(3, 2, 1, 0)[::2]),
        (-1, lambda x: x[:1].expand(3, -1, -1, -1)),
    ],
)
def test_any_layout(axis, view):
    base = torch.randn(3, 5, 4, 6, requires_grad=True)
    logits = view(base)
    rows = logits.movedim(axis, -1)
    label = torch.randint(rows.shape[-1], rows.shape[-2::-1]).permute(2, 1, 0)
    expected = nn.cross_entropy(view(base).movedim(axis, 1).double(), label, reduction="none")
    assert_agree(ops.lm_each(label=label, logits=logits, class_axis=axis), expected, [base], **FLOAT)


def test_mixed_dtypes():
    given = cast(errors())
    given["pred"] = given["pred"].detach().half().requires_grad_()
    given["truth"] = (given["truth"] > 0).int()
    check("excess", given, rtol=2e-3, atol=2e-3)


def test_weights_and_no_rows():
    given = cast(tokens())
    by_class = torch.rand(7)
    expected = nn.cross_entropy(given["logits"], given["label"], by_class)
    assert_agree(ops.lm_weighted(**given, class_weight=by_class), expected, leaves(given), **FLOAT)
    for name, arguments in (("lm", tokens), ("head", with_head(tokens))):
        for given in (cast(arguments(0)), cast(arguments(4)) | {"mask": torch.zeros(4, dtype=torch.bool)}):
            loss = getattr(ops, name)(**given)
            assert loss == 0
            assert all((each == 0).all() for each in torch.autograd.grad(loss, leaves(given)))


@pytest.mark.parametrize("head_bytes", [1, 100, 10**6])
def test_a_head_in_tiles(head_bytes):
    check("dpo_head_each", cast(with_head(pairs)()) | {"head_bytes": head_bytes})
    given = cast(embeddings())
    expected = clip(**widened(given))
    assert_agree(ops.clip(**given, head_bytes=head_bytes), expected, leaves(given), **FLOAT)

    given = cast(with_head(tokens)(12)) | {"head_bytes": head_bytes}
    expected = on_logits(crossentropy)(**given)
    hidden = given["hidden"].masked_fill(given["label"][:, None] < 0, float("nan"))
    channels_first = {"hidden": hidden.view(3, 4, -1).mT, "label": given["label"].view(3, 4), "class_axis": 1}
    assert_agree(ops.head(**given | channels_first), expected, leaves(given), **FLOAT)


@pytest.mark.parametrize("compiles", [False, True])
def test_autocast_converts_a_head(compiles):
    given = cast(with_head(tokens)())
    head = torch.compile(ops.head, fullgraph=True, backend="aot_eager") if compiles else ops.head
    with torch.autocast(given["hidden"].device.type, torch.bfloat16):
        found = head(**given)
    converted = {name: x.bfloat16() for name, x in given.items() if name in ("hidden", "weights", "bias")}
    assert_agree(found, ops.head(**given | converted), leaves(given), rtol=0, atol=0)
    assert found != ops.head(**given)


def test_a_bad_label_comes_out_later():
    given = cast(tokens())
    wrong = given | {"label": given["label"].index_fill(0, torch.tensor([4]), 12)}
    with no_wait():
        loss = ops.lm(**wrong)
    assert loss.isnan()
    with pytest.raises(ERRORS, match="label is 12 in row 4.*earlier call"):
        ops.lm(**given)
    assert ops.lm(**given).isfinite()

    assert ops.lm_each(**wrong).isnan().all()
    with pytest.raises(ERRORS, match="label is 12 in row 4"):
        ops.lm_check()


@pytest.mark.parametrize(
    ("name", "arguments", "change", "message"),
    [
        ("dpo", pairs, lambda: {"offsets": torch.tensor([0, 7, 3, 10])}, r"offsets\[2\] is 3"),
        ("head", with_head(tokens), lambda: {"weight": -torch.ones(9)}, "weight is -1 in row 0"),
        ("lm_weighted", tokens, lambda: {"weight": torch.full([9], 1e-37)}, "too far from 1"),
    ],
)
def test_other_errors_of_the_device(name, arguments, change, message):
    assert getattr(ops, name)(**cast(arguments()) | change()).isnan()
    with pytest.raises(ERRORS, match=message):
        ops.lm_check()


def test_what_the_host_refuses():
    given = cast(tokens())
    for call, message in (
        (lambda: ops.erased(**given), "any_loss has kernels for the host alone"),
        (lambda: ops.ctc(**cast(utterances())), "ctc runs on the host alone"),
        (lambda: ops.lm_double(**tokens()), "on a GPU a loss computes in float"),
        (lambda: ops.with_host_labels(torch.zeros(2, 3)), "label is in host memory"),
        (lambda: ops.on_threads(given["label"], given["logits"]), "the ranks of a process group"),
        (lambda: ops.into_mean(given["label"], given["logits"]), "running mean"),
        (lambda: ops.lm(**given | {"label": given["label"][1:]}), r"label has the shape \[8\]"),
    ):
        with pytest.raises(ERRORS, match=message):
            call()


def test_calls_from_cpp():
    given = cast(tokens())
    assert_agree(ops.direct(given["label"], given["logits"]), crossentropy(**given), leaves(given), **FLOAT)
    assert ops.in_shares(given["label"], given["logits"].detach()) == pytest.approx(
        crossentropy(**given).item()
    )
    given = cast(embeddings()) | {"scale": 2, "mask": torch.ones(9, dtype=torch.bool)}
    found = ops.with_number(given["images"], given["texts"]).mean()
    assert_agree(found, clip(**widened(given)), leaves(given), **FLOAT)


def accumulate(name, given, by_row, sizes, **options):
    """The sum of a step's calls."""
    parts = {key: given[key].split(sizes) for key in by_row}
    others = {key: x for key, x in given.items() if key not in by_row} | options
    step = getattr(ops, name + "_count")(**parts, **others)
    with no_wait():
        calls = [dict(zip(parts, values)) for values in zip(*parts.values())]
        return sum(getattr(ops, name)(**each, **others, step=step) for each in calls)


def test_steps():
    given = cast(tokens())
    assert_agree(
        accumulate("lm", given, ["label", "logits"], [2, 0, 7]), crossentropy(**given), leaves(given), **FLOAT
    )
    step = ops.lm_count(label=[given["label"].clamp(0)])
    assert ops.lm(**given, step=step).isnan()
    with pytest.raises(ERRORS, match="step was counted with other arguments"):
        ops.lm_check()
    assert ops.lm(**given, step=ops.lm_count(label=[given["label"][:4]], ignore_label=-100)).isnan()
    with pytest.raises(ERRORS, match="has 9 rows, but its step has only 4"):
        ops.lm_check()

    given = cast(errors())
    found = accumulate("excess", given, ["truth", "pred"], [4, 0, 2])
    assert_agree(found, excess_each(**given).mean(), leaves(given), **FLOAT)
    with pytest.raises(ERRORS, match="statistics of another loss"):
        narrower = cast(errors(width=3))
        step = ops.excess_count(
            truth=[narrower["truth"]], pred=[narrower["pred"]], emphasis=narrower["emphasis"]
        )
        ops.excess(**given, step=step)
        ops.lm_check()


def test_compiled_with_a_step():
    given = cast(tokens())
    step = ops.lm_count(label=[given["label"]], ignore_label=-100)
    compiled = torch.compile(
        lambda given, step: 3 * ops.lm(**given, step=step), fullgraph=True, backend="aot_eager"
    )
    assert_agree(compiled(given, step), 3 * crossentropy(**given), leaves(given), **FLOAT)


@pytest.mark.skipif(EMULATED, reason="PyTorch's streams and graphs need a card")
@pytest.mark.parametrize("name", ["lm", "dpo", "excess", "head"])
def test_a_graph_replays_both_passes(name):
    given = cast(CASES[name][0]())

    def both_passes():
        loss = getattr(ops, name)(**given)
        return loss.detach(), torch.autograd.grad(3 * loss, leaves(given))

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        both_passes()
    with torch.cuda.graph(graph, stream=side):
        captured = both_passes()
    for _ in range(2):
        leaves(given)[0].data.normal_()
        graph.replay()
        torch.testing.assert_close(captured, both_passes(), rtol=0, atol=0)


def check_on_ranks(rows, name, given, by_row, expected, exactly=None, **tolerance):
    """Each rank has some of the rows. The mean of the ranks' gradients is the whole batch's."""
    mine = given | {key: given[key].split(rows)[dist.get_rank()] for key in by_row}
    with contextlib.nullcontext() if name in ("clip_ddp", "lm_each_ddp") or not EMULATED else no_wait():
        found = getattr(ops, name)(**mine, group=dist.group.WORLD.group_name).mean()
        gradients = torch.autograd.grad(3 * found, leaves(given))
    for each in gradients:
        dist.all_reduce(each)
    tolerance = tolerance or FLOAT
    torch.testing.assert_close(found, expected, check_dtype=False, **tolerance)
    wanted = torch.autograd.grad(3 * expected, leaves(given))
    torch.testing.assert_close([each / len(rows) for each in gradients], list(wanted), **tolerance)
    assert exactly is None or found == exactly


def run_rank(rank, rows, backend, store):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    torch.manual_seed(0)
    if backend == "nccl":
        torch.cuda.set_device(rank)
    dist.init_process_group(backend, f"file://{store}", datetime.timedelta(seconds=120), len(rows), rank)
    group, by_token = dist.group.WORLD.group_name, ["label", "logits"]

    given = cast(tokens())
    check_on_ranks(rows, "lm_ddp", given, by_token, crossentropy(**given), ops.lm(**given))
    check_on_ranks(rows, "lm_each_ddp", given, by_token, crossentropy(**given, reduction="none").mean())
    given = cast(tokens(), torch.float16)
    check_on_ranks(rows, "lm_ddp", given, by_token, crossentropy(**given), rtol=2e-3, atol=2e-3)
    given = cast(errors(9))
    check_on_ranks(
        rows, "excess_ddp", given, ["truth", "pred"], excess_each(**given).mean(), ops.excess(**given)
    )
    given = cast(with_head(tokens)())
    check_on_ranks(rows, "head_ddp", given, ["label", "hidden"], on_logits(crossentropy)(**given))
    given = cast(embeddings())
    check_on_ranks(rows, "clip_ddp", given, ["images", "texts", "mask"], clip(**widened(given)))

    # A backward pass that was deferred is no collective, so one rank can run it alone.
    given = cast(tokens(), torch.float16)
    loss = ops.lm_ddp(**given, group=group)
    if rank == 0:
        with torch.random.fork_rng(devices=[] if EMULATED else None):
            assert_agree(loss, ops.lm(**given), leaves(given), rtol=2e-3, atol=2e-3)

    # The first rank asks for no gradient.
    given = cast(errors(9))
    mine = given | {key: given[key].split(rows)[rank] for key in ("truth", "pred")}
    with torch.set_grad_enabled(rank != 0):
        assert ops.excess_ddp(**mine, group=group) == ops.excess(**given)
    step = ops.excess_ddp_count(
        truth=[mine["truth"]], pred=[mine["pred"]], emphasis=mine["emphasis"], group=group
    )
    assert ops.excess_ddp(**mine, step=step, group=group) == ops.excess(**given)

    is_last = rank == len(rows) - 1
    assert ops.lm_ddp(label=torch.tensor([9 * is_last]), logits=torch.zeros(1, 3), group=group).isnan()
    with (
        pytest.raises(ERRORS, match=f"label is 9 in row 0 of replica {rank}")
        if is_last
        else contextlib.nullcontext()
    ):
        assert ops.lm_ddp(**cast(tokens()), group=group).isfinite()
    if len(rows) > 1:
        assert ops.lm_ddp(**cast(tokens()), global_batch=9 + is_last, group=group).isnan()
        with pytest.raises(ERRORS, match="different divisors"):
            ops.lm_check()
    dist.destroy_process_group()


@pytest.mark.parametrize("backend", ["gloo"] if EMULATED else ["gloo", "nccl"])
def test_on_ranks(backend, tmp_path):
    """NCCL needs a card for each rank."""
    ranks = 3 if backend == "gloo" else min(torch.cuda.device_count(), 3)
    rows = [[9], [2, 7], [2, 0, 7]][ranks - 1]
    torch.multiprocessing.spawn(run_rank, (rows, backend, tmp_path / "store"), nprocs=ranks)
