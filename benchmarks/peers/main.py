"""Compares xloss with PyTorch, JAX and the streaming floor. benchmarks/run gives the usage."""

import json
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

import measure
import tables
from build_time import compile_seconds
from cases import (
    ACROSS_ROWS,
    FULL,
    LAYOUTS,
    MEMORY,
    MORE_WIDTHS,
    OVERHEADS,
    QUICK,
    SMALL_CALL,
    TWIN_OF,
    TWINS,
    Case,
    matching,
)
from machine import CORES, description
from measure import Times, worker
from page import CHART, write_data, write_sections
from tables import Table
from targets import Row
from toolchain import FOLDER, JOBS, build_libtorch, build_xloss

Result = TypeVar("Result")

COMMANDS = ("quick", "tune", "axes", "layouts", "builds", "compile-time")
BUILDS = ["g++ -O2", "g++ -O3", "clang++ -O2", "clang++ -O3"]
STORE = FOLDER / "times.json"


def each(measurement: Callable[[Case], Result], cases: list[Case]) -> Iterator[tuple[Case, Result]]:
    """Measures one case at a time, in a process with a core for each of its threads."""
    failures = []
    for threads in sorted({case.threads for case in cases}):
        with worker(CORES[:threads]) as process:
            for case in (case for case in cases if case.threads == threads):
                job = process.submit(measurement, case)
                if error := job.exception():
                    traceback.print_exception(error)
                    failures.append(f"{case}: {error}")
                else:
                    yield case, job.result()
    if failures:
        sys.exit("\n".join(["These cases failed:", *failures]))


def fill_caches(cases: list[Case]) -> None:
    """Lets the peers compile on several cores, which they cannot while they are timed."""
    if not cases or JOBS == 1:
        return
    print(f"Compiling the peers for {len(cases)} cases", flush=True)
    with ExitStack() as stack:
        workers = [stack.enter_context(worker([core])) for core in CORES[:JOBS]]
        for index, case in enumerate(cases):  # a case that fails is reported when it is timed
            workers[index % len(workers)].submit(measure.fill_caches, case)


def compare(cases: list[Case], library: Path, tune: bool) -> list[Row]:
    stored: dict[str, Times] = json.loads(STORE.read_text()) if STORE.exists() else {}
    new = [case for case in cases if str(case) not in stored]
    if tune and new:
        sys.exit(f"No peer times are stored for {new[0]}: run once without `tune`")
    fill_caches([case for case in new if case.threads == 1])
    libtorch = build_libtorch() if not tune and any(case.small for case in cases) else None
    with_peers = partial(measure.against_peers, path=library, libtorch=libtorch)

    rows = {}
    for case, times in each(partial(measure.against_floor, path=library) if tune else with_peers, cases):
        rows[case] = Row(case, stored.get(str(case), {}) | times)
        print(rows[case], flush=True)
        if not tune:
            stored[str(case)] = times
            STORE.write_text(json.dumps(stored, indent=1))
    return [rows[case] for case in cases]


def suite(cases: list[Case], words: list[str], tune: bool) -> tuple[list[Row], dict[str, Table]]:
    overheads, memory = matching(OVERHEADS, words), matching(MEMORY, words)
    small = matching([SMALL_CALL], words)
    modes = [replace(case, mode=mode) for case in overheads for mode in ("bare", "mean")]
    library = build_xloss([*cases, *overheads, *modes, *memory, *small])

    rows = compare(cases, library, tune)
    sections = {
        "overheads": tables.overheads(dict(each(partial(measure.against_kernel, path=library), overheads))),
        "memory": tables.memory(dict(each(partial(measure.memory, path=library), memory))),
    }
    if small:
        with worker(CORES[:1]) as process:
            sections["small call"] = tables.small_call(process.submit(measure.small_call, library).result())
    return rows, sections | {"comparison": tables.comparison(rows), "summary": tables.summary(rows)}


def across_rows(words: list[str], tune: bool) -> dict[str, Table]:
    cases, twins = matching(ACROSS_ROWS, words), matching(TWINS, words)
    library = build_xloss([*cases, *twins, *(replace(case, loss=TWIN_OF[case.loss]) for case in twins)])
    return {
        "across rows": tables.comparison(compare(cases, library, tune)),
        "twins": tables.twins(dict(each(partial(measure.against_twin, path=library), twins))),
    }


def other_layouts(words: list[str], tune: bool) -> dict[str, Table]:
    stored, narrow = matching(LAYOUTS, words), matching(MORE_WIDTHS, words)
    library = build_xloss([*stored, *narrow])
    return {
        "layouts": tables.layouts(compare(stored, library, tune)),
        "widths": tables.widths(compare(narrow, library, tune)),
    }


def compare_builds(cases: list[Case]) -> Table:
    paths = {build: build_xloss(cases, build) for build in BUILDS}
    return tables.builds(dict(each(partial(measure.against_builds, paths=paths), cases)), BUILDS)


def report(sections: dict[str, Table]) -> None:
    for name, table in sections.items():
        if table.lines and name != "comparison":  # whose rows were printed as they came
            print(f"\n{table.with_verdicts()}")
    for name, table in sections.items():
        if table.misses:
            print(f"\nMisses in {name}, worst first, by the factor still to gain:")
        for shortfall, miss in sorted(table.misses, reverse=True):
            print(f"{shortfall:6.2f}  {miss}")


def main(arguments: list[str]) -> None:
    commands, words = set(arguments) & set(COMMANDS), [word for word in arguments if word not in COMMANDS]
    candidates = QUICK if commands & {"quick", "builds"} else FULL
    if "axes" in commands:
        candidates = ACROSS_ROWS + TWINS
    if "layouts" in commands:
        candidates = LAYOUTS + MORE_WIDTHS
    cases = [case for case in matching(candidates, words) if case.threads <= len(CORES)]
    if not cases:
        sys.exit(f"No case matches {' or '.join(words)}. Their names are like '{candidates[0]}'")

    if "builds" in commands:
        sections = {"builds": compare_builds(cases)}
    elif "axes" in commands:
        sections = across_rows(words, "tune" in commands)
    elif "layouts" in commands:
        sections = other_layouts(words, "tune" in commands)
    elif "compile-time" in commands:
        sections = {"compile time": tables.compile_time(compile_seconds())}
    else:
        rows, sections = suite(cases, words, "tune" in commands)
    if not arguments:
        sections |= across_rows([], tune=False) | other_layouts([], tune=False)
        sections["compile time"] = tables.compile_time(compile_seconds())
    report(sections)

    if not arguments:
        from chart import draw_chart

        every_row = sections.pop("comparison")
        write_data(every_row.heads, every_row.lines)
        write_sections({"machine": description(), "highlights": tables.highlights(rows), **sections})
        draw_chart(rows, CHART)
    elif arguments in (["axes"], ["layouts"], ["builds"], ["compile-time"]):
        write_sections(sections)


if __name__ == "__main__":
    main(sys.argv[1:])
