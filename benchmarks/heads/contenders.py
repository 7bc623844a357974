"""A head's value and gradients, from xloss and from each of its peers."""

import ctypes
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import optax
import torch
from torch import Tensor
from torch.nn import functional as nn
from with_jax import SETTINGS

LIBRARIES = Path(os.environ["XLOSS_LIBRARIES"])
GROUPS = 4

torch.ops.load_library(LIBRARIES / "libtimed_ops.so")
# It must find OpenBLAS's products, and not those in PyTorch.
native = ctypes.CDLL(str(LIBRARIES / "libtimed_heads.so"), os.RTLD_DEEPBIND)

Step = Callable[[], Sequence[Any]]  # the value, and the gradients by the two arrays


@dataclass(frozen=True)
class Case:
    loss: str
    rows: int
    depth: int
    classes: int
    ignored: float = 0

    @property
    def is_paired(self) -> bool:
        return self.loss in ("clip", "siglip")

    def __str__(self) -> str:
        shape = f"{self.rows}x{self.depth}" + f"x{self.classes}" * (not self.is_paired)
        return f"{self.loss} {shape}" + f", {self.ignored:.0%} ignored" * bool(self.ignored)


class Arrays(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_size_t) for name in ("groups", "length", "depth", "classes")),
        *(
            (name, ctypes.c_void_p)
            for name in ("labels", "hidden", "weights", "by_hidden", "by_weights", "stored")
        ),
        *((name, ctypes.c_float) for name in ("scale", "by_scale")),
    )


def torch_loss(name: str, y: Tensor, hidden: Tensor, weights: Tensor, scale: Tensor) -> Tensor:
    if name == "crossentropy":
        return nn.cross_entropy(nn.linear(hidden, weights), y)
    if name == "sequences":
        terms = nn.cross_entropy(nn.linear(hidden, weights), y, reduction="none")
        return nn.softplus(0.001 * terms.view(GROUPS, -1).sum(1)).mean()
    z = nn.linear(scale * hidden, weights)
    if name == "clip":  # the second softmax goes down the columns, with no transpose
        return -(z.log_softmax(0).diagonal() + z.log_softmax(1).diagonal()).mean() / 2
    return (nn.softplus(z - 10).sum() - (z.diagonal() - 10).sum()) / len(z)


def jax_loss(name: str, y: Any, hidden: Any, weights: Any, scale: Any) -> Any:
    if name in ("crossentropy", "sequences"):
        terms = optax.losses.softmax_cross_entropy_with_integer_labels(hidden @ weights.T, jnp.maximum(y, 0))
        terms = jnp.where(y >= 0, terms, 0)
        if name == "crossentropy":
            return terms.sum() / (y >= 0).sum()
        return jax.nn.softplus(0.001 * terms.reshape(GROUPS, -1).sum(1)).mean()
    z, matches = (scale * hidden) @ weights.T, scale * (hidden * weights).sum(1)
    if name == "clip":
        return ((jax.nn.logsumexp(z, 0) + jax.nn.logsumexp(z, 1)) / 2 - matches).mean()
    return (jax.nn.softplus(z - 10).sum() - (matches - 10).sum()) / len(z)


class Problem:
    """A case's arrays. Each method returns the forms of one contender."""

    def __init__(self, case: Case) -> None:
        torch.manual_seed(1)
        self.case = case
        self.hidden, self.weights = (torch.randn(n, case.depth) for n in (case.rows, case.classes))
        self.weights /= case.depth**0.5
        if case.is_paired:
            self.hidden /= case.depth**0.5
        self.scale = torch.tensor(14.0, requires_grad=True)
        self.labels = torch.randint(case.classes, (case.rows,))
        self.labels[torch.rand(case.rows) < case.ignored] = -100
        self.learned = [self.hidden.requires_grad_(), self.weights.requires_grad_()]
        self.learned += [self.scale] * case.is_paired

    def in_c(self, name: str, stored: Tensor) -> list[Step]:
        case, gradients = self.case, [torch.empty_like(x) for x in (self.hidden, self.weights)]
        tensors = (self.labels, self.hidden, self.weights, *gradients, stored)
        lengths = (GROUPS, case.rows // GROUPS, case.depth, case.classes)
        function = getattr(native, f"head_{name}")
        function.restype = ctypes.c_double

        def step() -> Sequence[Any]:
            arrays = Arrays(*lengths, *(x.data_ptr() for x in tensors), self.scale.item())
            return function(ctypes.byref(arrays)), *gradients

        return [step]

    def on_arrays(self) -> list[Step]:
        return self.in_c(self.case.loss, torch.empty(0))

    def openblas(self) -> list[Step]:
        return self.in_c("products", torch.empty(self.case.rows, self.case.classes))

    def differentiated(self, *losses: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]) -> list[Step]:
        def step(loss: Callable[..., Tensor]) -> Sequence[Any]:
            value = loss(self.labels, self.hidden, self.weights, self.scale)
            return value.detach(), *torch.autograd.grad(value, self.learned)[:2]

        return [partial(step, loss) for loss in losses]

    def operator(self) -> list[Step]:
        op = getattr(torch.ops.timed, self.case.loss)
        if self.case.is_paired:
            return self.differentiated(lambda _, a, b, scale: op(hidden=a, weights=b, scale=scale))
        return self.differentiated(
            lambda y, h, w, _: op(
                label=y.view(GROUPS, -1), hidden=h.view(GROUPS, -1, h.shape[1]), weights=w, ignore_label=-100
            )
        )

    def aten(self) -> list[Step]:
        def step() -> Sequence[Any]:
            hidden, weights = self.hidden.detach(), self.weights.detach()
            z = hidden @ weights.T
            return 0, z @ weights, z.T @ hidden

        return [step]

    def eager(self) -> list[Step]:
        return self.differentiated(partial(torch_loss, self.case.loss))

    def compiled(self) -> list[Step]:
        torch.compiler.reset()
        name = self.case.loss
        return self.differentiated(torch.compile(lambda *given: torch_loss(name, *given), dynamic=False))

    def fused(self) -> list[Step]:
        """`F.linear_cross_entropy`, with its own chunks and with larger ones."""

        def loss(rows: int | None, y: Tensor, hidden: Tensor, weights: Tensor, _scale: Tensor) -> Tensor:
            chunks = {"batch_chunk_size": rows, "chunking_method": None} if rows else {}
            return nn.linear_cross_entropy(
                hidden, weights, y, options=torch.nn.LinearCrossEntropyOptions(**chunks)
            )

        sizes = [None, 256, 1024] if self.case.loss == "crossentropy" else []
        return self.differentiated(*(partial(loss, rows) for rows in sizes))

    def jax(self) -> list[Step]:
        given = [
            jnp.asarray(x.detach().numpy()) for x in (self.labels, self.hidden, self.weights, self.scale)
        ]
        both = jax.value_and_grad(partial(jax_loss, self.case.loss), range(1, 1 + len(self.learned)))

        def step(jitted: Callable[..., Any]) -> Sequence[Any]:
            value, gradients = jax.block_until_ready(jitted(*given))
            return value, *gradients[:2]

        return [partial(step, jax.jit(both, compiler_options=way)) for way in SETTINGS]
