"""Fine-tunes distilgpt2 on two uneven ranks with accumulation, and again in one process in plain PyTorch."""

import contextlib
import copy
import os
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as nn
from torch.nn.parallel import DistributedDataParallel
from transformers import AutoModelForCausalLM, AutoTokenizer

from packed_dpo.pairs import PAIRS, Batch, pack

MODEL, STEPS, RATE = "distilbert/distilgpt2", 4, 2e-3
MICRO_BATCHES = [[PAIRS[:1], PAIRS[1:2]], [PAIRS[2:6], PAIRS[6:]]]  # by rank

ops = torch.ops.packed_dpo


class Policy(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives the hidden states of a batch's answers, and the last layer. Dropout is off, so that runs can be compared."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    def forward(self, tokens: Tensor, predicts_answer: Tensor) -> dict[str, Tensor]:
        hidden = self.model.transformer(tokens).last_hidden_state[predicts_answer]
        return {"hidden": hidden, "weights": self.model.lm_head.weight}

    def logits(self, batch: Batch) -> Tensor:
        return nn.linear(*self(batch.tokens, batch.predicts_answer).values())


def log_probs(logits: Tensor, batch: Batch) -> Tensor:
    return -nn.cross_entropy(logits, batch.label, reduction="none")


def arguments_of(frozen: Policy, batch: Batch) -> dict[str, Tensor]:
    """All that the loss takes but the logits."""
    with torch.no_grad():
        reference = log_probs(frozen.logits(batch), batch)
    return {"label": batch.label, "chosen": batch.chosen, "offsets": batch.offsets, "reference": reference}


def plain_dpo(logits: Tensor, batch: Batch, reference: Tensor) -> Tensor:
    margins = (2 * batch.chosen - 1) * (log_probs(logits, batch) - reference)
    return nn.softplus(-0.1 * torch.segment_reduce(margins, "sum", offsets=batch.offsets)).mean()


def train_rank(rank: int, folder: Path) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=len(MICRO_BATCHES))
    policy, tokenizer, group = Policy(), AutoTokenizer.from_pretrained(MODEL), dist.group.WORLD
    batches = [pack(tokenizer, pairs) for pairs in MICRO_BATCHES[rank]]
    arguments = [arguments_of(policy, batch) for batch in batches]
    model, optimizer = DistributedDataParallel(policy), torch.optim.SGD(policy.parameters(), RATE)

    losses = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        step = ops.on_ranks_count(
            label=[b.label for b in batches], offsets=[b.offsets for b in batches], group=group
        )
        total = 0.0
        for batch, given in zip(batches, arguments):
            with contextlib.nullcontext() if batch is batches[-1] else model.no_sync():
                loss = ops.on_ranks(
                    **model(batch.tokens, batch.predicts_answer), **given, step=step, group=group
                )
                loss.backward()
            total += loss.item()
        optimizer.step()
        losses.append(total)
    if rank == 0:
        torch.save((losses, policy.state_dict()), folder / "result.pt")
    dist.destroy_process_group()


def train_plainly(policy: Policy, batch: Batch, reference: Tensor) -> list[float]:
    optimizer, losses = torch.optim.SGD(policy.parameters(), RATE), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = plain_dpo(policy.logits(batch), batch, reference)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def distance(a: dict[str, Tensor], b: dict[str, Tensor]) -> float:
    return float(torch.stack([(a[name] - b[name]).norm() for name in a]).norm())


def print_cost(name: str, loss: Callable[..., Tensor], *inputs: Tensor) -> None:
    def both_passes() -> None:
        torch.autograd.grad(loss(*inputs), inputs)

    seconds = min(timeit.repeat(both_passes, number=1, repeat=20 if len(inputs) == 1 else 2))
    with torch.profiler.profile(profile_memory=True) as profile:
        both_passes()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    print(f"{name:8} {1e3 * seconds:8.1f} {changes.cumsum(0).max() / 1e6:8.1f}")


def layer_of(policy: Policy, batch: Batch) -> list[Tensor]:
    return [x.detach().requires_grad_() for x in policy(batch.tokens, batch.predicts_answer).values()]


def head_errors(policy: Policy, batch: Batch, given: dict[str, Tensor]) -> tuple[float, float]:
    """The largest relative error in the value and the gradients, against float64: xloss's, and PyTorch's."""

    def results(loss: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> list[Tensor]:
        layer = [x.to(dtype) for x in layer_of(policy, batch)]
        value = loss(*layer)
        return [value.detach(), *torch.autograd.grad(value, layer)]

    def plain(hidden: Tensor, weights: Tensor) -> Tensor:
        return plain_dpo(nn.linear(hidden, weights), batch, given["reference"])

    def error(loss: Callable[[Tensor, Tensor], Tensor]) -> float:
        return max(float((a - b).norm() / b.norm()) for a, b in zip(results(loss, torch.float32), exact))

    exact = results(plain, torch.float64)
    return error(lambda h, w: ops.on_one_device(hidden=h, weights=w, **given)), error(plain)


def print_costs(policy: Policy) -> None:
    torch.set_num_threads(1)
    batch = pack(AutoTokenizer.from_pretrained(MODEL), PAIRS * 16)
    given, logits = arguments_of(policy, batch), policy.logits(batch).detach().requires_grad_()
    print(
        f"\nThe loss and its gradient, on logits of {logits.nbytes / 1e6:.1f} MB:\n{'ms':>17} {'peak MB':>8}"
    )
    print_cost("xloss", lambda z: ops.on_logits(logits=z, **given), logits)
    print_cost("PyTorch", lambda z: plain_dpo(z, batch, given["reference"]), logits)
    print("With the last layer, and its gradient:")
    layer = layer_of(policy, batch)
    print_cost("xloss", lambda h, w: ops.on_one_device(hidden=h, weights=w, **given), *layer)
    print_cost("PyTorch", lambda h, w: plain_dpo(nn.linear(h, w), batch, given["reference"]), *layer)


def main() -> None:
    policy, batch = Policy(), pack(AutoTokenizer.from_pretrained(MODEL), PAIRS)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(train_rank, (Path(folder),), nprocs=len(MICRO_BATCHES))
        losses, weights = torch.load(Path(folder) / "result.pt")
    start, given = copy.deepcopy(policy.state_dict()), arguments_of(policy, batch)
    expected = train_plainly(policy, batch, given["reference"])

    print("step  two ranks  plain PyTorch")
    for step, (ours, theirs) in enumerate(zip(losses, expected)):
        print(f"{step:4} {ours:10.6f} {theirs:14.6f}")
    apart = distance(weights, policy.state_dict()) / distance(start, policy.state_dict())
    print(f"The weights differ by {apart:.1e} of the way that they have moved.")

    error, plain_error = head_errors(policy, batch, given)
    print(f"Against float64, the head is out by {error:.1e}, and PyTorch in float by {plain_error:.1e}.")
    print_costs(policy)

    follows = apart < 1e-3 and error < 1e-4 and all(abs(a - b) < 1e-4 for a, b in zip(losses, expected))
    if not (follows and expected[-1] < expected[0]):
        sys.exit("The two runs do not agree, or did not learn.")


if __name__ == "__main__":
    main()
