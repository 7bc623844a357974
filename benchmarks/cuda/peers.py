"""The benchmark's losses as PyTorch and JAX users write them. Each takes scores, targets and labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor
from torch.nn import functional

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def torch_crossentropy(scores: Tensor, _targets: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(scores, labels)


def torch_binary(scores: Tensor, targets: Tensor, _labels: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(scores, targets)


def torch_relative(scores: Tensor, targets: Tensor, _labels: Tensor) -> Tensor:
    return ((scores - targets).square().mean(-1) / (targets.square().mean(-1) + 1e-5)).mean()


def torch_distillation(scores: Tensor, teacher: Tensor, labels: Tensor) -> Tensor:
    student, wanted = (scores / 2).log_softmax(-1), (teacher / 2).log_softmax(-1)
    soft = functional.kl_div(student, wanted, reduction="batchmean", log_target=True)
    return 0.5 * functional.cross_entropy(scores, labels) + 2 * soft


def jax_crossentropy(scores: Array, _targets: Array, labels: Array) -> Array:
    picked = jnp.sum(jnp.where(jnp.arange(scores.shape[-1]) == labels[:, None], scores, 0), -1)
    return jnp.mean(jax.nn.logsumexp(scores, -1) - picked)


def jax_crossentropy_by_gather(scores: Array, _targets: Array, labels: Array) -> Array:
    return jnp.mean(jax.nn.logsumexp(scores, -1) - jnp.take_along_axis(scores, labels[:, None], -1)[:, 0])


def jax_binary(scores: Array, targets: Array, _labels: Array) -> Array:
    return jnp.mean(jax.nn.softplus(scores) - targets * scores)


def jax_relative(scores: Array, targets: Array, _labels: Array) -> Array:
    return jnp.mean(jnp.mean(jnp.square(scores - targets), -1) / (jnp.mean(jnp.square(targets), -1) + 1e-5))


def jax_distillation(scores: Array, teacher: Array, labels: Array) -> Array:
    student, wanted = jax.nn.log_softmax(scores / 2), jax.nn.log_softmax(teacher / 2)
    soft = jnp.mean(jnp.sum(jnp.exp(wanted) * (wanted - student), -1))
    return 0.5 * jax_crossentropy(scores, teacher, labels) + 2 * soft


FORMS: dict[str, tuple[Loss, list[Callable[..., Array]]]] = {
    "crossentropy": (torch_crossentropy, [jax_crossentropy, jax_crossentropy_by_gather]),
    "binary": (torch_binary, [jax_binary]),
    "relative": (torch_relative, [jax_relative]),
    "distillation": (torch_distillation, [jax_distillation]),
}


def by_autograd(loss: Loss, scores: Tensor, targets: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    scores = scores.detach().requires_grad_()
    value = loss(scores, targets, labels)
    return value.detach(), torch.autograd.grad(value, scores)[0]


def in_one_graph(loss: Loss, scores: Tensor, targets: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    gradient, value = torch.func.grad_and_value(loss)(scores, targets, labels)
    return value, gradient


def in_float32(loss: Callable[..., Array], scores: Array, targets: Array, labels: Array) -> Array:
    return loss(scores.astype(jnp.float32), targets.astype(jnp.float32), labels)


def steps(name: str) -> list[tuple[str, Callable[..., Any]]]:
    """Each peer's ways to the value and the gradient. Its fastest counts."""
    loss, jax_forms = FORMS[name]
    torch.compiler.reset()
    compiled = partial(torch.compile, dynamic=False, fullgraph=True)
    return [
        ("eager", partial(by_autograd, loss)),
        ("torch.compile", partial(by_autograd, compiled(loss))),
        ("torch.compile", compiled(partial(in_one_graph, loss))),
        *(("JAX", jax.jit(jax.value_and_grad(partial(in_float32, form)))) for form in jax_forms),
    ]
