"""The losses of native/subjects.hpp, written once for PyTorch and JAX.

A formula takes a library `m` (see `Maths`), the target, labels and extras that it has, and then the scores.
It returns a term for each element, row or group, so that a peer may reduce the whole batch at once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Array = Any
Function = Callable[..., Array]


@dataclass(frozen=True)
class Maths:
    """What the formulas need of a library. The functions over a row take the axis second."""

    abs: Function
    exp: Function
    log: Function
    log1p: Function
    sqrt: Function
    tanh: Function
    xlogy: Function
    relu: Function
    sigmoid: Function
    softplus: Function
    where: Function
    max: Function
    logsumexp: Function
    log_softmax: Function
    arange: Function
    softmax: Function
    maximum: Function
    minimum: Function

    # A library's own functions of (labels, scores) and of (labels, terms, classes), for a formula's second form.
    cross_entropy: Function | None = None
    sum_by_label: Function | None = None


@dataclass(frozen=True)
class Loss:
    formula: Function
    target: str | None = "normal"  # this and `scores` name distributions in arrays.py
    scores: tuple[str, ...] = ("normal",)
    labels: bool = False
    sums: bool = False  # whether a row adds its elements' terms, rather than averaging them
    scalar_rows: bool = True  # whether rows of width 1 make sense
    extras: tuple[str, ...] = ()  # named in arrays.py
    channels_first: bool = False  # whether the formula also takes scores of shape [groups, classes, rows]


def relative(_: Maths, t: Array, p: Array) -> Array:
    return ((p - t) ** 2).mean(-1) / ((t * t).mean(-1) + 1e-5)


def huber(m: Maths, t: Array, p: Array, delta: float = 1.0) -> Array:
    size = m.abs(p - t)
    return m.where(size < delta, 0.5 * (p - t) ** 2, delta * (size - 0.5 * delta))


def cosine(m: Maths, t: Array, p: Array) -> Array:
    return 1 - (t * p).sum(-1) / m.sqrt((t * t).sum(-1) * (p * p).sum(-1))


def binary(m: Maths, t: Array, x: Array) -> Array:
    return m.softplus(x) - t * x


def binary_focal(m: Maths, t: Array, x: Array) -> Array:
    q = m.sigmoid(x)
    return (t + q - 2 * t * q) ** 2 * binary(m, t, x)


def one_hot(m: Maths, y: Array, x: Array) -> Array:
    return m.arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2)) == y[:, None]


def at(m: Maths, y: Array, x: Array) -> Array:
    """Each row's score for its label. Unlike a gather, this has a gradient that fuses."""
    return m.where(one_hot(m, y, x), x, 0).sum(1)


def sparse(m: Maths, y: Array, x: Array) -> Array:
    return m.cross_entropy(y, x) if m.cross_entropy else m.logsumexp(x, 1) - at(m, y, x)


def categorical_focal(m: Maths, t: Array, x: Array) -> Array:
    log_q = m.log_softmax(x, -1)
    return -t * (1 - m.exp(log_q)) ** 2 * log_q


def js(m: Maths, t: Array, x: Array) -> Array:
    log_q = m.log_softmax(x, -1)
    q = m.exp(log_q)
    middle = 0.5 * (t + q)
    return 0.5 * (m.xlogy(t, t) + q * log_q) - middle * m.log(middle)


def multi_margin(m: Maths, y: Array, p: Array) -> Array:
    return m.where(one_hot(m, y, p), 0, m.relu(1 - at(m, y, p)[:, None] + p))


def triplet(m: Maths, anchor: Array, same: Array, other: Array) -> Array:
    return m.relu(m.sqrt(((anchor - same) ** 2).sum(-1)) - m.sqrt(((anchor - other) ** 2).sum(-1)) + 1)


def tversky(_: Maths, t: Array, p: Array) -> Array:
    """With α + β = 1, TP + α FP + β FN is α Σp + β Σt."""
    return 1 - (t * p).sum(-1) / ((0.3 * p + 0.7 * t).sum(-1) + 1e-7)


