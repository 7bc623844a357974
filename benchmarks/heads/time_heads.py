"""Times heads on one core, or with `memory` measures what they take. Other words select cases."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

# The libraries count the cores as they are loaded.
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import matplotlib as mpl
import numpy as np
from chart import STYLE
from contenders import Case, Problem, native
from machine import description
from matplotlib.figure import Figure
from timing import in_python, race

CASES = [
    *(Case("crossentropy", 1024, depth, 50257, ignored) for ignored in (0, 0.5) for depth in (128, 768)),
    Case("crossentropy", 64, 768, 50257),
    Case("crossentropy", 4000, 128, 8000),
    Case("crossentropy", 4096, 768, 1000),
    Case("crossentropy", 16384, 128, 10),
    *(Case("sequences", 1024, depth, 50257) for depth in (128, 768)),
    *(
        Case("clip", rows, depth, rows)
        for rows, depth in ((256, 128), (4096, 128), (4096, 768), (10000, 128))
    ),
    Case("siglip", 4096, 128, 4096),
]
OURS, PRODUCTS, PEERS = ("on_arrays", "operator"), ("openblas", "aten"), ("eager", "compiled", "fused", "jax")


def time_case(case: Case) -> dict[str, float]:
    problem = Problem(case)
    contenders = [
        in_python(name, step, np.asarray)
        for name in OURS + PRODUCTS + PEERS
        for step in getattr(problem, name)()
    ]
    expected = [x.copy() for x in contenders[0].results()]
    for each in contenders:
        pairs = zip(each.results(), expected, strict=True)
        if each.name not in PRODUCTS and any(
            np.linalg.norm(a - b) > 1e-3 * np.linalg.norm(b) for a, b in pairs
        ):
            sys.exit(f"{each.name} differs on {case}")
    return race(contenders, rounds=3 if case.rows * case.depth * case.classes > 1e10 else 7)


def print_times(words: list[str]) -> None:
    native.openblas_get_config.restype = ctypes.c_char_p
    print(description(), f"- {native.openblas_get_config().decode()}\n", sep="\n")
    print(
        "| Case | Arrays | over its products | Operator | over its products "
        "| Eager | Compiled | Fused | JAX | Speed-up |\n|---|" + "--:|" * 9
    )
    for case in CASES:
        if not all(word in str(case) for word in words):
            continue
        times = time_case(case)
        cells = [str(case)]
        for ours, bare in zip(OURS, PRODUCTS):
            cells += [f"{times[ours] / 1e3:,.1f}", f"{times[ours] / times[bare]:.2f}"]
        cells += [f"{times[peer] / 1e3:,.1f}" if peer in times else "" for peer in PEERS]
        best = min(times[peer] for peer in PEERS if peer in times)
        print(
            "|",
            " | ".join([*cells, ", ".join(f"{best / times[ours]:.2f}" for ours in OURS)]),
            "|",
            flush=True,
        )


def resident_bytes(field: str) -> int:
    found = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[0])


def measure_here(name: str, case: Case) -> int:
    """The most that a step adds to the resident set, beyond its gradients. A small one loads the code first."""
    getattr(Problem(Case(case.loss, 64, case.depth, 64)), name)()[0]()
    problem = Problem(case)
    step = getattr(problem, name)()[0]
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_bytes("VmRSS")
    step()
    return resident_bytes("VmHWM") - before - int(problem.hidden.nbytes + problem.weights.nbytes)


def megabytes(name: str, case: Case) -> float:
    """In a new process, whose allocator gives back what is freed."""
    command = [sys.executable, "-B", __file__, "child", name, case.loss, str(case.rows), str(case.classes)]
    settings = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=65536"}
    return int(subprocess.check_output(command, env=settings)) / 1e6


def draw_memory(path: Path) -> None:
    lines = {"eager": "PyTorch", "fused": "F.linear_cross_entropy", "operator": "xloss"}
    panels = {"crossentropy": "Cross-entropy, 50257 classes", "clip": "CLIP"}
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(8, 3.2), layout="constrained")
        for axes, (loss, title) in zip(figure.subplots(1, 2, sharey=True), panels.items()):
            rows = [128, 512, 2048, 8192] if loss == "crossentropy" else [1024, 2048, 4096, 8192, 16384]
            for name in ("eager", "fused", "operator", "on_arrays"):
                if name == "fused" and loss == "clip":
                    continue
                sizes = [megabytes(name, Case(loss, n, 128, n if loss == "clip" else 50257)) for n in rows]
                print(loss, name, *(f"{n}: {size:.1f} MB" for n, size in zip(rows, sizes)), flush=True)
                if name in lines:
                    axes.loglog(rows, sizes, "o-", color=f"C{list(lines).index(name)}", label=lines[name])
            axes.set_xticks(rows, map(str, rows))
            axes.minorticks_off()
            axes.yaxis.set_major_formatter("{x:g}")
            axes.set(title=title, xlabel="Rows")
            axes.grid(color="#e6e6e6")
            axes.legend(frameon=False)
        figure.axes[0].set_ylabel("Extra memory, MB")
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    match sys.argv[1:]:
        case ["child", name, loss, rows, classes]:
            print(measure_here(name, Case(loss, int(rows), 128, int(classes))))
        case ["memory"]:
            draw_memory(Path("docs/heads.svg"))
        case words:
            print_times(words)


if __name__ == "__main__":
    main()
