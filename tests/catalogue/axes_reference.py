#!/usr/bin/env python3
"""Writes boxes.json, parameters.json and extremes.json in tests/data. Needs PyTorch, torchvision and mpmath."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import mpmath as mp
import numpy as np
import torch
import torchvision
from case_files import Case, draw, random, write
from torch.nn import functional
from torchvision.ops import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
)

Loss = Callable[..., Any]

MEAN = "SUM_OVER_GLOBAL_BATCH"
INF = math.inf
mp.mp.dps = 400


def by_autograd(formula: str, source: str, loss: Loss, inputs: Any, wanted: list[str], **more: Any) -> Case:
    tensors = {name: torch.tensor(x, dtype=torch.float64, requires_grad=True) for name, x in inputs.items()}
    value = loss(**tensors).mean()
    value.backward()
    grad = {name: tensors[name].grad for name in wanted}
    return dict(formula=formula, reduction=MEAN, source=source, **more, inputs=inputs, value=value, grad=grad)


def boxes() -> Iterator[Case]:
    def some(count: int) -> Any:
        corner = np.array(draw(0, 2, count, 2))
        return np.hstack([corner, corner + draw(0.1, 3, count, 2)]).tolist()

    def iou_loss(pred: Any, truth: Any) -> Any:
        # torchvision has no such loss, and its box_iou lacks the epsilon of the others.
        inter, union = torchvision.ops._utils._loss_inter_union(pred, truth)
        return 1 - inter / (union + 1e-7)

    pairs = {
        "random": (some(12), some(12)),
        "equal, touching, nested and sharing an edge": (
            [[0, 0, 2, 1]] * 4,
            [[0, 0, 2, 1], [2, 0, 3, 1], [0.5, 0.25, 1, 0.75], [0, 0.5, 3, 2]],
        ),
        "no width, and corners the wrong way round": (
            [[0, 0, 2, 1]] * 3,
            [[1, 0.5, 1, 3], [1.5, 0.25, 1, 2], [3, 2, 2.5, 1.75]],
        ),
        "as small as the epsilon": ([[0, 0, 2**-11, 2**-12]], [[2**-13, 2**-14, 2**-10, 2**-9]]),
    }
    losses = {
        "iou": iou_loss,
        "giou": generalized_box_iou_loss,
        "diou": distance_box_iou_loss,
        "ciou": complete_box_iou_loss,
    }
    source = f"torchvision {torchvision.__version__}"
    for name, loss in losses.items():
        for why, (t, p) in pairs.items():
            formula, inputs = f"{name}_loss(truth, pred)", {"truth": t, "pred": p}
            yield by_autograd(
                formula, source, lambda truth, pred, f=loss: f(pred, truth), inputs, ["pred"], why=why
            )


def parameters() -> Iterator[Case]:
    def overlaps(truth: Any, probs: Any, label: Any, each: Any, own: Any, shared: Any, scale: Any) -> Any:
        hits = (truth * probs).sum(-1)
        misses = (each * (1 - truth) * probs).sum(-1) + own * (truth * (1 - probs)).sum(-1)
        tversky = 1 - (hits + scale) / (hits + misses + scale)
        dice = 1 - (2 * hits + shared[:, None]) / ((truth + probs).sum(-1) + shared[:, None])
        classes = probs.shape[-1]
        smoothed = functional.one_hot(label.long(), classes) * (1 - each) + each / classes
        others = each * probs**2 + torch.special.entr(probs) - smoothed * probs.log()
        return tversky + dice + others.sum(-1)

    def policy(chosen: Any, score: Any, own: Any, shared: Any, scale: Any) -> Any:
        dpo = -functional.logsigmoid(shared * ((2 * chosen - 1) * score).sum(-1))
        ratio = (score + 1).exp()
        return dpo - torch.min(ratio * own, ratio.clamp(1 - scale, 1 + shared[:, None]) * own).mean(-1)

    source = f"PyTorch {torch.__version__}"
    for n in (3, 19):
        inputs = {
            "own": draw(0.1, 1, 3, 2),
            "shared": draw(0.1, 1, 3),
            "scale": 0.375,
            "each": draw(0.1, 0.9, n),
        }
        inputs["probs"] = draw(0.05, 0.95, 3, 2, n)
        wanted = list(inputs)
        inputs |= {"truth": draw(0, 1, 3, 2, n), "label": random.integers(0, n, (3, 2)).tolist()}
        formula = (
            "tversky(truth, probs, each, own, smooth = scale) + dice(truth, probs, smooth = shared) + "
            "l2_penalty(probs, each) + entropy(probs) + "
            "sparse_categorical_crossentropy(label, probs, label_smoothing = each)"
        )
        case = by_autograd(formula, source, overlaps, inputs, wanted)
        yield case | {"inputs": inputs | {"example_axes": 1}}

        inputs = {
            "score": draw(-2, -0.1, 3, n),
            "own": draw(-1, 1, 3, n),
            "shared": draw(0.1, 0.5, 3),
            "scale": 0.25,
        }
        wanted = list(inputs)
        inputs["chosen"] = random.integers(0, 2, (3, n)).tolist()
        formula = "dpo(chosen, score, 0, shared) + group_mean(ppo_clip(own, score, -1, scale, shared))"
        yield by_autograd(formula, source, policy, inputs, wanted)


def exactly(formula: str, reduction: str, why: str, loss: Loss, wanted: list[str], **inputs: Any) -> Case:
    """A case whose `loss` gives a value for each example, from arrays of mpmath's numbers."""
    arrays = {name: np.vectorize(mp.mpf, otypes=[object])(np.array(x, object)) for name, x in inputs.items()}

    def total(name: str, index: Any, step: Any) -> Any:
        moved = arrays[name].copy()
        moved[index] += step
        values = loss(**arrays | {name: moved})
        return mp.fsum(values) / (1 if reduction == "NONE" else len(values))

    def gradient(name: str) -> Any:
        step, found = mp.mpf(10) ** -100, np.zeros(arrays[name].shape)
        for index in np.ndindex(found.shape):
            found[index] = (total(name, index, step) - total(name, index, -step)) / (2 * step)
        return np.where(abs(found) < 1e-150, 0, found)

    values = list(loss(**arrays))
    value = values if reduction == "NONE" else mp.fsum(values) / len(values)
    grad = {name: gradient(name) for name in wanted}
    return {
        "formula": formula,
        "reduction": reduction,
        "source": "mpmath",
        "why": why,
        "inputs": inputs,
        "value": value,
        "grad": grad,
    }


