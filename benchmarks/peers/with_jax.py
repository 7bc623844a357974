"""JAX's forms of a case. XLA takes as many threads as the process has cores."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from arrays import Batch
from cases import Case
from definitions import LOSSES, ROW_LOSSES, Array, Function, Maths, relative
from objective import objective
from timing import Contender, in_python

jax.config.update("jax_cpu_enable_async_dispatch", False)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

MATHS = Maths(
    **{name: getattr(jnp, name) for name in ("abs", "exp", "log", "log1p", "sqrt", "tanh", "where", "max")},
    **{name: getattr(jax.nn, name) for name in ("relu", "sigmoid", "softplus", "logsumexp", "log_softmax")},
    softmax=jax.nn.softmax,
    maximum=jnp.maximum,
    minimum=jnp.minimum,
    xlogy=jax.scipy.special.xlogy,
    arange=jnp.arange,
)

WITH_BUILT_INS = replace(
    MATHS,
    cross_entropy=lambda y, x: optax.losses.softmax_cross_entropy_with_integer_labels(x, y, axis=1),
    sum_by_label=lambda y, terms, classes: jax.ops.segment_sum(terms.ravel(), y.ravel(), classes),
)


def target_second(function: Function) -> Function:
    return lambda t, p: function(p, t)


OPTAX: dict[str, Function] = {
    "mean_squared_error": target_second(optax.losses.squared_error),
    "huber": target_second(optax.losses.huber_loss),
    "smooth_l1": lambda t, p: 2 * optax.losses.huber_loss(p, t, delta=0.5),
    "log_cosh": target_second(optax.losses.log_cosh),
    "cosine_distance": target_second(optax.losses.cosine_distance),
    "binary_crossentropy": target_second(optax.losses.sigmoid_binary_cross_entropy),
    "binary_focal_crossentropy": target_second(optax.losses.sigmoid_focal_loss),
    "categorical_crossentropy": target_second(optax.losses.softmax_cross_entropy),
    "sparse_categorical_crossentropy": target_second(optax.losses.softmax_cross_entropy_with_integer_labels),
    "kl_divergence": lambda t, x: optax.losses.kl_divergence(jax.nn.log_softmax(x), t),
    "hinge": target_second(optax.losses.hinge_loss),
    "triplet_margin": partial(optax.losses.triplet_margin_loss, eps=0),
    "blend": lambda t, p: 0.8 * optax.losses.huber_loss(p, t).mean(-1) + 0.2 * relative(MATHS, t, p),
}


def widened(terms: Function) -> Function:
    """`terms` with bfloat16 arrays converted once, which is faster on a CPU than rounding every step."""
    return lambda *arrays: terms(*(x.astype(jnp.float32) if x.dtype == jnp.bfloat16 else x for x in arrays))


# XLA hands reductions to YNNPACK by default. That halves the time of some rows, and doubles that of others.
SETTINGS: list[dict[str, str]] = [{}, {"xla_cpu_experimental_ynn_fusion_type": ""}]


def contender(
    case: Case, terms: Function, settings: dict[str, str], scores: list[Array], constants: list[Array]
) -> Contender:
    form = objective(case, widened(terms))

    def step(_donated: list[Array], scores: list[Array], constants: list[Array]) -> list[Array]:
        if case.mode == "value":
            return [form(scores, constants)[1]]
        (_, value), gradients = jax.value_and_grad(form, has_aux=True)(scores, constants)
        return [value, *gradients]

    # Each call writes over the last one's results, as xloss does.
    shapes = jax.eval_shape(step, [], scores, constants)
    results: list[Array] = [jnp.zeros(x.shape, x.dtype) for x in shapes]
    jitted = jax.jit(step, donate_argnums=0, keep_unused=True, compiler_options=settings)

    def call() -> list[Array]:
        nonlocal results
        results = jitted(results, scores, constants)
        results[-1].block_until_ready()  # one program makes them all
        return results

    return in_python("JAX", call, np.array)


def contenders(case: Case, batch: Batch) -> list[Contender]:
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    jax.clear_caches()
    scores, constants = jax.device_put((batch.scores, batch.constants()), may_alias=True)
    forms = [partial(LOSSES[case.loss].formula, MATHS), OPTAX.get(case.loss)]
    if case.loss not in ROW_LOSSES and LOSSES[case.loss].labels:
        forms.append(partial(LOSSES[case.loss].formula, WITH_BUILT_INS))
    return [contender(case, terms, way, scores, constants) for terms in forms if terms for way in SETTINGS]