def distillation(m: Maths, teacher: Array, y: Array, x: Array) -> Array:
    wanted, given = m.log_softmax(teacher / 2, -1), m.log_softmax(x / 2, -1)
    return 0.5 * sparse(m, y, x) + 2 * (m.exp(wanted) * (wanted - given)).sum(-1)


def capped_z_loss(m: Maths, y: Array, x: Array) -> Array:
    z = 30 * m.tanh(x / 30)
    total = m.logsumexp(z, -1)
    return total - at(m, y, z) + 1e-4 * total**2


def dpo(m: Maths, y: Array, chosen: Array, reference: Array, x: Array) -> Array:
    logp = -sparse(m, y, x).reshape(chosen.shape)
    return m.softplus(-0.1 * ((2 * chosen - 1) * (logp - reference)).sum(-1))


def grpo_of_log_probs(m: Maths, old: Array, reference: Array, advantage: Array, logp: Array) -> Array:
    logp, advantage = logp.reshape(old.shape), advantage[:, None]
    ratio, gap = m.exp(logp - old), reference - logp
    return 0.04 * (m.exp(gap) - gap - 1) - m.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)


def grpo(m: Maths, y: Array, old: Array, reference: Array, advantage: Array, x: Array) -> Array:
    return grpo_of_log_probs(m, old, reference, advantage, -sparse(m, y, x))


def crossentropy_and_batch_dice(m: Maths, y: Array, x: Array) -> Array:
    entropy, q, pixels = sparse(m, y, x), m.softmax(x, 1), (0, *range(2, x.ndim))
    if m.sum_by_label:
        overlap, wanted = (m.sum_by_label(y, t, x.shape[1]) for t in (m.exp(-entropy), (y >= 0) * 1.0))
    else:
        overlap, wanted = m.where(one_hot(m, y, x), q, 0).sum(pixels), one_hot(m, y, x).sum(pixels)
    return entropy.mean() + 1 - ((2 * overlap + 1e-5) / (wanted + q.sum(pixels) + 1e-5)).mean()


def giou(m: Maths, t: Array, p: Array) -> Array:
    (a, b, c, d), (e, f, g, h) = ([box[:, k] for k in range(4)] for box in (t, p))
    overlap = m.relu(m.minimum(c, g) - m.maximum(a, e)) * m.relu(m.minimum(d, h) - m.maximum(b, f))
    union = (c - a) * (d - b) + (g - e) * (h - f) - overlap
    hull = (m.maximum(c, g) - m.minimum(a, e)) * (m.maximum(d, h) - m.minimum(b, f))
    return 1 - overlap / (union + 1e-7) + (hull - union) / (hull + 1e-7)


def multi_quantile(m: Maths, observed: Array, quantile: Array, p: Array) -> Array:
    error = observed.reshape(-1, 1) - p
    return error * m.where(error < 0, quantile - 1, quantile)


def over_classes(formula: Function, target: str | None = None, labels: bool = False, **more: Any) -> Loss:
    return Loss(formula, target, ("logits",), labels, sums=True, scalar_rows=False, **more)


