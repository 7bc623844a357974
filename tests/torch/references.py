"""The losses of operators.cpp in plain PyTorch, and random arguments for them."""

import torch
from torch.nn import functional as nn

ops = torch.ops.xloss_test
ERRORS = (RuntimeError, ValueError)  # which of them a C++ exception becomes depends on PyTorch's version


def draw(*shape, dtype=torch.float64):
    return torch.randn(shape).to(dtype).requires_grad_()


def tokens(rows=9, classes=7, dtype=torch.float64):
    label = torch.randint(classes, (rows,))
    label[1::4] = -100
    return {"label": label, "logits": draw(rows, classes, dtype=dtype), "ignore_label": -100}


def crossentropy(label, logits, ignore_label=-100, reduction="mean"):
    return nn.cross_entropy(logits.double(), label, ignore_index=ignore_label, reduction=reduction)


def pairs(lengths=(3, 5, 2), classes=7):
    rows = sum(lengths)
    return {
        "label": torch.randint(classes, (rows,)),
        "logits": draw(rows, classes),
        "chosen": (torch.arange(rows) % 2).double(),
        "reference": draw(rows),
        "scale": torch.tensor(0.3, dtype=torch.float64, requires_grad=True),
        "offsets": torch.tensor([0, *lengths]).cumsum(0),
    }


def dpo_each(label, logits, chosen, reference, scale, offsets):
    margins = (2 * chosen - 1) * (-crossentropy(label, logits, reduction="none") - reference)
    return nn.softplus(-scale * torch.stack([part.sum() for part in margins.split(offsets.diff().tolist())]))


def errors(rows=6, width=4, dtype=torch.float64):
    return {
        "truth": draw(rows, width, dtype=dtype).detach(),
        "pred": draw(rows, width, dtype=dtype),
        "emphasis": draw(width, dtype=dtype),
    }


def excess_each(truth, pred, emphasis):
    error = (emphasis.double() * (pred.double() - truth.double()).square()).sum(-1)
    return (error - error.mean()).square()


def with_head(arguments):
    """The same arguments, with a linear layer in place of the logits."""

    def draw_all(*sizes):
        given = arguments(*sizes)
        rows, classes = given.pop("logits").shape
        layer = {"hidden": draw(rows, 3), "weights": draw(classes, 3), "bias": draw(classes)}
        return given | layer | {"head_bytes": 1000}

    return draw_all


def on_logits(loss):
    def unfused(hidden, weights, bias, head_bytes=None, **given):
        return loss(logits=nn.linear(hidden.double(), weights.double(), bias.double()), **given)

    return unfused


def embeddings(rows=9, depth=4):
    return {
        "images": draw(rows, depth),
        "texts": draw(rows, depth),
        "scale": torch.tensor(2.0, dtype=torch.float64, requires_grad=True),
        "mask": torch.arange(rows) % 4 != 1,
    }


def clip(images, texts, scale, mask):
    z = scale * images[mask] @ texts[mask].T
    return (nn.cross_entropy(z, torch.arange(len(z))) + nn.cross_entropy(z.T, torch.arange(len(z)))) / 2


def utterances(frames=9, classes=5):
    """The second transcript is too long to align."""
    transcript = torch.tensor([[1, 2, 2, -1], [3, 3, 3, 3], [-1, -1, -1, -1]])
    mask = torch.arange(frames) < torch.tensor([[frames], [6], [2]])
    return {"transcript": transcript, "mask": mask, "logits": draw(3, frames, classes)}


def ctc_each(transcript, mask, logits):
    lengths = mask.sum(1), (transcript >= 0).sum(1)
    scores = logits.log_softmax(2).transpose(0, 1)
    return nn.ctc_loss(scores, transcript.clamp(0), *lengths, reduction="none", zero_infinity=True)


def ctc_with_entropy(transcript, mask, logits):
    entropy = -(logits.softmax(2) * logits.log_softmax(2)).sum(2)
    return (ctc_each(transcript, mask, logits) + (entropy * mask).sum(1) / mask.sum(1)).mean()


def utterances_with_head():
    given = utterances()
    return {"hidden": given.pop("logits"), "weights": draw(6, 5), **given}


# By operator: its arguments, and what it should return.
CASES = {
    "lm": (tokens, crossentropy),
    "erased": (tokens, crossentropy),
    "lm_each": (tokens, lambda **given: crossentropy(**given, reduction="none")),
    "dpo": (pairs, lambda **given: dpo_each(**given).mean()),
    "dpo_each": (pairs, dpo_each),
    "excess": (errors, lambda **given: excess_each(**given).mean()),
    "excess_each": (errors, excess_each),
    "head": (with_head(tokens), on_logits(crossentropy)),
    "dpo_head_each": (with_head(pairs), on_logits(dpo_each)),
    "clip": (embeddings, clip),
    "ctc": (utterances, ctc_with_entropy),
    "ctc_head_each": (
        utterances_with_head,
        lambda hidden, weights, **given: ctc_each(logits=hidden @ weights.T, **given),
    ),
}


def leaves(arguments):
    return [x for x in arguments.values() if isinstance(x, torch.Tensor) and x.requires_grad]


def assert_agree(found, expected, inputs, **tolerance):
    """In the value, and in the gradients for a random upstream one of either sign."""
    torch.testing.assert_close(found, expected, check_dtype=False, **tolerance)
    upstream = torch.randn_like(expected)
    gradients = torch.autograd.grad(found, inputs, upstream.to(found.dtype))
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, upstream), **tolerance)
