"""Times a training step of estimator.cpp, whose program is the argument, in turns with PyTorch's."""

import gzip
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional

COUNT, BATCH, STEPS, RATE = 12753, 64, 200, 0.05


def read(name: str, header: int, size: int) -> torch.Tensor:
    data = gzip.decompress((Path("/usr/share/datasets/fashion-mnist") / name).read_bytes())
    return torch.frombuffer(bytearray(data[header : header + size]), dtype=torch.uint8)


images = read("train-images-idx3-ubyte.gz", 16, COUNT * 784).view(COUNT, 784) / 255
labels = read("train-labels-idx1-ubyte.gz", 8, COUNT).long()
batches = list(zip(images.split(BATCH), labels.split(BATCH), strict=True))


def torch_epoch(with_optimizer: bool) -> tuple[float, float]:
    """The microseconds a step, and the last loss."""
    parameters = [torch.zeros(10, 784, requires_grad=True), torch.zeros(10, requires_grad=True)]
    optimizer = torch.optim.SGD(parameters, lr=RATE)
    started = time.perf_counter()
    for x, y in batches:
        loss = functional.cross_entropy(functional.linear(x, *parameters), y)
        if with_optimizer:
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        else:
            for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
                parameter.data.add_(gradient, alpha=-RATE)
    return (time.perf_counter() - started) * 1e6 / STEPS, loss.item()


torch.set_num_threads(1)
results: dict[str, list[tuple[float, float]]] = {}
for _ in range(5):
    with tempfile.TemporaryDirectory() as folder:
        ours, by_hand, our_loss, hand_loss = map(
            float, subprocess.check_output([sys.argv[1], folder]).split()
        )
    results.setdefault("estimator", []).append((ours, our_loss))
    results.setdefault("hand-written C++ loop", []).append((by_hand, hand_loss))
    for name, with_optimizer in ("PyTorch, torch.optim.SGD", True), ("PyTorch, update by hand", False):
        results.setdefault(name, []).extend(torch_epoch(with_optimizer) for _ in range(10))

our_time, our_loss = min(results["estimator"])
print("| Loop | µs a step | Over the estimator's |\n|---|---|---|")
for name, epochs in results.items():
    best, last_loss = min(epochs)
    if abs(last_loss - our_loss) > 1e-4:
        sys.exit(f"{name} ends its epoch with the loss {last_loss}, and the estimator with {our_loss}")
    print(f"| {name} | {best:.1f} | {best / our_time:.2f} |")
