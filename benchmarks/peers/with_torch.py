"""PyTorch's forms of a case, eager and compiled."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch
from arrays import Batch
from cases import Case
from definitions import LOSSES, ROW_LOSSES, Array, Function, Maths
from objective import objective
from timing import Contender, in_python
from torch._inductor.cpu_vec_isa import pick_vec_isa
from torch.nn import functional as nn

MATHS = Maths(
    **{name: getattr(torch, name) for name in Maths.__annotations__ if hasattr(torch, name)}
    | {"softplus": nn.softplus, "max": torch.amax}
)
WITH_BUILT_INS = replace(
    MATHS,
    cross_entropy=lambda y, x: nn.cross_entropy(x, y, reduction="none"),
    sum_by_label=lambda y, terms, classes: torch.zeros(classes).scatter_add(0, y.ravel(), terms.ravel()),
)


def kl_divergence(t: Array, x: Array, reduction: str) -> Array:
    return nn.kl_div(x.log_softmax(-1), t, reduction="batchmean" if reduction == "mean" else reduction)


def cosine_distance(t: Array, p: Array, reduction: str) -> Array:
    return nn.cosine_embedding_loss(p, t, torch.ones(len(p)), reduction=reduction)


def target_second(function: Function, **options: float) -> Function:
    return lambda t, p, *rest, reduction: function(p, t, *rest, reduction=reduction, **options)


BUILT_IN: dict[str, Function] = {
    "mean_squared_error": target_second(nn.mse_loss),
    "mean_absolute_error": target_second(nn.l1_loss),
    "huber": target_second(nn.huber_loss),
    "smooth_l1": target_second(nn.smooth_l1_loss, beta=0.5),
    "poisson": target_second(nn.poisson_nll_loss),
    "gaussian_nll": target_second(nn.gaussian_nll_loss),
    "cosine_distance": cosine_distance,
    "binary_crossentropy": target_second(nn.binary_cross_entropy_with_logits),
    "categorical_crossentropy": target_second(nn.cross_entropy),
    "sparse_categorical_crossentropy": target_second(nn.cross_entropy),
    "kl_divergence": kl_divergence,
    "soft_margin": target_second(nn.soft_margin_loss),
    "multi_margin": target_second(nn.multi_margin_loss),
    "margin_ranking": lambda t, a, b, reduction: nn.margin_ranking_loss(a, b, t, 0.5, reduction=reduction),
    "triplet_margin": partial(nn.triplet_margin_loss, eps=0),
}
EAGER_ONLY = ("gaussian_nll",)  # its check of the variance would break the graph


@cache
def configure(threads: int) -> None:
    if not pick_vec_isa():
        raise AssertionError("torch.compile found no vector instructions, and would emit scalar code")
    torch.set_num_threads(threads)
    torch._inductor.config.cpp.threads = threads
    torch._inductor.config.size_asserts = False


def to_torch(array: Array) -> Array:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor: Array) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def by_autograd(form: Function, scores: list[Array], constants: list[Array]) -> list[Array]:
    total, value = form(scores, constants)
    return [value, *torch.autograd.grad(total, scores)]


def in_one_graph(form: Function) -> Function:
    def step(scores: list[Array], constants: list[Array]) -> list[Array]:
        gradients, (_, value) = torch.func.grad_and_value(form, has_aux=True)(scores, constants)
        return [value, *gradients]

    return step


def value_only(form: Function) -> Function:
    return lambda scores, constants: [form(scores, constants)[1]]


def contenders(case: Case, batch: Batch) -> list[Contender]:
    configure(case.threads)
    torch.compiler.reset()
    compiled = partial(torch.compile, dynamic=False, fullgraph=True, isolate_recompiles=True)
    scores, constants = [to_torch(x) for x in batch.scores], [to_torch(x) for x in batch.constants()]
    leaves = [x.detach().requires_grad_() for x in scores]

    forms = [objective(case, partial(LOSSES[case.loss].formula, MATHS))]
    if built_in := BUILT_IN.get(case.loss):
        forms.append(objective(case, *(partial(built_in, reduction=way) for way in ("none", "mean"))))
    if case.loss not in ROW_LOSSES and LOSSES[case.loss].labels:
        forms.append(objective(case, partial(LOSSES[case.loss].formula, WITH_BUILT_INS)))
    compilable = forms[:1] if case.loss in EAGER_ONLY else forms

    if case.mode == "value":
        eager = [partial(value_only(form), scores) for form in forms]
        fused = [partial(compiled(value_only(form)), scores) for form in compilable]
    else:
        eager = [partial(by_autograd, form, leaves) for form in forms]
        fused = [partial(compiled(in_one_graph(form)), scores) for form in compilable]
        fused.append(partial(by_autograd, compiled(compilable[-1]), leaves))
    steps = {"eager": eager, "compiled": fused}
    return [in_python(name, partial(step, constants), to_numpy) for name in steps for step in steps[name]]
