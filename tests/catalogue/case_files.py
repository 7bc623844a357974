"""Draws the inputs of reference cases, and writes their files."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

Case = dict[str, Any]

random = np.random.default_rng(0)


def draw(low: float, high: float, *shape: int) -> Any:
    """Numbers that float32 holds exactly."""
    return (np.round(random.uniform(low, high, shape) * 1024) / 1024).tolist()


def plain(x: Any) -> Any:
    """Nested lists of numbers, with the infinities as strings."""
    if isinstance(x, dict):
        return {name: plain(part) for name, part in x.items()}
    if isinstance(x, (list, np.ndarray, torch.Tensor)):
        x = x if isinstance(x, list) else x.tolist()
        return [plain(part) for part in x] if isinstance(x, list) else plain(x)
    if isinstance(x, (str, int)):
        return x
    return float(x) if math.isfinite(x) else str(float(x))


def write(name: str, cases: Iterable[Case]) -> None:
    lines = ",\n".join(json.dumps(plain(case), separators=(",", ":")) for case in cases)
    (Path(__file__).parent.parent / "data" / name).write_text(f"[\n{lines}\n]\n")