ROW_LOSSES = {
    "mean_squared_error": Loss(lambda m, t, p: (p - t) ** 2),
    "mean_absolute_error": Loss(lambda m, t, p: m.abs(p - t)),
    "relative_mean_squared_error": Loss(relative),
    "mean_absolute_percentage_error": Loss(lambda m, t, p: 100 * m.abs(p - t) / m.abs(t).clip(1e-7)),
    "mean_squared_logarithmic_error": Loss(
        lambda m, t, p: (m.log1p(p) - m.log1p(t)) ** 2, "positive", ("positive",)
    ),
    "huber": Loss(huber),
    "smooth_l1": Loss(lambda m, t, p: 2 * huber(m, t, p, 0.5)),
    "log_cosh": Loss(lambda m, t, p: m.softplus(2 * (t - p)) + (p - t) - math.log(2)),
    "pinball": Loss(lambda m, t, p: (p - t) * m.where(p > t, 0.1, -0.9)),
    "poisson": Loss(lambda m, t, p: m.exp(p) - t * p, "positive"),
    "gaussian_nll": Loss(
        lambda m, t, p, v: 0.5 * (m.log(v) + (p - t) ** 2 / v), scores=("normal", "positive")
    ),
    "cosine_distance": Loss(cosine, scalar_rows=False),
    "binary_crossentropy": Loss(binary, "binary", ("logits",)),
    "binary_focal_crossentropy": Loss(binary_focal, "binary", ("logits",)),
    "categorical_crossentropy": over_classes(lambda m, t, x: -t * m.log_softmax(x, -1), "distribution"),
    "sparse_categorical_crossentropy": over_classes(sparse, labels=True),
    "categorical_focal_crossentropy": over_classes(categorical_focal, "one_hot"),
    "kl_divergence": over_classes(lambda m, t, x: m.xlogy(t, t) - t * m.log_softmax(x, -1), "distribution"),
    "js_divergence": over_classes(js, "distribution"),
    "hinge": Loss(lambda m, t, p: m.relu(1 - t * p), "sign"),
    "squared_hinge": Loss(lambda m, t, p: m.relu(1 - t * p) ** 2, "sign"),
    "soft_margin": Loss(lambda m, t, p: m.softplus(-t * p), "sign"),
    "categorical_hinge": over_classes(
        lambda m, t, p: m.relu(1 + m.max((1 - t) * p, -1) - (t * p).sum(-1)), "one_hot"
    ),
    "multi_margin": Loss(multi_margin, None, labels=True, scalar_rows=False),
    "margin_ranking": Loss(lambda m, t, a, b: m.relu(0.5 - t * (a - b)), "sign", ("normal",) * 2),
    "triplet_margin": Loss(triplet, None, ("normal",) * 3, scalar_rows=False),
    "gan_hinge_discriminator": Loss(lambda m, a, b: m.relu(1 - a) + m.relu(1 + b), None, ("normal",) * 2),
    "gan_hinge_generator": Loss(lambda m, p: -p, None, ("positive",)),
    "dice": Loss(
        lambda m, t, p: 1 - 2 * (t * p).sum(-1) / ((t + p).sum(-1) + 1e-7),
        "binary",
        ("unit",),
        scalar_rows=False,
    ),
    "tversky": Loss(tversky, "binary", ("unit",), scalar_rows=False),
    "l1_penalty": Loss(lambda m, w: 0.01 * m.abs(w), None, sums=True),
    "l2_penalty": Loss(lambda m, w: 0.01 * w**2, None, sums=True),
    "blend": Loss(lambda m, t, p: 0.8 * huber(m, t, p).mean(-1) + 0.2 * relative(m, t, p)),
    "distillation": over_classes(distillation, "logits", labels=True),
    "capped_z_loss": over_classes(capped_z_loss, labels=True),
}

GRPO_EXTRAS = ("old", "reference", "advantage")

LOSSES = ROW_LOSSES | {
    "dpo": over_classes(dpo, labels=True, extras=("chosen", "reference")),
    "grpo": over_classes(lambda m, *arrays: grpo(m, *arrays).mean(-1), labels=True, extras=GRPO_EXTRAS),
    "grpo_of_log_probs": Loss(grpo_of_log_probs, None, ("log_prob",), extras=GRPO_EXTRAS),
    "crossentropy": over_classes(sparse, labels=True, channels_first=True),
    "crossentropy_and_batch_dice": over_classes(
        crossentropy_and_batch_dice, labels=True, channels_first=True
    ),
    "load_balance": over_classes(
        lambda m, t, x: x.shape[1] * (t.mean(0) * m.softmax(x, 1).mean(0)).sum(), "one_hot"
    ),
    "learned_temperature": Loss(
        lambda m, y, x, s: sparse(m, y, x * m.exp(s)), None, ("logits", "scalar"), True
    ),
    "giou": Loss(giou, "boxes", ("boxes",)),
    "multi_quantile": Loss(multi_quantile, None, extras=("observed", "quantile")),
    # These are compared with a twin among the losses of one row, and not with the peers.
    "group_mean_of_crossentropy": ROW_LOSSES["sparse_categorical_crossentropy"],
    "huber_of_scalar": replace(ROW_LOSSES["huber"], extras=("delta",)),
    "pinball_of_column": replace(ROW_LOSSES["pinball"], extras=("quantile",)),
}
