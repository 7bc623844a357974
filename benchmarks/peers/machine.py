"""The hardware and the software that are measured."""

import os
import subprocess
from importlib.metadata import version
from pathlib import Path

from toolchain import DEFAULT_BUILD

CORES = sorted(os.sched_getaffinity(0))


def description() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name, family, model = (cpu.get(key, "unknown") for key in ("model name", "cpu family", "model"))
    compiler = subprocess.check_output([DEFAULT_BUILD.split()[0], "--version"], text=True).splitlines()[0]
    peers = ", ".join(f"{peer} {version(peer)}" for peer in ("torch", "jax", "optax"))
    return f"- {name} (family {family}, model {model}), {len(CORES)} cores\n- {compiler}\n- {peers}"