def softplus(x: Any) -> Any:
    return mp.log1p(mp.exp(x))


def log_softmax(row: Any) -> Any:
    return row - mp.log(mp.fsum(map(mp.exp, row)))


def side(pair: Any, x: Any, which: int) -> Any:
    return [term for c, term in zip(pair, x) if c == which]


def mean(terms: Any) -> Any:
    return mp.fsum(terms) / max(len(terms), 1)


def orpo(pair: Any, logp: Any) -> Any:
    def odds(terms: Any) -> Any:
        return mean(terms) - mp.log(-mp.expm1(min(mean(terms), mp.mpf(-1e-30)))) if terms else 0

    return -mean(side(pair, logp, 1)) + 0.375 * softplus(
        odds(side(pair, logp, 0)) - odds(side(pair, logp, 1))
    )


def preferences() -> Iterator[Case]:
    def of_tokens(loss: Loss) -> Any:
        def of_pairs(chosen: Any, label: Any, logits: Any, mask: Any, reference: Any = None) -> Any:
            logp = np.array([[log_softmax(x)[int(y)] for y, x in zip(*pair)] for pair in zip(label, logits)])
            return map(loss, chosen, logp if reference is None else logp - reference)

        return lambda **arrays: list(of_pairs(**arrays))

    def margin(reduce: Loss, pair: Any, x: Any) -> Any:
        return reduce(side(pair, x, 1)) - reduce(side(pair, x, 0))

    losses: dict[str, Loss] = {
        "dpo(chosen, log_prob(label, logits), reference, 0.375)": lambda *x: softplus(
            -0.375 * margin(mp.fsum, *x)
        ),
        "ipo(chosen, log_prob(label, logits), reference, 1.5)": lambda *x: (
            (margin(mean, *x) - mp.mpf(1) / 3) ** 2
        ),
        "simpo(chosen, log_prob(label, logits), 1.5, 0.5)": lambda *x: softplus(0.5 - 1.5 * margin(mean, *x)),
        "orpo(chosen, log_prob(label, logits), 0.375)": orpo,
    }
    usual, unlikely = [0.5, 1], [-30000, 1]
    pairs: Case = {
        "a pair with an empty side": ([[1, 1], [0, 0]], [[usual, [0, 2]]] * 2),
        "a huge margin the wrong way": ([[1, 0]], [[unlikely, usual]]),
        "a rejected token of probability 0": ([[1, 0]], [[usual, [-INF, 1]]]),
    }
    for formula, loss in losses.items():
        for why, (chosen, logits) in pairs.items():
            if formula.startswith("ipo") and "probability 0" in why:
                continue  # its loss is infinite
            inputs: Case = {
                "chosen": chosen,
                "logits": logits,
                "label": [[0, 0]] * len(chosen),
                "mask": [[1, 1]] * len(chosen),
            }
            if "reference" in formula:
                inputs["reference"] = [[-1, -2]] * len(chosen)
            reduction = "NONE" if formula.startswith("simpo") else MEAN
            yield exactly(formula, reduction, why, of_tokens(loss), ["logits"], **inputs)

    yield exactly(
        "orpo(chosen, score, 0.375)",
        "NONE",
        "log-probabilities near 0, and of 0",
        lambda chosen, score: list(map(orpo, chosen, score)),
        ["score"],
        chosen=[[1, 0]] * 5,
        score=[[-(2**-40), -(2**-45)], [-1, -(2**-60)], [-1, 0], [0, 0], [-200, -190]],
    )


