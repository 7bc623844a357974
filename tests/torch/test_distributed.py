"""Registered losses on three gloo ranks over loopback. The ranks hold 2, 0 and 7 rows."""

import contextlib
import copy
import datetime
import os

import conftest  # noqa: F401  # the ranks need the operators too
import pytest
import torch
import torch.distributed as dist
from references import (
    ERRORS,
    clip,
    crossentropy,
    embeddings,
    errors,
    excess_each,
    ops,
    tokens,
)
from torch.nn.parallel import DistributedDataParallel

ROWS = [2, 0, 7]


def world():
    """An older PyTorch passes only a group's name to an operator."""
    return dist.group.WORLD if torch.__version__ >= (2, 16) else dist.group.WORLD.group_name


def mine(tensor):
    return tensor.split(ROWS)[dist.get_rank()]


def problem():
    """A model, its twin for the whole batch, the features and the labels."""
    torch.manual_seed(1)
    model = torch.nn.Linear(4, 7, dtype=torch.float64)
    return model, copy.deepcopy(model), torch.randn(9, 4, dtype=torch.float64), tokens()["label"]


def assert_trained_alike(model, value, twin, expected):
    expected.backward()
    torch.testing.assert_close(value, expected)
    for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
        whole = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
        torch.testing.assert_close(whole, theirs.grad)


def one_call(wrap, loss):
    model, twin, x, y = problem()
    wrapped = wrap(model)
    value = loss(mine(y), wrapped(mine(x)))
    value.backward()
    assert_trained_alike(model, value, twin, crossentropy(y, twin(x)))


def lm(group):
    return lambda y, z: ops.lm_ddp(label=y, logits=z, ignore_label=-100, group=group)


def ddp():
    one_call(DistributedDataParallel, lm(world()))


def fsdp():
    from torch.distributed.fsdp import fully_shard

    mesh = dist.device_mesh.init_device_mesh("cpu", (len(ROWS),))
    one_call(lambda model: fully_shard(model, mesh=mesh), lm(world()))


def compiled():
    one_call(
        DistributedDataParallel,
        torch.compile(lm(dist.group.WORLD.group_name), backend="aot_eager", fullgraph=True),
    )


def compiled_in_order():
    """Inductor would run the smaller of two pure calls first, which differs by rank."""
    name, rank = dist.group.WORLD.group_name, dist.get_rank()

    def both(y1, x1, y2, x2, head):
        z1, z2 = x1 @ head, x2 @ head
        second = ops.lm_ddp(label=y2, logits=z2, group=name)
        return ops.lm_ddp(label=y1, logits=z1, group=name) + 0.1 * second

    torch.manual_seed(rank)
    given = []
    for rows in [(200, 10), (10, 100), (10, 100)][rank]:
        given += [torch.randint(500, (rows,)), torch.randn(rows, 4, dtype=torch.float64)]
    given.append(torch.randn(4, 500, dtype=torch.float64, requires_grad=True))
    torch.testing.assert_close(torch.compile(both, fullgraph=True)(*given), both(*given))


def any_global_batch():
    name = dist.group.WORLD.group_name

    def loss(logits, rows):
        return ops.lm_ddp(label=torch.zeros(len(logits)).long(), logits=logits, global_batch=rows, group=name)

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in range(2, 14):
        logits = torch.randn(rows, 20, dtype=torch.float16, requires_grad=True)
        found, expected = (
            torch.autograd.grad(1024 * form(logits, 3 * rows), logits)[0] for form in (compiled, loss)
        )
        assert torch.equal(found, expected)


def summed():
    model, twin, x, y = problem()
    value = ops.lm_summed(label=mine(y), logits=model(mine(x)), ignore_label=-100, group=world())
    value.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    assert_trained_alike(model, value, twin, crossentropy(y, twin(x)))


def accumulation():
    model, twin, x, y = problem()
    wrapped, options = DistributedDataParallel(model), {"ignore_label": -100, "group": world()}
    labels, features = mine(y).tensor_split(3), mine(x).tensor_split(3)
    step, total = ops.lm_ddp_count(label=labels, **options), 0
    for i, (label, part) in enumerate(zip(labels, features)):
        with wrapped.no_sync() if i < 2 else contextlib.nullcontext():
            value = ops.lm_ddp(label=label, logits=wrapped(part), step=step, **options)
            value.backward()
        total += value.detach()
    assert_trained_alike(model, total, twin, crossentropy(y, twin(x)))


