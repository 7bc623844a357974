"""The benchmark's losses as users of PyTorch, JAX and Liger write them. Each takes the operator's arguments."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import Array
from torch import Tensor
from torch.nn import functional
from workloads import DIFFERENTIATED, Arguments

Step = Callable[[Any], tuple[Any, dict[str, Any]]]  # from arguments to the value and the gradients
LogProb = Callable[[Tensor, Tensor], Tensor]


def torch_log_prob(logits: Tensor, label: Tensor) -> Tensor:
    picked = logits.gather(-1, label[..., None])[..., 0]
    return picked.float() - logits.float().logsumexp(-1)


def torch_crossentropy(logits: Tensor, label: Tensor) -> Tensor:
    return functional.cross_entropy(logits, label)


def torch_binary(logits: Tensor, truth: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, truth)


def torch_relative(pred: Tensor, truth: Tensor) -> Tensor:
    return ((pred - truth).square().mean(-1) / (truth.square().mean(-1) + 1e-5)).mean()


def torch_distillation(logits: Tensor, teacher: Tensor, label: Tensor) -> Tensor:
    student, wanted = (logits / 2).log_softmax(-1), (teacher / 2).log_softmax(-1)
    soft = functional.kl_div(student, wanted, reduction="batchmean", log_target=True)
    return 0.5 * functional.cross_entropy(logits, label) + 2 * soft


def torch_dpo(
    logits: Tensor, label: Tensor, chosen: Tensor, reference: Tensor, log_prob: LogProb = torch_log_prob
) -> Tensor:
    return functional.softplus(
        -0.1 * ((2 * chosen - 1) * (log_prob(logits, label) - reference)).sum(1)
    ).mean()


def torch_grpo(
    logits: Tensor,
    label: Tensor,
    old: Tensor,
    reference: Tensor,
    advantage: Tensor,
    log_prob: LogProb = torch_log_prob,
) -> Tensor:
    logp, gain = log_prob(logits, label), advantage[:, None]
    ratio, drift = (logp - old).exp(), reference - logp
    return (
        0.04 * (drift.exp() - drift - 1) - torch.minimum(ratio * gain, ratio.clamp(0.8, 1.2) * gain)
    ).mean()


def torch_dice(logits: Tensor, label: Tensor) -> Tensor:
    probs, marks = logits.softmax(1), label[:, None] == torch.arange(logits.shape[1])[:, None, None]
    shared, total = (probs * marks).sum((0, 2, 3)), (probs + marks).sum((0, 2, 3))
    return functional.cross_entropy(logits, label) + (1 - (2 * shared + 1e-5) / (total + 1e-5)).mean()


def torch_head(hidden: Tensor, weights: Tensor, label: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(hidden, weights), label)


def jax_log_prob(logits: Array, label: Array) -> Array:
    return jnp.take_along_axis(logits, label[..., None], -1)[..., 0] - jax.nn.logsumexp(logits, -1)


def jax_crossentropy(logits: Array, label: Array) -> Array:
    picked = jnp.sum(jnp.where(jnp.arange(logits.shape[-1]) == label[..., None], logits, 0), -1)
    return jnp.mean(jax.nn.logsumexp(logits, -1) - picked)


def jax_crossentropy_by_gather(logits: Array, label: Array) -> Array:
    return -jnp.mean(jax_log_prob(logits, label))


def jax_binary(logits: Array, truth: Array) -> Array:
    return jnp.mean(jax.nn.softplus(logits) - truth * logits)


def jax_relative(pred: Array, truth: Array) -> Array:
    return jnp.mean(jnp.mean(jnp.square(pred - truth), -1) / (jnp.mean(jnp.square(truth), -1) + 1e-5))


def jax_distillation(logits: Array, teacher: Array, label: Array) -> Array:
    student, wanted = jax.nn.log_softmax(logits / 2), jax.nn.log_softmax(teacher / 2)
    soft = jnp.mean(jnp.sum(jnp.exp(wanted) * (wanted - student), -1))
    return 0.5 * jax_crossentropy(logits, label) + 2 * soft


def jax_dpo(logits: Array, label: Array, chosen: Array, reference: Array) -> Array:
    margins = jnp.sum((2 * chosen - 1) * (jax_log_prob(logits, label) - reference), 1)
    return jnp.mean(jax.nn.softplus(-0.1 * margins))


def jax_grpo(logits: Array, label: Array, old: Array, reference: Array, advantage: Array) -> Array:
    logp, gain = jax_log_prob(logits, label), advantage[:, None]
    ratio, drift = jnp.exp(logp - old), reference - logp
    return jnp.mean(
        0.04 * (jnp.exp(drift) - drift - 1) - jnp.minimum(ratio * gain, jnp.clip(ratio, 0.8, 1.2) * gain)
    )


def jax_dice(logits: Array, label: Array) -> Array:
    logp, marks = jax.nn.log_softmax(logits, 1), jax.nn.one_hot(label, logits.shape[1], axis=1)
    shared, total = jnp.sum(jnp.exp(logp) * marks, (0, 2, 3)), jnp.sum(jnp.exp(logp) + marks, (0, 2, 3))
    return jnp.mean(1 - (2 * shared + 1e-5) / (total + 1e-5)) - jnp.mean(jnp.sum(logp * marks, 1))


def jax_head(hidden: Array, weights: Array, label: Array) -> Array:
    logits = hidden.astype(jnp.bfloat16) @ weights.astype(jnp.bfloat16).T
    return jax_crossentropy(logits.astype(jnp.float32), label)


FORMS: dict[str, tuple[Callable[..., Tensor], list[Callable[..., Array]]]] = {
    "crossentropy": (torch_crossentropy, [jax_crossentropy, jax_crossentropy_by_gather]),
    "binary": (torch_binary, [jax_binary]),
    "relative": (torch_relative, [jax_relative]),
    "distillation": (torch_distillation, [jax_distillation]),
    "dpo": (torch_dpo, [jax_dpo]),
    "grpo": (torch_grpo, [jax_grpo]),
    "dice": (torch_dice, [jax_dice]),
    "head": (torch_head, [jax_head]),
}


def liger_forms() -> dict[str, Callable[..., Tensor]]:
    if importlib.util.find_spec("liger_kernel") is None:
        return {}
    liger = importlib.import_module("liger_kernel.transformers")
    mean, each = liger.LigerCrossEntropyLoss(), liger.LigerCrossEntropyLoss(reduction="none")
    fused = liger.LigerFusedLinearCrossEntropyLoss(accum_dtype=torch.float32)

    def log_prob(logits: Tensor, label: Tensor) -> Tensor:
        losses: Tensor = each(logits.flatten(0, 1), label.flatten())
        return -losses.view_as(label).float()

    return {
        "crossentropy": lambda logits, label: mean(logits, label),
        "dpo": partial(torch_dpo, log_prob=log_prob),
        "grpo": partial(torch_grpo, log_prob=log_prob),
        "head": lambda hidden, weights, label: fused(weights, hidden, label),
    }


def learned(given: dict[str, Any]) -> dict[str, Any]:
    return {name: x for name, x in given.items() if name in DIFFERENTIATED}


def by_autograd(loss: Callable[..., Tensor], given: Arguments) -> tuple[Tensor, Arguments]:
    leaves = {name: x.detach().requires_grad_() for name, x in learned(given).items()}
    value = loss(**given | leaves)
    return value.detach(), dict(zip(leaves, torch.autograd.grad(value, list(leaves.values()))))


def in_one_graph(loss: Callable[..., Tensor], given: Arguments) -> tuple[Tensor, Arguments]:
    gradients, value = torch.func.grad_and_value(lambda leaves: loss(**{**given, **leaves}))(learned(given))
    return value, gradients


def in_jax(loss: Callable[..., Array], given: dict[str, Array]) -> Any:
    def in_float32(leaves: dict[str, Array]) -> Array:
        return loss(
            **{name: x if name == "label" else x.astype(jnp.float32) for name, x in (given | leaves).items()}
        )

    return jax.value_and_grad(in_float32)(learned(given))


def steps(name: str) -> list[tuple[str, Step]]:
    """Each peer's ways to the value and the gradients. Liger comes last, since it may overwrite the scores."""
    loss, jax_forms = FORMS[name]
    torch.compiler.reset()
    compiled = partial(torch.compile, dynamic=False, fullgraph=True)
    return [
        ("eager", partial(by_autograd, loss)),
        ("torch.compile", partial(by_autograd, compiled(loss))),
        ("torch.compile", compiled(partial(in_one_graph, loss))),
        *(("JAX", jax.jit(partial(in_jax, form))) for form in jax_forms),
        *(("Liger", partial(by_autograd, form)) for key, form in liger_forms().items() if key == name),
    ]
