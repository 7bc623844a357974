"""Stops and resumes the convolutional example, whose program is the argument, and loads it in PyTorch."""

import gzip
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

LAST = "checkpoint-2345.safetensors"


def command(folder, replicas):
    return [sys.argv[1], f"--model-dir={folder}", f"--replicas={replicas}", "--checkpoint-steps=300"]


def stop_after(folder, step, number):
    with subprocess.Popen(command(folder, 1)) as process:
        while not (folder / f"checkpoint-{step}.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        time.sleep(0.2)
        process.send_signal(number)
    return process.returncode


def read(name, header):
    data = gzip.decompress(Path("/usr/share/datasets/fashion-mnist", name).read_bytes())
    return torch.frombuffer(bytearray(data[header:]), dtype=torch.uint8)


net = nn.Sequential(
    *(nn.Conv2d(1, 16, 5), nn.MaxPool2d(2), nn.BatchNorm2d(16), nn.ReLU()),
    *(nn.Conv2d(16, 32, 3), nn.MaxPool2d(2), nn.BatchNorm2d(32), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(800, 128), nn.ReLU(), nn.Dropout(0.2), nn.Linear(128, 10)),
).eval()

with tempfile.TemporaryDirectory() as root:
    broken, unbroken = Path(root, "broken"), Path(root, "unbroken")
    assert stop_after(broken, 300, signal.SIGKILL) == -signal.SIGKILL
    assert stop_after(broken, 600, signal.SIGTERM) == 1
    assert len(list(broken.glob("checkpoint-*"))) == 3
    subprocess.run(command(broken, 2), check=True)
    subprocess.run(command(unbroken, 1), check=True)
    assert (broken / LAST).read_bytes() == (unbroken / LAST).read_bytes()

    checkpoint = load_file(broken / LAST)
    assert not net.load_state_dict(checkpoint, strict=False).missing_keys
    net.load_state_dict(load_file(broken / "export/model.safetensors"))
    with torch.no_grad():
        guesses = net(read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255).argmax(1)
    accuracy = (guesses == read("t10k-labels-idx1-ubyte.gz", 8)).double().mean().item()
    assert accuracy >= 0.9, accuracy
    assert abs(accuracy - checkpoint["xloss.metric/accuracy"].item()) < 3e-4, accuracy
