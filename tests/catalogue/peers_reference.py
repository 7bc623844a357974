#!/usr/bin/env python3
"""Writes peers.json and statistics.json in tests/data. Needs Keras, PyTorch, Optax, scikit-learn and SciPy."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

os.environ |= {"KERAS_BACKEND": "torch", "JAX_ENABLE_X64": "1"}

import jax
import keras
import numpy as np
import torch
from case_files import Case, draw, random, write
from optax import losses as optax
from scipy import stats
from sklearn.metrics import mean_tweedie_deviance
from torch.nn import functional as nn

ROWS, WIDTH = 6, 4


def case(formula: str, source: str, value: Any, reduction: str = "NONE", **inputs: Any) -> Case:
    peer = source.split()[0]
    described = source.replace(peer, f"{peer} {version(peer)}", 1)
    return {
        "formula": formula,
        "reduction": reduction,
        "source": described,
        "inputs": inputs,
        "value": np.asarray(value),
        "grad": {},
    }


def reals(low: float = -2, high: float = 2, rows: int = ROWS) -> Any:
    return np.array(draw(low, high, rows, WIDTH))


def similarities() -> tuple[Any, Any, Any, Any]:
    """Unit embeddings, their classes, their cosines, and 1 or -1 for a pair that matches or does not."""
    embeddings, classes = reals(), np.arange(ROWS) % 2
    embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
    sides = np.where(classes[:, None] == classes, 1, -1) * (1 - np.eye(ROWS))
    return embeddings, classes, embeddings @ embeddings.T, sides


def of_keras() -> Iterator[Case]:
    keras.config.set_floatx("float64")
    t, x, y, q = reals(), reals(), random.integers(WIDTH, size=ROWS), reals(0.1, 1)
    value = keras.losses.categorical_generalized_cross_entropy(y, torch.tensor(q), 0.7)
    yield case(
        "(1 - pow(at(probs, label), 0.7)) / 0.7",
        "keras categorical_generalized_cross_entropy",
        value,
        probs=q,
        label=y,
    )
    value = keras.losses.sparse_categorical_focal_crossentropy(y, x, from_logits=True)
    yield case(
        "categorical_focal_crossentropy(one_hot(label), logits, focal_alpha = 0.25)",
        "keras sparse_categorical_focal_crossentropy",
        value,
        logits=x,
        label=y,
    )
    yield case(
        "cosine_distance(truth, pred) - 1",
        "keras cosine_similarity",
        keras.losses.cosine_similarity(t, x),
        truth=t,
        pred=x,
    )
    embeddings, classes, cosines, sides = similarities()
    yield case(
        "softplus(logsumexp(where(truth > 0, 80 * (1.4 - pred) * (0.6 - pred), -INFINITY)) + "
        "logsumexp(where(truth < 0, 80 * relu(pred + 0.4) * (pred - 0.4), -INFINITY)))",
        "keras circle",
        keras.losses.circle(classes, embeddings),
        truth=sides,
        pred=cosines,
    )


def of_torch() -> Iterator[Case]:
    t, x, other, q, signs = (
        torch.tensor(a) for a in (reals(), reals(), reals(), reals(0, 1), np.copysign(1, reals()))
    )
    y, each = torch.tensor(random.integers(WIDTH, size=ROWS)), {"reduction": "none"}
    yield case(
        "where(side > 0, cosine_distance(truth, pred), relu(1 - cosine_distance(truth, pred) - 0.2))",
        "torch cosine_embedding_loss",
        nn.cosine_embedding_loss(t, x, signs[:, 0], 0.2, **each),
        side=signs[:, 0],
        truth=t,
        pred=x,
    )
    yield case(
        "mean(where(truth > 0, pred, relu(1 - pred)))",
        "torch hinge_embedding_loss",
        nn.hinge_embedding_loss(x, signs, **each).mean(1),
        truth=signs,
        pred=x,
    )
    yield case(
        "sum(xlogy(truth, truth) - weighted(truth, pred))",
        "torch kl_div",
        nn.kl_div(x, q, **each).sum(1),
        truth=q,
        pred=x,
    )
    yield case("-at(pred, label)", "torch nll_loss", nn.nll_loss(x, y, **each), label=y, pred=x)
    yield case(
        "binary_crossentropy(truth, logits)",
        "torch multilabel_soft_margin_loss",
        nn.multilabel_soft_margin_loss(x, q, **each),
        truth=q,
        logits=x,
    )
    yield case(
        "poisson(truth, exp(pred))",
        "torch poisson_nll_loss",
        nn.poisson_nll_loss(x, q, **each).mean(1),
        truth=q,
        pred=x,
    )
    value = nn.triplet_margin_with_distance_loss(
        t, x, other, distance_function=lambda a, b: 1 - nn.cosine_similarity(a, b), **each
    )
    yield case(
        "relu(cosine_distance(truth, pred) - cosine_distance(truth, other) + 1)",
        "torch triplet_margin_with_distance_loss",
        value,
        truth=t,
        pred=x,
        other=other,
    )


def of_optax() -> Iterator[Case]:
    t, x, q, signs, y = (
        reals(),
        reals(),
        reals(0, 1),
        np.copysign(1, reals()),
        random.integers(WIDTH, size=ROWS),
    )
    for formula, name, target in [
        (
            "sum(xlogy(truth, truth) - weighted(truth, pred) + exp(pred) - truth)",
            "generalized_kl_divergence",
            q,
        ),
        ("sum(exp(truth) * (truth - pred))", "kl_divergence_with_log_targets", t),
        ("1 - cosine_distance(truth, pred)", "cosine_similarity", t),
        ("mean_squared_error(truth, pred) / 2", "l2_loss", t),
        ("mean(relu(-truth * pred))", "perceptron_loss", signs),
        ("max(pred + !one_hot(label)) - at(pred, label)", "multiclass_hinge_loss", y),
        ("max(pred) - at(pred, label)", "multiclass_perceptron_loss", y),
    ]:
        value = np.reshape(getattr(optax, name)(x, target), (ROWS, -1)).mean(1)
        yield case(formula, f"optax {name}", value, pred=x, **{"label" if target is y else "truth": target})
    yield case(
        "huber(0, relu(1 - truth * pred), 2) / 2",
        "optax sparsemax_loss",
        optax.sparsemax_loss(x, signs > 0).mean(1),
        truth=signs,
        pred=x,
    )
    yield case(
        "categorical_crossentropy(truth, logits) + 2 * sum(truth * (1 - softmax(logits)))",
        "optax poly_loss_cross_entropy",
        optax.poly_loss_cross_entropy(x, q),
        truth=q,
        logits=x,
    )
    yield case(
        "-sum(weighted(truth, log_softmax(logits)))",
        "optax ranking_softmax_loss",
        optax.ranking_softmax_loss(x, 3 * q, reduce_fn=None),
        truth=3 * q,
        logits=x,
    )
    value = jax.vmap(optax.make_fenchel_young_loss(jax.nn.logsumexp))(x, q)
    yield case("logsumexp(pred) - sum(truth * pred)", "optax make_fenchel_young_loss", value, truth=q, pred=x)
    embeddings, classes, cosines, sides = similarities()
    yield case(
        "sum(where(truth > 0, softplus(logsumexp(where(truth < 0, pred, -INFINITY)) - pred), 0))",
        "optax ntxent, times the matches",
        optax.ntxent(embeddings, classes) * (sides > 0).sum(),
        "SUM",
        truth=sides,
        pred=cosines / 0.07,
    )

    masks, scores, mean = (
        np.eye(WIDTH)[random.integers(WIDTH, size=(3, 5))],
        np.array(draw(-2, 2, 3, 5, WIDTH)),
        "SUM_OVER_GLOBAL_BATCH",
    )
    yield case(
        "group_dice(truth, softmax(logits), smooth = 2)",
        "optax dice_loss",
        optax.dice_loss(scores, masks).mean(),
        mean,
        truth=masks,
        logits=scores,
    )
    yield case(
        "let(1 / (square(batch_sum(truth)) + 1e-7), softmax(logits), [](auto w, auto p) { "
        "return 1 - sum(w * (2 * group_sum(truth * p) + 2) / (group_sum(truth + p) + 2)) / sum(w); })",
        "optax multiclass_generalized_dice_loss",
        optax.multiclass_generalized_dice_loss(scores, masks),
        mean,
        truth=masks,
        logits=scores,
    )
    masks, scores = masks[..., :1], scores[..., :1]
    yield case(
        "group_dice(truth, sigmoid(logits), smooth = 2)",
        "optax binary_dice_loss",
        optax.binary_dice_loss(scores, masks).mean(),
        mean,
        truth=masks,
        logits=scores,
    )


def statistical(formula: str, source: str, terms: Callable[..., Any], truth: Any, pred: Any) -> Case:
    """With a row for each number. The gradient is Richardson's extrapolation of the peer's differences."""
    t, p = np.ravel(truth), np.ravel(pred)
    each, step = np.vectorize(terms), 1e-3 * np.minimum(np.abs(p), 1)
    near, far = (each(t, p + k * step) - each(t, p - k * step) for k in (1, 2))
    slopes = (8 * near - far) / (12 * step)
    return case(formula, source, each(t, p), truth=t[:, None], pred=p[:, None]) | {"grad": {"pred": slopes}}


def of_statistics() -> Iterator[Case]:
    def deviance(power: float, link: Callable[[float], float], t: float, p: float) -> Any:
        return mean_tweedie_deviance([t], [link(p)], power=power)

    def negative_binomial(r: float, t: float, p: float) -> Any:
        return -stats.nbinom.logpmf(t, r, r / (r + p))

    counts, amounts, means = np.floor(reals(0, 4, 2)), reals(0.1, 9, 2), reals(0.1, 9, 2)
    source = "scikit-learn mean_tweedie_deviance"
    for power in (1, 1.001, 1.5, 2, 3):
        targets = counts if power < 2 else amounts
        yield statistical(
            f"tweedie_deviance(truth, pred, {power})", source, partial(deviance, power, float), targets, means
        )
    for targets, predictions in ((counts, reals(rows=2)), ([0, 0, 0, 2, 2], [-60, -20, 40, -60, 40])):
        yield statistical(
            "tweedie_deviance(truth, exp(pred), 1.5)",
            source,
            partial(deviance, 1.5, np.exp),
            targets,
            predictions,
        )
    yield statistical(
        "tweedie_deviance(truth, pred, 1.5)", source, partial(deviance, 1.5, float), [0, 3], [2**-60, 2**-60]
    )
    yield statistical("gamma_deviance(truth, pred)", source, partial(deviance, 2, float), amounts, means)
    for r in (0.25, 29, 31, 10000):
        yield statistical(
            f"negative_binomial_nll(truth, pred, {r})",
            "scipy nbinom",
            partial(negative_binomial, r),
            counts,
            means,
        )
    for nu in (1, 4.5, 100000):
        terms = partial(lambda n, t, p: -stats.t.logpdf(t, n, p, 0.5), nu)
        yield statistical(f"student_t_nll(truth, pred, 0.5, {nu})", "scipy t", terms, amounts, means)


write("peers.json", [*of_keras(), *of_torch(), *of_optax()])
write("statistics.json", of_statistics())
