"""Kills and resumes the program of `examples/run train`, and reads its files with Python's own tools."""

import gzip
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peer_readers import curves, load

EPOCH = 235


def command(folder: Path, epochs: int, replicas: int) -> list[str]:
    options = {"model-dir": folder, "epochs": epochs, "replicas": replicas, "checkpoint-steps": 130}
    return [sys.argv[1], *(f"--{name}={value}" for name, value in options.items())]


def kill_and_resume(folder: Path) -> None:
    """The kill comes after the evaluation at step 235, so there are summaries to drop."""
    with subprocess.Popen(command(folder, 2, 1)) as process:
        while not (folder / "eval").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    assert process.returncode == -9
    subprocess.run(command(folder, 2, 2), check=True)


def accuracy_of(export: Path) -> float:
    def read(name: str, header: int) -> np.typing.NDArray[np.uint8]:
        packed = Path("/usr/share/datasets/fashion-mnist", name).read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    weights, _ = load(export)
    images = read("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255
    hidden = np.maximum(images @ weights["hidden.weight"].T + weights["hidden.bias"], 0)
    guesses = (hidden @ weights["output.weight"].T + weights["output.bias"]).argmax(1)
    return float((guesses == read("t10k-labels-idx1-ubyte.gz", 8)).mean())


with tempfile.TemporaryDirectory() as root:
    broken, unbroken = Path(root, "broken"), Path(root, "unbroken")
    kill_and_resume(broken)
    subprocess.run(command(unbroken, 2, 1), check=True)
    last = f"checkpoint-{2 * EPOCH}.safetensors"
    assert (broken / last).read_bytes() == (unbroken / last).read_bytes()
    assert load(broken / last)[0]["xloss.optimizer/updates"] == 2 * EPOCH

    assert curves(broken)["loss"] == curves(unbroken)["loss"]
    assert [step for step, _ in curves(broken)["loss"]] == [100, 200, 300, 400, 2 * EPOCH]
    assert curves(broken / "eval") == curves(unbroken / "eval")
    assert [step for step, _ in curves(broken / "eval")["accuracy"]] == [EPOCH, 2 * EPOCH]

    printed = re.findall(
        r"test accuracy ([\d.]+)%", subprocess.check_output(command(broken, 7, 1), text=True)
    )
    accuracy = accuracy_of(broken / "export/model.safetensors")
    assert accuracy >= 0.87, accuracy
    assert abs(accuracy - float(printed[0]) / 100) < 3e-4, (accuracy, printed)
