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
    """Gives the logits of a batch's answers. Dropout is off, so that runs can be compared."""

    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(MODEL).eval()

    def forward(self, tokens: Tensor, predicts_answer: Tensor) -> Tensor:
        return self.model.lm_head(self.model.transformer(tokens).last_hidden_state[predicts_answer])


def log_probs(logits: Tensor, batch: Batch) -> Tensor:
    return -nn.cross_entropy(logits, batch.label, reduction="none")


def arguments_of(frozen: Policy, batch: Batch) -> dict[str, Tensor]:
    """All that the loss takes but the logits."""
    with torch.no_grad():
        reference = log_probs(frozen(batch.tokens, batch.predicts_answer), batch)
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
                    logits=model(batch.tokens, batch.predicts_answer), **given, step=step, group=group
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
        loss = plain_dpo(policy(batch.tokens, batch.predicts_answer), batch, reference)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def distance(a: dict[str, Tensor], b: dict[str, Tensor]) -> float:
    return float(torch.stack([(a[name] - b[name]).norm() for name in a]).norm())


def print_cost(name: str, loss: Callable[[Tensor], Tensor], logits: Tensor) -> None:
    def both_passes() -> None:
        torch.autograd.grad(loss(logits), logits)

    seconds = min(timeit.repeat(both_passes, number=1, repeat=20))
    with torch.profiler.profile(profile_memory=True) as profile:
        both_passes()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = torch.tensor([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())])
    print(f"{name:8} {1e3 * seconds:8.1f} {changes.cumsum(0).max() / 1e6:8.1f}")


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

    torch.set_num_threads(1)
    logits = policy(batch.tokens, batch.predicts_answer).detach().requires_grad_()
    print(
        f"\nThe loss and its gradient, on logits of {logits.nbytes / 1e6:.1f} MB:\n{'ms':>17} {'peak MB':>8}"
    )
    print_cost("xloss", lambda z: ops.on_one_device(logits=z, **given), logits)
    print_cost("PyTorch", lambda z: plain_dpo(z, batch, given["reference"]), logits)

    follows = apart < 1e-3 and all(abs(a - b) < 1e-4 for a, b in zip(losses, expected))
    if not (follows and expected[-1] < expected[0]):
        sys.exit("The two runs do not agree, or did not learn.")


if __name__ == "__main__":
    main()
