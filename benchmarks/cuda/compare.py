"""Times xloss against PyTorch and JAX on one GPU, for the mean loss and its gradient, and prints a table.

Usage: compare.py LIBRARY [WORD]...   LIBRARY is losses.cu as a shared library; the words select rows.
"""

import ctypes
import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
import peers
import torch
from torch import Tensor

ROUNDS = 10
ROTATED_BYTES = 400e6  # several times any L2 cache

Inputs = tuple[Tensor, Tensor, Tensor]  # scores, targets, labels
Call = Callable[[], Any]  # returns the value and the gradient


@dataclass(frozen=True)
class Case:
    loss: str
    rows: int
    width: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.loss} {self.rows}x{self.width} {self.dtype}"

    def traffic(self) -> int:
        """The bytes moved if each input is read once and the gradient is written once."""
        arrays = 2 if self.loss == "crossentropy" else 3
        labels = 8 * self.rows if self.loss in ("crossentropy", "distillation") else 0
        return arrays * self.rows * self.width * int(getattr(torch, self.dtype).itemsize) + labels

    def draw(self) -> Inputs:
        scores = torch.randn(self.rows, self.width, device="cuda", dtype=getattr(torch, self.dtype)).mul_(2)
        targets = torch.rand_like(scores) if self.loss == "binary" else torch.randn_like(scores)
        return scores, targets, torch.randint(self.width, (self.rows,), device="cuda")


CASES = [
    Case("crossentropy", 8192, 131072, "bfloat16"),
    Case("crossentropy", 4096, 50257, "float32"),
    Case("crossentropy", 4096, 50257, "bfloat16"),
    Case("crossentropy", 4096, 1000, "float32"),
    Case("crossentropy", 65536, 10, "float32"),
    Case("binary", 16384, 4096, "float32"),
    Case("relative", 16384, 4096, "float32"),
    Case("distillation", 4096, 32000, "float32"),
    Case("distillation", 4096, 32000, "bfloat16"),
]


class Library:
    """The functions of losses.cu."""

    def __init__(self, path: str) -> None:
        self.functions = ctypes.CDLL(path)
        self.functions.make_queue.restype = ctypes.c_void_p
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        self.queue = ctypes.c_void_p(self.functions.make_queue(stream))

    def bind(self, case: Case, inputs: Inputs, read: bool = False) -> Call:
        function = getattr(self.functions, f"{case.loss}_{case.dtype}")
        function.restype = ctypes.c_double
        gradient = torch.full_like(inputs[0], math.nan)
        batch = (ctypes.c_size_t * 6)(case.rows, case.width, *(x.data_ptr() for x in (*inputs, gradient)))
        return lambda: (function(batch, self.queue, ctypes.c_bool(read)), gradient)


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
    sources = [torch.rand(size // 8, device="cuda") for _ in range(math.ceil(ROTATED_BYTES / size))]
    return size / microseconds([partial(torch.empty_like(x).copy_, x) for x in sources])


def check_agreement(name: str, case: Case, ours: Call, theirs: Call) -> None:
    (value, gradient), (their_value, their_gradient) = ours(), jax.block_until_ready(theirs())
    tolerance = 1e-4 if case.dtype == "float32" else 2e-2
    error = (gradient - torch.from_dlpack(their_gradient)).norm(dtype=torch.float32) / gradient.norm()
    if not (abs(value - their_value.item()) <= tolerance * abs(value) and error <= tolerance):
        sys.exit(f"{case}: {name} gives {their_value} and xloss {value}; the gradients differ by {error}")


def to_jax(inputs: Inputs) -> tuple[Any, ...]:
    scores, targets, labels = inputs
    return jnp.from_dlpack(scores), jnp.from_dlpack(targets), jnp.from_dlpack(labels.int())


def compare(library: Library, case: Case, bandwidth: float) -> str:
    sets = [case.draw() for _ in range(math.ceil(ROTATED_BYTES / case.traffic()))]
    checked = library.bind(case, sets[0], read=True)
    ours = microseconds([library.bind(case, inputs) for inputs in sets])
    best: dict[str, float] = {}
    for name, step in peers.steps(case.loss):
        calls: list[Call] = [partial(step, *(to_jax(x) if name == "JAX" else x)) for x in sets]
        torch.cuda.synchronize()
        check_agreement(name, case, checked, calls[0])
        best[name] = min(best.get(name, math.inf), microseconds(calls))

    speed, lead = case.traffic() / ours, min(best.values()) / ours
    times = " | ".join(f"{time:.1f}" for time in (ours, *best.values()))
    shares = f"{speed / bandwidth:.0%} | {speed / copy_bandwidth(case.traffic()):.0%}"
    return f"| {case} | {times} | {lead:.2f} | {shares} |"


def main(path: str, *words: str) -> None:
    library = Library(path)
    bandwidth = copy_bandwidth(2**32)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, JAX {jax.__version__}")
    print(f"A large copy moves {bandwidth / 1e6:.2f} TB/s. Times are in microseconds.\n")
    print("| Case | xloss | Eager | `torch.compile` | JAX | Lead | Of a large copy | Of an equal copy |")
    print("|---" * 8 + "|")
    for case in CASES:
        if all(word in str(case) for word in words):
            print(compare(library, case, bandwidth), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
