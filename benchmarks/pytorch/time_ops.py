"""Times registered losses from Python, forward and backward, against PyTorch's own, eager and compiled."""

import math
import sys
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as nn

Loss = Callable[[Tensor, Tensor], Tensor]

torch.ops.load_library(sys.argv[1])
ops = torch.ops.timed

LOSSES: dict[str, tuple[Loss, Loss]] = {
    "mean": (lambda z, y: ops.mean(label=y, logits=z), nn.cross_entropy),
    "mean / 3": (lambda z, y: ops.mean(label=y, logits=z) / 3, lambda z, y: nn.cross_entropy(z, y) / 3),
    "NONE": (
        lambda z, y: ops.each(label=y, logits=z).sum(),
        lambda z, y: nn.cross_entropy(z, y, reduction="none").sum(),
    ),
    "binary": (lambda z, y: ops.binary(truth=y, logits=z), nn.binary_cross_entropy_with_logits),
}
CASES = [
    *(
        ("mean", *shape, torch.float32)
        for shape in ((32, 10), (64, 104), (3277, 10), (512, 64), (32, 1024), (256, 1000), (256, 50257))
    ),
    *(
        (name, *shape, torch.float32)
        for name in ("mean / 3", "NONE", "binary")
        for shape in ((32, 10), (32, 1024), (256, 1000))
    ),
    *((name, 256, 50257, torch.bfloat16) for name in ("mean", "NONE")),
]


def both_passes(loss: Loss, scores: Tensor, target: Tensor) -> Tensor:
    return torch.autograd.grad(loss(scores, target), scores)[0]


def microseconds(name: str, rows: int, width: int, dtype: torch.dtype) -> list[float]:
    """Of the operator and of PyTorch's loss, each eager and then compiled. They take turns."""
    torch.compiler.reset()
    scores = torch.randn(rows, width).to(dtype).requires_grad_()
    target = torch.rand(rows, width) if name == "binary" else torch.randint(width, (rows,))
    forms = [
        form for loss in LOSSES[name] for form in (loss, torch.compile(loss, fullgraph=True, dynamic=False))
    ]
    steps = [partial(both_passes, form, scores, target) for form in forms]
    gradients = [step().float() for step in steps]
    if any(
        (each - gradients[0]).norm() > (1e-3 if dtype == torch.float32 else 3e-2) * each.norm()
        for each in gradients
    ):
        sys.exit(f"The gradients of {name} differ")
    best = [math.inf] * len(steps)
    for _ in range(7):
        for i, step in enumerate(steps):
            best[i] = min(best[i], *timeit.repeat(step, number=1, repeat=2 if scores.numel() > 1e6 else 50))
    return [1e6 * seconds for seconds in best]


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(1)
    print(
        "| Loss | Batch | Operator | compiled | PyTorch | compiled | Speed-up |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for name, rows, width, dtype in CASES:
        times = microseconds(name, rows, width, dtype)
        batch = f"{rows}x{width}" + " bfloat16" * (dtype == torch.bfloat16)
        print(
            f"| {name} | {batch} | {' | '.join(f'{t:,.0f}' for t in times)} | {min(times[2:]) / times[0]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
