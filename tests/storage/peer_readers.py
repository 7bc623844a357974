"""Reads xloss's files with Python's safetensors and with TensorBoard."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from safetensors import safe_open
from tensorboard.backend.event_processing import (
    event_accumulator,
    plugin_event_accumulator,
)
from tensorboard.util.tensor_util import make_ndarray

Curves = dict[str, list[tuple[int, float]]]


def verify(path: Path) -> None:
    """Checks the checksum with the very code that docs/files.md shows."""
    page = (Path(__file__).parents[2] / "docs/files.md").read_text(encoding="utf-8")
    names: dict[str, Callable[[Path], None]] = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)  # noqa: S102
    names["verify"](path)


def load(path: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The arrays and the metadata of a file whose checksum is right."""
    verify(path)
    with safe_open(path, framework="numpy") as file:
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}, file.metadata()


def curves(folder: Path) -> Curves:
    """The steps and values of each scalar, on which TensorBoard's two Python readers must agree."""
    server = plugin_event_accumulator.EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()
    library = event_accumulator.EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    shown = {
        tag: [(point.step, make_ndarray(point.tensor_proto).item()) for point in server.Tensors(tag)]
        for tag in server.PluginTagToContent("scalars")
    }
    listed = {tag: [(point.step, point.value) for point in library.Scalars(tag)] for tag in shown}
    assert repr(shown) == repr(listed), (shown, listed)  # as text, NaN equals NaN
    return shown
