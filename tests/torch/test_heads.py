"""Registered heads, beyond what holds for every operator."""

import pytest
import torch
from references import CASES, ERRORS, assert_agree, crossentropy, on_logits, ops

arguments, unfused = CASES["head"][0], on_logits(crossentropy)
LAYER = ("hidden", "weights", "bias")


@pytest.mark.parametrize("learned", LAYER)
def test_the_other_arrays_may_be_frozen(learned):
    given = arguments()
    given |= {name: given[name].detach() for name in LAYER if name != learned}
    assert_agree(ops.head(**given), unfused(**given), [given[learned]])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_16_bit_gradient_is_rounded_once(dtype):
    torch.manual_seed(1)
    given = arguments(600, 5) | {"head_bytes": 1}
    layer = {name: given[name].detach().to(dtype).requires_grad_() for name in LAYER}
    exact = {name: x.detach().double().requires_grad_() for name, x in layer.items()}
    found = torch.autograd.grad(1000 * ops.head(**given | layer), list(layer.values()))
    expected = torch.autograd.grad(1000 * unfused(**given | exact), list(exact.values()))
    assert {each.dtype for each in found} == {dtype}
    half_ulp = torch.finfo(dtype).eps / 2
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=half_ulp, atol=1e-4)


def test_a_step_is_counted_without_the_layer():
    given = arguments()
    parts = [{"label": y, "hidden": h} for y, h in zip(given["label"].split(4), given["hidden"].split(4))]
    step = ops.head_count(label=[part["label"] for part in parts], ignore_label=-100)
    found = sum(ops.head(**given | part, step=step) for part in parts)
    assert_agree(found, unfused(**given), [given[name] for name in LAYER])


def test_bad_arrays_are_named():
    given = arguments()
    with pytest.raises(ERRORS, match=r"second array of logits has the shape \[3, 7\].*first array.*\[9, 3\]"):
        ops.head(**given | {"weights": given["weights"].T})
    with pytest.raises(ERRORS, match="the bias of logits holds integers"):
        ops.head(**given | {"bias": given["bias"].long()})
    with pytest.raises(ERRORS, match="missing argument: the second array of logits"):
        ops.head_count(label=[given["label"]], hidden=[given["hidden"]])
