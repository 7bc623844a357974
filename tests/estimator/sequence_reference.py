"""Runs the job of sequence_job.hpp in PyTorch and scikit-learn, and prints tests/data/sequences.json."""

import json
import math

import numpy as np
import sklearn
import torch
from sklearn import metrics

COUNT, BATCH, STEPS, RATE, DECAY = 22, 8, 7, 0.05, 0.2

random = np.random.default_rng(1)
data = {
    "features": random.normal(size=(COUNT, 2, 3)).round(2),
    "truth": random.normal(1, size=(COUNT, 2, 2)).round(2),
    "mask": (random.random((COUNT, 2)) < 0.8).astype(int),
    "label": random.integers(-1, 4, (COUNT, 2)),
    "logits": random.normal(size=(COUNT, 2, 4)).round(3),
    "probs": random.random((COUNT, 2, 4)).round(1),  # so that some tie
    "tags": random.integers(0, 2, (COUNT, 2, 4)),
    "importance": random.integers(0, 5, COUNT) / 2,
}
data["mask"][3] = 0
x, y, mask = (torch.tensor(data[name]).double() for name in ("features", "truth", "mask"))
slopes = torch.tensor([[0.5, -0.25, 0.125], [-1, 0.75, 0.25]]).double().requires_grad_()
bias = torch.tensor([0.25, -0.5]).double().requires_grad_()
log_scale = torch.tensor(0.5).double().requires_grad_()


def losses(rows: slice, step: int) -> dict[str, torch.Tensor]:
    errors = ((x[rows] @ slopes.T + bias - y[rows]) ** 2).mean(2)
    tokens = mask[rows].sum(1)
    error = ((errors * mask[rows]).sum(1)[tokens > 0] / tokens[tokens > 0]).mean().sqrt()
    annealed = -0.5 + 1.5 * (1 + math.cos(math.pi * min(1, step / 6))) / 2
    fit, ridge = (-log_scale).exp() * error + annealed * log_scale, 0.05 * slopes.square().sum()
    of_all = 0.01 * (slopes.square().sum() + bias.square().sum() + log_scale.square())
    return {"fit": fit, "ridge": ridge, "loss": fit + ridge + of_all}


optimizer = torch.optim.RMSprop([slopes, bias, log_scale], lr=RATE, alpha=0.9, eps=1e-3)
steps = []
for step in range(STEPS):
    found = losses(slice(step % 3 * BATCH, step % 3 * BATCH + BATCH), step)
    optimizer.zero_grad()
    found["loss"].backward()
    norm = torch.nn.utils.get_total_norm([slopes.grad, bias.grad, log_scale.grad])
    steps.append({name: value.item() for name, value in found.items()} | {"gradient_norm": norm.item()})
    slopes.data *= 1 - RATE * DECAY
    optimizer.step()

live = data["mask"] == 1
truth, pred = data["truth"][live], (x @ slopes.T + bias).detach().numpy()[live]
weights = np.repeat(data["importance"][:, None], 2, 1)
tags, probs, by_row = data["tags"][live], data["probs"][live], {"sample_weight": weights[live]}
labelled = live & (data["label"] >= 0)
labels, logits, by_label = (
    data["label"][labelled],
    data["logits"][labelled],
    {"sample_weight": weights[labelled]},
)
guesses, softmax = logits.argmax(1), torch.tensor(logits).softmax(1).numpy()

evaluation = {name: value.item() for name, value in losses(slice(0, COUNT), STEPS).items()}
evaluation |= {
    "rmse": metrics.root_mean_squared_error(truth.ravel(), pred.ravel()),
    "weighted_rmse": math.sqrt(metrics.mean_squared_error(truth, pred, **by_row)),
    "r2": metrics.r2_score(truth, pred, **by_row),
    "precision": metrics.precision_score(labels, guesses, average="macro", **by_label),
    "recall": metrics.recall_score(labels, guesses, average="weighted", **by_label),
    "f1": metrics.f1_score(labels, guesses, average="macro", **by_label),
    "micro_f1": metrics.f1_score(labels, guesses, average="micro", **by_label),
    "auc": metrics.roc_auc_score(labels, softmax, multi_class="ovr", **by_label),
    "top_2": metrics.top_k_accuracy_score(labels, logits, k=2, **by_label),
    "tag_f1": metrics.f1_score(tags, probs > 0.5, average="macro", **by_row),
    "tag_precision": metrics.precision_score(tags, probs > 0.5, average="micro", **by_row),
    "tag_auc": metrics.roc_auc_score(tags, probs, **by_row),
    "tag_accuracy": 1 - metrics.hamming_loss(tags, data["logits"][live] > 0, **by_row),
}
evaluation["batch_rmse"] = evaluation["rmse"]
for (actual, predicted), weight in np.ndenumerate(metrics.confusion_matrix(labels, guesses, **by_label)):
    evaluation[f"confusion/{actual}/{predicted}"] = float(weight)
for first, count in zip(*np.unique(data["label"][:, 0], return_counts=True), strict=True):
    evaluation[f"first/{first}"] = float(count)

first_tags, first_scores = data["tags"].reshape(-1, 4)[:, 0], data["logits"].reshape(-1, 4)[:, 0]
one_column = {
    "precision": metrics.precision_score(first_tags, first_scores > 0),
    "recall": metrics.recall_score(first_tags, first_scores > 0),
    "auc": metrics.roc_auc_score(first_tags, first_scores),
    "false_alarms": int(metrics.confusion_matrix(first_tags, first_scores > 0)[0, 1]),
}
result = {
    "source": f"PyTorch {torch.__version__} and scikit-learn {sklearn.__version__}, float64",
    "data": {name: array.ravel().tolist() for name, array in data.items()},
    "steps": steps,
    "evaluation": evaluation,
    "one_column": one_column,
}
print(json.dumps(result))