def float16():
    torch.manual_seed(1)
    given = tokens(dtype=torch.float16)
    value = lm(world())(mine(given["label"]), mine(given["logits"]))
    found, expected = (
        torch.autograd.grad(scale * loss, given["logits"])[0]
        for scale, loss in ((64, value), (192, ops.lm(**given)))
    )
    assert torch.equal(mine(found), mine(expected))

    value = lm(world())(mine(given["label"]), mine(given["logits"]))
    if dist.get_rank() == 0:  # the backward pass is no collective
        assert torch.equal(mine(torch.autograd.grad(64 * value, given["logits"])[0]), mine(expected))


def none():
    for each in (
        lambda y, z: ops.lm_each_ddp(label=y, logits=z, group=world()),
        lambda y, z: ops.gathered(y, z, dist.group.WORLD.group_name),
    ):
        model, twin, x, y = problem()
        wrapped = DistributedDataParallel(model)
        value = each(mine(y).abs() % 7, wrapped(mine(x))).cumsum(0).sin().mean()
        value.backward()
        assert_trained_alike(
            model, value, twin, crossentropy(y.abs() % 7, twin(x), reduction="none").cumsum(0).sin().mean()
        )


def statistics():
    for op, finish in ((ops.excess_ddp, torch.mean), (ops.excess_each_ddp, torch.clone)):
        model, twin, x, _ = problem()
        given = errors(9, 7)
        wrapped = DistributedDataParallel(model)
        value = (
            op(
                truth=mine(given["truth"]),
                pred=wrapped(mine(x)),
                emphasis=given["emphasis"].detach(),
                group=world(),
            )
            .sqrt()
            .sum()
        )
        value.backward()
        assert_trained_alike(
            model, value, twin, finish(excess_each(**given | {"pred": twin(x)})).sqrt().sum()
        )


def from_cpp():
    model, twin, x, y = problem()
    wrapped = DistributedDataParallel(model)
    value = ops.accumulated(mine(y).abs() % 7, wrapped(mine(x)), dist.group.WORLD.group_name)
    value.backward()
    assert_trained_alike(model, value, twin, crossentropy(y.abs() % 7, twin(x)))


def head():
    """The layer is outside DDP here, so the test averages its gradients."""
    model, twin, x, y = problem()
    value = ops.head_ddp(
        label=mine(y), hidden=mine(x), weights=model.weight, bias=model.bias, ignore_label=-100, group=world()
    )
    value.backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad.div_(len(ROWS)))
    assert_trained_alike(model, value, twin, crossentropy(y, twin(x)))


def pairs():
    def towers(model, x):
        return dict(zip(("images", "texts"), model(torch.stack([x, x.flip(1).sin()]))))

    model, twin, x, _ = problem()
    wrapped, given = DistributedDataParallel(model), embeddings()
    scale, mask = given["scale"], given["mask"]
    value = ops.clip_ddp(**towers(wrapped, mine(x)), scale=scale, mask=mine(mask), group=world())
    value.backward()
    by_scale, scale.grad = scale.grad, None
    dist.all_reduce(by_scale)
    assert_trained_alike(model, value, twin, clip(**towers(twin, x), scale=scale, mask=mask))
    torch.testing.assert_close(by_scale / len(ROWS), scale.grad)

    model, twin, x, _ = problem()
    wrapped, whole = DistributedDataParallel(model), towers(twin, x)
    value = ops.info_nce_each_ddp(**towers(wrapped, mine(x)), group=world()).cumsum(0).sin().mean()
    value.backward()
    expected = crossentropy(torch.arange(9), whole["images"] @ whole["texts"].T, reduction="none")
    assert_trained_alike(model, value, twin, expected.cumsum(0).sin().mean())


def misuse():
    length = 1 + dist.get_rank()
    with pytest.raises(ERRORS, match="Pad the other axes alike"):
        ops.lm_each_ddp(
            label=torch.zeros(2, length).long(), logits=torch.zeros(2, length, 3).double(), group=world()
        )
    with pytest.raises(ERRORS, match="takes a process group"):
        ops.lm_ddp(**tokens(), group=0)
    with pytest.raises(ERRORS, match="from 1 to 3 micro-batches"):
        ops.lm_ddp_count(label=[tokens()["label"].abs()] * length, group=world())


def run_rank(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=120), len(ROWS), rank)
    for check in (ddp, summed, accumulation, float16, none, statistics, from_cpp, head, pairs, misuse):
        check()
    if torch.__version__ >= (2, 16):  # an older one shards only on accelerators
        for check in (fsdp, compiled, compiled_in_order, any_global_batch):
            check()
    else:
        with pytest.raises(Exception, match="outside the compiled function"):
            compiled()
    dist.destroy_process_group()


def test_on_ranks(tmp_path):
    """The ranks take seconds to start, so all checks share them."""
    torch.multiprocessing.spawn(run_rank, (tmp_path / "store",), nprocs=len(ROWS))
