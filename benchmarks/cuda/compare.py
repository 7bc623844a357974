"""Times xloss's operators against PyTorch, JAX and Liger on one GPU, in both passes, and prints a table.

Usage: compare.py LIBRARY [WORD]...   LIBRARY is losses.cu as an extension; the words select rows.
"""

import math
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

# JAX must leave the card's memory to the others between its turns.
os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")

import jax
import jax.numpy as jnp
import peers
import torch
from workloads import CASES, Arguments, Case

ROUNDS = 10
ROTATED_BYTES = 400e6  # several times any L2 cache
PEERS = ("eager", "torch.compile", "JAX", "Liger")

Call = Callable[[], Any]  # returns the value and the gradients


def microseconds(calls: list[Call]) -> float:
    """The time that a call keeps the card busy: its kernels' durations, without the gaps between them."""

    def run_all() -> None:
        results = [call() for call in calls]  # kept, so that each call writes to other memory
        jax.block_until_ready(results)
        torch.cuda.synchronize()

    for _ in range(3):
        run_all()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(ROUNDS):
            run_all()
    on_card = [e for e in trace.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    return float(sum(e.device_time for e in on_card)) / (ROUNDS * len(calls))


def copy_bandwidth(size: int) -> float:
    """In bytes read and written a microsecond, for copies that move `size` bytes in all."""
    sources = [torch.rand(size // 8) for _ in range(math.ceil(ROTATED_BYTES / size))]
    return size / microseconds([partial(torch.empty_like(x).copy_, x) for x in sources])


def peak_gigabytes(call: Call) -> float:
    """What a call allocates through PyTorch, its gradients included."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return float(torch.cuda.max_memory_allocated() - before) / 1e9


def check_agreement(name: str, case: Case, ours: Any, theirs: Any) -> None:
    (value, gradients), (their_value, their_gradients) = ours, jax.block_until_ready(theirs)
    tolerance = 1e-4 if case.dtype == "float32" else 2e-2
    for key, gradient in gradients.items():
        error = (gradient - torch.from_dlpack(their_gradients[key])).norm(
            dtype=torch.float32
        ) / gradient.norm()
        if not (abs(value - their_value.item()) <= tolerance * abs(value) and error <= tolerance):
            # Liger returns each token's loss in bfloat16, which a sum over a sequence amplifies.
            report = partial(print, file=sys.stderr) if name == "Liger" else sys.exit
            report(
                f"{case}: {name} gives {their_value} and xloss {value}; the gradients of {key} differ by {error}"
            )


def to_jax(given: Arguments) -> dict[str, Any]:
    return {name: jnp.from_dlpack(x.int() if name == "label" else x) for name, x in given.items()}


def our_step(case: Case) -> peers.Step:
    options = {"class_axis": 1} if case.loss == "dice" else {}
    return partial(peers.by_autograd, partial(getattr(torch.ops.timed, case.loss), **options))


def compare(case: Case, bandwidth: float) -> str:
    sets = case.sets(ROTATED_BYTES)
    own: list[Call] = [partial(our_step(case), given) for given in sets]
    ours, memory, checked = microseconds(own), peak_gigabytes(own[0]), own[0]()
    best: dict[str, float] = {}
    for name, step in peers.steps(case.loss):
        calls: list[Call] = [partial(step, to_jax(given) if name == "JAX" else given) for given in sets]
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        check_agreement(name, case, checked, calls[0]())
        best[name] = min(best.get(name, math.inf), microseconds(calls))

    traffic = case.traffic(sets[0])
    times = " | ".join(f"{best[name]:.1f}" if name in best else "" for name in PEERS)
    shares = " | ".join(f"{traffic / ours / copy:.0%}" for copy in (bandwidth, copy_bandwidth(traffic)))
    return f"| {case} | {ours:.1f} | {times} | {min(best.values()) / ours:.2f} | {shares} | {memory:.2f} |"


def main(path: str, *words: str) -> None:
    torch.ops.load_library(path)
    torch.set_default_device("cuda")
    bandwidth = copy_bandwidth(2**32)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, JAX {jax.__version__}")
    print(f"A large copy moves {bandwidth / 1e6:.2f} TB/s. Times are in microseconds.\n")
    print(f"| Case | xloss | {' | '.join(PEERS)} | Lead | Of a large copy | Of an equal copy | GB |")
    print("|---" * (6 + len(PEERS)) + "|")
    for case in CASES:
        if all(word in str(case) for word in words):
            print(compare(case, bandwidth), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
