"""Times CTC, and losses with their Hessians, on one core. Words select cases."""

import ctypes
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

# The libraries count the cores as they are loaded.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from machine import description
from timing import Contender, in_python, race
from torch.nn import functional as nn
from with_jax import SETTINGS

native = ctypes.CDLL(str(Path(os.environ["XLOSS_LIBRARIES"]) / "libtimed_catalogue.so"))
random = np.random.default_rng(1)

Terms = Callable[[Any, Any], Any]

CTC_SHAPES = [
    (64, 150, 28, 40),
    (16, 150, 5000, 20),
    (32, 500, 32, 120),
    (8, 1500, 256, 200),
    (256, 32, 97, 10),
]
ELEMENTWISE: dict[str, Terms] = {
    "logistic": lambda t, x: optax.losses.sigmoid_binary_cross_entropy(x, t),
    "focal": lambda t, x: optax.losses.sigmoid_focal_loss(x, t),
    **dict.fromkeys(
        ("tweedie", "tweedie_line"), lambda t, x: 4 * (t * jnp.exp(-x / 2) + jnp.exp(x / 2) - 2 * jnp.sqrt(t))
    ),
    "counts": lambda t, x: (
        -jax.scipy.stats.nbinom.logpmf(t, 2.5, jax.nn.sigmoid(np.log(np.float32(2.5)) - x))
    ),
    "angles": lambda t, x: 1 - jnp.cos(x - t),
}
HESSIAN_CASES = [
    *((name, rows, 1) for name in ELEMENTWISE for rows in (20_000, 1_000_000)),
    *(("softmax", *shape) for shape in ((100_000, 3), (100_000, 10), (10_000, 100))),
]


class Arrays(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("rows", "width", "groups", "longest")),
        *((name, ctypes.c_void_p) for name in ("targets", "scores", "gradient", "second")),
    )


def ours(name: str, targets: Any, scores: Any, derivatives: int) -> Contender:
    outputs = [np.empty_like(scores), np.empty_like(scores)]
    lengths = (scores.size // scores.shape[-1], scores.shape[-1], len(targets), targets.shape[-1])
    arrays = Arrays(*lengths, *(x.ctypes.data for x in (targets, scores, *outputs)))
    arrays.owners = (targets, scores, outputs)
    function = getattr(native, f"timed_{name}")
    function.restype = ctypes.c_double
    return in_python("xloss", lambda: (function(ctypes.byref(arrays)), *outputs[:derivatives]), np.array)


def jitted(step: Callable[[Any, Any], Sequence[Any]], targets: Any, scores: Any) -> list[Contender]:
    """Each call writes over the last one's results, as xloss does."""
    given = jax.device_put((targets, scores))

    def contender(settings: dict[str, str]) -> Contender:
        results = [jnp.zeros(x.shape, x.dtype) for x in jax.eval_shape(step, *given)]
        compiled = jax.jit(
            lambda _, *x: list(step(*x)), donate_argnums=0, keep_unused=True, compiler_options=settings
        )

        def call() -> Sequence[Any]:
            results[:] = jax.block_until_ready(compiled(results, *given))
            return results

        return in_python("JAX", call, np.array)

    return [contender(way) for way in SETTINGS]


def ctc_contenders(groups: int, frames: int, classes: int, longest: int) -> list[Contender]:
    scores = random.standard_normal((groups, frames, classes), np.float32)
    symbols = random.integers(1, classes, (groups, longest))

    def in_optax(y: Any, x: Any) -> Any:
        return optax.losses.ctc_loss(x, jnp.zeros(x.shape[:2]), y, jnp.zeros(y.shape)).sum()

    # PyTorch's own layout has the frames first.
    y, z = torch.tensor(symbols), torch.tensor(scores).transpose(0, 1).contiguous().requires_grad_()

    def in_torch(z: torch.Tensor) -> torch.Tensor:
        return nn.ctc_loss(z.log_softmax(2), y, [frames] * groups, [longest] * groups, reduction="sum")

    def both_passes(loss: Callable[[torch.Tensor], torch.Tensor]) -> Sequence[Any]:
        value = loss(z)
        return value.detach(), torch.autograd.grad(value, z)[0].transpose(0, 1)

    torch.compiler.reset()
    return [
        ours("ctc", symbols, scores, 1),
        *(
            in_python("PyTorch", partial(both_passes, form), np.asarray)
            for form in (in_torch, torch.compile(in_torch))
        ),
        *jitted(jax.value_and_grad(in_optax, 1), symbols, scores),
    ]


def forward_over_reverse(terms: Terms, t: Any, x: Any) -> Sequence[Any]:
    (value, gradient), (_, second) = jax.jvp(
        jax.value_and_grad(lambda z: terms(t, z).sum()), (x,), (jnp.ones_like(x),)
    )
    return value, gradient, second


def forward_twice(terms: Terms, t: Any, x: Any) -> Sequence[Any]:
    ones = (jnp.ones_like(x),)
    (values, gradient), (_, second) = jax.jvp(lambda y: jax.jvp(partial(terms, t), (y,), ones), (x,), ones)
    return values.sum(), gradient, second


def softmax_by_hand(y: Any, x: Any) -> Sequence[Any]:
    """Automatic differentiation would take a pass for each class."""
    logp, hot = jax.nn.log_softmax(x), jnp.arange(x.shape[1]) == y[:, None]
    p = jnp.exp(logp)
    return -jnp.take_along_axis(logp, y[:, None], 1).sum(), p - hot, p * (1 - p)


def hessian_contenders(name: str, rows: int, width: int) -> list[Contender]:
    scores = random.standard_normal((rows, width), np.float32)
    if name == "softmax":
        targets, forms = random.integers(width, size=rows), [softmax_by_hand]
    else:
        targets = random.integers(2 if name in ("logistic", "focal") else 9, size=(rows, 1)).astype(
            np.float32
        )
        forms = [partial(form, ELEMENTWISE[name]) for form in (forward_over_reverse, forward_twice)]
    return [
        ours(name, targets, scores, 2),
        *(each for form in forms for each in jitted(form, targets, scores)),
    ]


def report(title: str, make: Callable[[], list[Contender]]) -> None:
    if not all(word in title for word in sys.argv[1:]):
        return
    contenders = make()
    expected = contenders[0].results()
    for each in contenders:
        # The peers add up logarithms in float, so their CTC is the less accurate.
        if any(
            np.linalg.norm(a - b) > 1e-2 * np.linalg.norm(b)
            for a, b in zip(each.results(), expected, strict=True)
        ):
            sys.exit(f"{each.name} differs on {title}")
    times = race(contenders)
    cells = [f"{times[name] / 1e3:,.3f}" if name in times else "" for name in ("xloss", "PyTorch", "JAX")]
    own = times.pop("xloss")
    print(f"| {title} | {' | '.join(cells)} | {min(times.values()) / own:.1f} |", flush=True)


def main() -> None:
    print(description(), "\n| Case | xloss | PyTorch | JAX | Speed-up |\n|---|--:|--:|--:|--:|", sep="\n")
    for shape in CTC_SHAPES:
        report("ctc {}x{}x{}, {} symbols".format(*shape), partial(ctc_contenders, *shape))
    for name, rows, width in HESSIAN_CASES:
        report(f"hessian {name} {rows}x{width}", partial(hessian_contenders, name, rows, width))


if __name__ == "__main__":
    main()
