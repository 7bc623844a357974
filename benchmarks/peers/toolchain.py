"""Builds the C++ side as shared libraries."""

import hashlib
import os
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import Case

HERE = Path(__file__).resolve().parent
ROOT, NATIVE = HERE.parents[1], HERE / "native"
FOLDER, JOBS = Path(os.environ["XLOSS_PEERS"]), int(os.environ["XLOSS_JOBS"])

DEFAULT_BUILD = f"{os.environ.get('CXX', 'g++')} -O2"
TYPES = {"float32": "float", "float64": "double", "bfloat16": "xloss::bfloat16"}


def command(build: str) -> list[str]:
    """The README's build line, for a compiler and its optimisation level."""
    flags = os.environ.get("CXXFLAGS", "").split()
    return [*build.split(), "-std=c++20", "-march=native", "-pthread", f"-I{ROOT / 'include'}", *flags]


def make_library(name: str, compiler: list[str], units: list[str], link: list[str], state: str) -> Path:
    """Compiles the texts `units`, unless they, the flags and `state` are what they were last time."""
    folder = FOLDER / "libraries" / name.replace(" ", "").replace("/", "_")
    library, stamp = folder / "library.so", folder / "stamp"
    digest = hashlib.sha256(repr((compiler, units, link, state)).encode()).hexdigest()
    if stamp.exists() and stamp.read_text() == digest:
        return library

    def compile_unit(index: int) -> Path:
        source = folder / f"{index}.cpp"
        source.write_text(units[index])
        output = source.with_suffix(".o")
        flags = ["-fPIC", "-fvisibility=hidden", f"-I{NATIVE}"]
        if subprocess.call([*compiler, *flags, "-c", source, "-o", output]) != 0:
            raise SystemExit(f"{source} did not compile")
        return output

    print(f"Building {name}", flush=True)
    folder.mkdir(parents=True, exist_ok=True)
    stamp.unlink(missing_ok=True)
    with ThreadPoolExecutor(JOBS) as pool:
        objects = list(pool.map(compile_unit, range(len(units))))
    subprocess.run([*compiler, "-shared", *objects, *link, "-o", library], check=True)
    stamp.write_text(digest)
    return library


def contents(paths: Iterable[Path]) -> str:
    return "".join(path.read_text() for path in sorted(paths))


def include(*names: str) -> str:
    return "".join(f'#include "{name}"\n' for name in names)


def mode_of(case: Case) -> str:
    return "sharded" if case.threads > 1 else case.mode


def symbol(case: Case) -> str:
    return f"{case.loss}_{mode_of(case)}_{case.dtype}"


def entry(case: Case) -> str:
    call = f"peers::modes::{mode_of(case)}<{TYPES[case.dtype]}>(peers::subjects::{case.loss}, p)"
    return f"PEERS_EXPORT double {symbol(case)}(peers::problem& p) {{ return {call}; }}\n"


def build_xloss(cases: Iterable[Case], build: str = DEFAULT_BUILD) -> Path:
    """The floor, and only the entries that these cases need, so that a filtered run builds quickly."""
    entries = sorted({entry(case) for case in cases})
    parts = (entries[len(entries) * job // JOBS : len(entries) * (job + 1) // JOBS] for job in range(JOBS))
    units = [include("modes.hpp", "bare.hpp") + "".join(part) for part in parts if part]
    state = contents([*(ROOT / "include").rglob("*.hpp"), *NATIVE.iterdir()])
    units.append(include("floor.cpp", "memory.cpp"))
    return make_library(f"xloss with {build}", command(build), units, ["-Wl,-Bsymbolic"], state)


def build_libtorch() -> Path:
    from torch.utils import cpp_extension

    compiler = [*command(DEFAULT_BUILD), *(f"-isystem{path}" for path in cpp_extension.include_paths())]
    folders = [flag for path in cpp_extension.library_paths() for flag in (f"-L{path}", f"-Wl,-rpath,{path}")]
    state = contents([NATIVE / "libtorch.cpp", NATIVE / "problem.hpp"])
    link = [*folders, "-ltorch_cpu", "-lc10"]
    return make_library("libtorch", compiler, [include("libtorch.cpp")], link, state)
