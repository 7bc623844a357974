"""The arrays that all contenders share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import ml_dtypes
import numpy as np
from cases import CUT, Case
from definitions import LOSSES, Array

DTYPES = {"float32": np.float32, "float64": np.float64, "bfloat16": ml_dtypes.bfloat16}
BLOCK = 256  # bytes; the floor's loop moves whole blocks


def normal(random: Any, shape: tuple[int, ...]) -> Array:
    return random.standard_normal(shape, np.float32)


def unit(random: Any, shape: tuple[int, ...]) -> Array:
    return random.random(shape, np.float32)


def distribution(random: Any, shape: tuple[int, ...]) -> Array:
    mass = np.exp(normal(random, shape))
    return mass / mass.sum(-1, keepdims=True)


def boxes(random: Any, shape: tuple[int, ...]) -> Array:
    corner, sides = unit(random, (2, shape[0], 2))
    return np.hstack([corner, corner + 0.5 + sides])


DISTRIBUTIONS: dict[str, Callable[[Any, tuple[int, ...]], Array]] = {
    "normal": normal,
    "unit": unit,
    "distribution": distribution,
    "logits": lambda random, shape: 2 * normal(random, shape),
    "positive": lambda random, shape: 0.5 + 2 * unit(random, shape),
    "binary": lambda random, shape: unit(random, shape) < 0.5,
    "sign": lambda random, shape: np.where(unit(random, shape) < 0.5, -1, 1),
    "one_hot": lambda random, shape: np.arange(shape[1]) == random.integers(shape[1], size=(shape[0], 1)),
    "log_prob": lambda random, shape: 0.2 * normal(random, shape) - 2,
    "boxes": boxes,
}


def log_probs(random: Any, case: Case) -> Array:
    """Near those of random labels under the case's scores."""
    return DISTRIBUTIONS["log_prob"](random, case.leading) - math.log(case.width)


# In the order of `extras` in native/subjects.hpp.
EXTRAS: dict[str, Callable[[Any, Case], Array]] = {
    "chosen": lambda _, case: np.indices(case.leading)[1] < case.leading[1] // 2,
    "old": log_probs,
    "reference": log_probs,
    "observed": lambda random, case: normal(random, case.leading),
    "advantage": lambda random, case: random.standard_normal(case.groups),
    "quantile": lambda _, case: np.arange(1, case.width + 1) / (case.width + 1),
    "delta": lambda *_: np.array(1),
}


def aligned(shape: tuple[int, ...], dtype: Any, values: Array) -> Array:
    """An array that starts on a block and is padded to one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 2 * BLOCK, np.uint8)
    start = -memory.ctypes.data % BLOCK
    array = memory[start : start + size].view(dtype).reshape(shape)
    array[...] = values
    return array


def stored(case: Case, matrix: Array) -> Array:
    """A copy of some rows in the case's layout, with the shape [groups, length, width]."""
    values = matrix.reshape(*case.leading, case.width)
    if case.layout == CUT:  # as `logits[:, :-1]`
        longer = np.concatenate([values, values[:, :1]], axis=1)
        return aligned(longer.shape, longer.dtype, longer)[:, :-1]
    planes = values.swapaxes(1, 2)
    return aligned(planes.shape, planes.dtype, planes).swapaxes(1, 2)


@dataclass
class Batch:
    """What a case lacks is None."""

    target: Array
    labels: Array
    extras: dict[str, Array]
    scores: list[Array]
    weights: Array
    mask: Array
    gradients: list[Array]  # this and `row_values` are the outputs of the contenders in C++
    row_values: Array

    def constants(self) -> list[Array]:
        """The inputs that have no gradient."""
        arrays = (self.target, self.labels, *self.extras.values(), self.weights, self.mask)
        return [x for x in arrays if x is not None]

    def channels_first(self, case: Case) -> "Batch":
        scores = [x.reshape(*case.leading, -1).swapaxes(1, 2) for x in self.scores]
        labels = self.labels.reshape(case.leading)
        return replace(self, labels=labels, scores=[aligned(x.shape, x.dtype, x) for x in scores])

    def in_layout(self, case: Case) -> "Batch":
        scores, gradients = ([stored(case, x) for x in arrays] for arrays in (self.scores, self.gradients))
        target = None if self.target is None else stored(case, self.target)
        return replace(self, target=target, scores=scores, gradients=gradients)


def draw(case: Case) -> Batch:
    loss, random = LOSSES[case.loss], np.random.default_rng(1)
    shape, dtype, weighted = (case.rows, case.width), DTYPES[case.dtype], case.mode == "weighted"

    def matrix(name: str) -> Array:
        if name == "scalar":
            return aligned((), dtype, 0.5)
        return aligned(shape, dtype, DISTRIBUTIONS[name](random, shape))

    def extra(name: str) -> Array:
        values = EXTRAS[name](random, case)
        return aligned(values.shape, dtype, values)

    def column(kind: Any, values: Array) -> Array:
        return aligned((case.rows,), kind, values)

    return Batch(
        target=matrix(loss.target) if loss.target else None,
        labels=column(np.int64, random.integers(case.width, size=case.rows)) if loss.labels else None,
        extras={name: extra(name) for name in loss.extras},
        scores=(scores := [matrix(name) for name in loss.scores]),
        weights=column(np.float32, 0.5 + random.random(case.rows)) if weighted else None,
        # So few rows are masked that skipping them saves next to nothing.
        mask=column(np.bool_, random.random(case.rows) > 1 / 64) if weighted else None,
        gradients=[aligned(x.shape, dtype, math.nan) for x in scores if case.mode != "value"],
        row_values=column(np.float32, math.nan) if case.mode == "none" else None,
    )
