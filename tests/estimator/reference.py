"""Trains the net of tiny_net.hpp in PyTorch, and prints tests/data/estimator.json."""

import json
import math

import torch
from torch.nn import functional

WIDTH, COUNT, BATCH, STEPS = 8, 50, 16, 12


def wave(rows: int, columns: int, phase: float) -> torch.Tensor:
    angles = [[phase + i * i % 101 + 3 * j * (i + 1) for j in range(columns)] for i in range(rows)]
    return torch.tensor([[math.sin(a) for a in row] for row in angles], dtype=torch.float32).double()


x = wave(COUNT, 5, 0)
index = torch.arange(COUNT)
labels = torch.where(index % 7 == 3, -1, torch.where(x[:, 0] > 0.3, 0, torch.where(x[:, 1] > 0, 1, 2)))
weights = 0.5 + 0.25 * (index % 4).double()
class_weights = torch.tensor([1.0, 2.0, 0.5]).double()

first = wave(WIDTH, 5, 0.5).requires_grad_()
second = (wave(3, WIDTH, 1.5) / WIDTH).requires_grad_()
bias = torch.zeros(3).double().requires_grad_()


def scores_of(rows: slice) -> torch.Tensor:
    return 2 * functional.linear(torch.tanh(functional.linear(x[rows], first)), second, bias)


def losses(rows: slice) -> dict[str, torch.Tensor]:
    y, w = labels[rows], weights[rows]
    entropy = functional.cross_entropy(scores_of(rows), y, ignore_index=-1, reduction="none")
    with_class = w * class_weights[y] * (y >= 0)
    error = (torch.tanh(functional.linear(x[rows], first)).mean(1) - x[rows, 2] * x[rows, 3]) ** 2
    return {
        "body/classes": (with_class * entropy).sum() / with_class.sum(),
        "body/size": (w * error)[index[rows] % 3 != 0].mean(),
        "top/classes": (w * entropy)[y >= 0].mean(),
    }


body = torch.optim.AdamW([first], lr=0.05, betas=(0.8, 0.99), eps=1e-3, weight_decay=0.1)
top = torch.optim.SGD([second, bias], lr=0.1, momentum=0.9)
phases = [
    ("body", body, torch.optim.lr_scheduler.CosineAnnealingLR(body, STEPS, eta_min=0.01), 0.2),
    ("top", top, torch.optim.lr_scheduler.MultiStepLR(top, [5, 9], 0.5), 0.8),
]

mean = torch.zeros(5).double()
steps = []
for step in range(STEPS):
    batch = slice(step % 4 * BATCH, step % 4 * BATCH + BATCH)
    values: dict[str, float] = {}
    for name, optimizer, schedule, clip_norm in phases:
        ours = {key: loss for key, loss in losses(batch).items() if key.startswith(name)}
        optimizer.zero_grad()
        torch.stack(list(ours.values())).sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip_norm)
        values |= {key: loss.item() for key, loss in ours.items()}
        values |= {f"{name}/gradient_norm": norm.item(), f"{name}/learning_rate": schedule.get_last_lr()[0]}
        optimizer.step()
        schedule.step()
    mean = 0.9 * mean + 0.1 * x[batch].mean(0)
    steps.append(values)

everything = slice(0, COUNT)
right = scores_of(everything).argmax(1) == labels
evaluation = {key: loss.item() for key, loss in losses(everything).items()}
evaluation["accuracy"] = (weights[right].sum() / weights[labels >= 0].sum()).item()
evaluation["feature_sum"] = x[:, 0].sum().item()
result = {
    "source": f"PyTorch {torch.__version__}, float64",
    "steps": steps,
    "evaluation": evaluation,
    "logits": scores_of(everything).flatten().tolist(),
    "body/first": first.flatten().tolist(),
    "body/mean": mean.tolist(),
}
print(json.dumps(result))