def extremes() -> Iterator[Case]:
    yield from preferences()

    def entropy(logits: Any) -> Any:
        return [-mp.fsum(mp.exp(x) * x for x in log_softmax(row) if x != -INF) for row in logits]

    def kl(logp: Any, reference: Any) -> Any:
        return [mp.expm1(x) - x for x in (reference - logp)[:, 0]]

    def ppo(advantage: Any, logp: Any, old: Any) -> Any:
        terms = zip(advantage[:, 0], map(mp.exp, (logp - old)[:, 0]))
        return [-min(r * a, min(max(r, mp.mpf("0.8")), mp.mpf("1.2")) * a) for a, r in terms]

    def dice(label: Any, logits: Any, ignore_label: int) -> Any:
        p = np.array([list(map(mp.exp, log_softmax(row))) for row in logits])
        t = np.eye(p.shape[1], dtype=int)[[int(y) for y in label]]
        sums = zip((t * p).sum(0), (t + p).sum(0))
        return [mean([1 - 2 * shared / total if total else 0 for shared, total in sums])]

    def info_nce(label: Any, logits: Any, scale: Any) -> Any:
        z = logits * scale
        return [-(log_softmax(z[i])[int(y)] + log_softmax(z[:, int(y)])[i]) / 2 for i, y in enumerate(label)]

    def siglip(label: Any, logits: Any, scale: Any, shift: Any) -> Any:
        z = logits * scale + shift
        return [mp.fsum(softplus(-x if j == y else x) for j, x in enumerate(row)) for y, row in zip(label, z)]

    yield exactly(
        "entropy(logits)",
        "NONE",
        "huge logits, and a masked class",
        entropy,
        ["logits"],
        logits=[[30000, 30001, 29998], [1, -INF, 0]],
    )
    ratios = [2**-30, -(2**-10), 0.4921875, -0.4921875, 0.5, -0.5, 60, -30000]
    yield exactly(
        "sum(kl_estimate(logp, reference))",
        "NONE",
        "each side of the series' bound",
        kl,
        ["logp"],
        logp=[[min(-x, 0)] for x in ratios],
        reference=[[min(x, 0)] for x in ratios],
    )
    yield {
        "formula": "sum(kl_estimate(logp, reference))",
        "reduction": "NONE",
        "source": "limits",
        "why": "a probability of 0",
        "inputs": {"logp": [[-INF], [-1]], "reference": [[-1], [-INF]]},
        "value": [INF, INF],
        "grad": {"logp": [[-INF], [1]]},
    }
    yield exactly(
        "sum(ppo_clip(advantage, logp, old, 0.2, 0.2))",
        "NONE",
        "ratios that overflow, or are 0",
        ppo,
        ["logp"],
        advantage=[[2], [2], [-2], [0]],
        logp=[[-1], [-INF], [-INF], [-1]],
        old=[[-3000], [-1], [-1], [-3000]],
    )
    yield exactly(
        "batch_dice(one_hot(label), softmax(logits), smooth = 0.0)",
        MEAN,
        "an absent class",
        dice,
        ["logits"],
        label=[0, 2, 2],
        logits=[[1, -INF, 0], [0.5, -INF, 1], [2, -INF, 0]],
        ignore_label=255,
    )
    yield exactly(
        "symmetric_info_nce(label, logits * scale)",
        MEAN,
        "huge logits",
        info_nce,
        ["logits"],
        label=[1, 0],
        logits=[[30000, 30001], [30000.5, 29999]],
        scale=2,
    )
    yield exactly(
        "siglip(label, logits * scale + shift)",
        MEAN,
        "a tiny loss, and a masked pair",
        siglip,
        ["logits", "scale", "shift"],
        label=[1, 0],
        logits=[[-20, 24], [25, -INF]],
        scale=2,
        shift=-1,
    )
    yield {
        "formula": "ciou_loss(truth, pred)",
        "reduction": MEAN,
        "source": "limits",
        "why": "two boxes that are one point",
        "inputs": {"truth": [[1, 2, 1, 2]], "pred": [[1, 2, 1, 2]]},
        "value": 1,
        "grad": {"pred": [[0, 0, 0, 0]]},
    }


if __name__ == "__main__":
    write("boxes.json", boxes())
    write("parameters.json", parameters())
    write("extremes.json", extremes())
