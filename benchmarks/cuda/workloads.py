"""The rows of the benchmark, and their random arguments."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

Arguments = dict[str, Tensor]  # by the operator's names
DIFFERENTIATED = ("logits", "pred", "hidden", "weights")


@dataclass(frozen=True)
class Case:
    loss: str
    shape: tuple[int, ...]  # of the scores; for the head, its rows, features and classes
    dtype: str

    def __str__(self) -> str:
        return f"{self.loss} {'x'.join(map(str, self.shape))} {self.dtype}"

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape or self.shape, dtype=getattr(torch, self.dtype))

    def draw(self) -> Arguments:
        if self.loss == "head":
            rows, features, classes = self.shape
            layer = {
                "hidden": self.normal(rows, features),
                "weights": self.normal(classes, features) / features**0.5,
            }
            return layer | {"label": torch.randint(classes, (rows,))}
        scores = self.normal().mul_(2)
        if self.loss == "binary":
            return {"logits": scores, "truth": torch.rand_like(scores)}
        if self.loss == "relative":
            return {"pred": scores, "truth": self.normal()}
        if self.loss == "dice":
            return {"logits": scores, "label": torch.randint(self.shape[1], (self.shape[0], *self.shape[2:]))}

        label = torch.randint(self.shape[-1], self.shape[:-1])
        given = {"logits": scores, "label": label}
        if self.loss == "distillation":
            given["teacher"] = self.normal()
        if self.loss in ("dpo", "grpo"):
            logp = scores.gather(-1, label[..., None])[..., 0].float() - scores.float().logsumexp(-1)
            given["reference"] = logp + torch.randn_like(logp) / 10
        if self.loss == "dpo":
            given["chosen"] = (
                (torch.arange(self.shape[1]) < self.shape[1] // 2).float().repeat(self.shape[0], 1)
            )
        if self.loss == "grpo":
            # No ratio is near a bound, where a peer's rounding would decide whether it is clipped.
            given["old"] = logp + torch.randint_like(logp, -1, 2) / 2
            given["advantage"] = torch.randn(self.shape[0])
        return given

    def traffic(self, given: Arguments) -> int:
        """The bytes that must move. A reduction across rows makes the scores be read a second time."""
        passes = 3 if self.loss in ("dpo", "dice") else 2
        return sum(x.nbytes * (passes if name in DIFFERENTIATED else 1) for name, x in given.items())

    def sets(self, total_bytes: float) -> list[Arguments]:
        """Enough of them to move that many bytes."""
        first = self.draw()
        return [first, *(self.draw() for _ in range(1, math.ceil(total_bytes / self.traffic(first))))]


CASES = [
    Case("crossentropy", (8192, 131072), "bfloat16"),
    Case("dpo", (8, 1024, 131072), "bfloat16"),
    Case("grpo", (8, 1024, 131072), "bfloat16"),
    Case("dice", (8, 21, 512, 512), "float32"),
    Case("crossentropy", (4096, 50257), "float32"),
    Case("crossentropy", (4096, 50257), "bfloat16"),
    Case("crossentropy", (4096, 1000), "float32"),
    Case("crossentropy", (65536, 10), "float32"),
    Case("binary", (16384, 4096), "float32"),
    Case("relative", (16384, 4096), "float32"),
    Case("distillation", (4096, 32000), "float32"),
    Case("distillation", (4096, 32000), "bfloat16"),
    Case("head", (16384, 2048, 248320), "bfloat16"),
]
