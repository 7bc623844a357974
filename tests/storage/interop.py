"""Usage: interop.py CHECK TOOL. Runs the function of that name, in a temporary folder."""

import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from peer_readers import curves, load, verify
from safetensors import deserialize
from safetensors.numpy import save_file


def tool(*words: object, status: int = 0) -> str:
    """Runs interop_tool.cpp, and returns its error message."""
    done = subprocess.run([sys.argv[2], *map(str, words)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done
    return done.stderr


def assert_same(found: dict[str, Any], expected: dict[str, Any]) -> None:
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def python_reads_ours(folder: Path) -> None:
    tool("sample", folder / "ours")
    arrays, meta = load(folder / "ours")
    expected = {
        "wéights": np.array([[1, 2, 3], [4, 5, 6]], np.float32),
        "empty": np.zeros((4, 0), np.float32),
        "step": np.array(-7, np.int64),
        "a/flags": np.array([1, 0, 255], np.uint8),
        "half": np.array([0.5], np.float16),
    }
    assert_same(arrays, expected)
    assert meta["note"] == 'a "quote"\n' and meta["xloss.format"] == "1"

    raw = (folder / "ours").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start])
    assert all((start + header[name]["data_offsets"][0]) % arrays[name].itemsize == 0 for name in arrays)


def we_read_pythons(folder: Path) -> None:
    types = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8", "c8"]
    arrays = {kind: np.arange(6).reshape(3, 2).astype(kind) for kind in types}
    arrays |= {"scalar": np.array(math.nan), "empty": np.zeros((0, 3))}
    for meta in (None, {"format": "np"}):
        save_file(arrays, folder / "theirs", meta)
        tool("copy", folder / "theirs", folder / "ours")
        found, found_meta = load(folder / "ours")
        assert_same(found, arrays)
        assert (meta or {}).items() <= found_meta.items()

    # NumPy lacks these types.
    for kind in ("BF16", "F8_E5M2", "F8_E4M3", "F8_E8M0", "F8_E4M3FNUZ", "F8_E5M2FNUZ"):
        entry = {"dtype": kind, "shape": [1 if kind == "BF16" else 2], "data_offsets": [0, 2]}
        header = json.dumps({"a": entry}).encode()
        raw = len(header).to_bytes(8, "little") + header + b"xy"
        (folder / "theirs").write_bytes(raw)
        tool("copy", folder / "theirs", folder / "ours")
        assert deserialize((folder / "ours").read_bytes()) == deserialize(raw)


def python_saves_ours_again(folder: Path) -> None:
    ours, theirs, copy = folder / "ours", folder / "theirs", folder / "copy"
    tool("sample", ours)
    arrays, meta = load(ours)
    save_file(arrays, theirs, meta)
    verify(theirs)
    tool("copy", theirs, copy)
    assert copy.read_bytes() == ours.read_bytes()

    arrays["wéights"] = 2 * arrays["wéights"]
    save_file(arrays, theirs, meta)
    assert 'without the metadata key "xloss.checksum"' in tool("copy", theirs, copy, status=1)
    del meta["xloss.checksum"]
    save_file(arrays, theirs, meta)
    tool("copy", theirs, copy)
    assert_same(load(copy)[0], arrays)


def both_find_damage(folder: Path) -> None:
    path = folder / "ours"
    tool("sample", path)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    assert "checksum" in tool("copy", path, folder / "copy", status=2)
    np.testing.assert_raises(ValueError, verify, path)


def log(folder: Path, first_step: int | None, points: dict[int, float]) -> None:
    numbers = [number for point in points.items() for number in point]
    tool("events", folder, "none" if first_step is None else first_step, *numbers)


def assert_curve(folder: Path, points: dict[int, float]) -> None:
    expected = {"loss": list(points.items()), "négative": [(step, -y) for step, y in points.items()]}
    assert curves(folder) == expected, curves(folder)


def tensorboard_reads_ours(folder: Path) -> None:
    log(folder, 0, {0: 0, 1: 0.25, 2: 1e300, 2**40: -3})
    assert_curve(folder, {0: 0, 1: 0.25, 2: math.inf, 2**40: -3})


def tensorboard_follows_a_resume(folder: Path) -> None:
    for first_step in (0, None):
        run = folder / str(first_step)
        log(run, first_step, {10: 1, 20: 1, 21: 1, 30: 1, 40: 1})
        log(run, 21, {30: 2})
        assert_curve(run, {10: 1, 20: 1, 30: 2})
        log(run, None, {35: 3})
        assert_curve(run, {10: 1, 20: 1, 30: 2, 35: 3})
        log(run, 11, {})
        assert_curve(run, {10: 1})


def tensorboard_passes_a_torn_record(folder: Path) -> None:
    log(folder / "whole", 0, {10: 1, 20: 1})
    (whole,) = (folder / "whole").iterdir()
    raw = whole.read_bytes()
    for size in range(len(raw)):
        run = folder / str(size)
        run.mkdir()
        (run / whole.name).write_bytes(raw[:size])
        log(run, 10, {10: 2, 20: 2})
        assert_curve(run, {10: 2, 20: 2})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        globals()[sys.argv[1]](Path(temporary))
