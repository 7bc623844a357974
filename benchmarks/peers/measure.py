"""The measurements. They run in worker processes, each pinned to its cores before a peer is imported."""

import gc
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
from arrays import Batch, draw
from cases import CUT, LARGE_CALL, SMALL_CALL, TWIN_OF, Case
from definitions import LOSSES
from library import Library
from timing import ROUNDS, Contender, check_agreement, race

Times = dict[str, float]  # microseconds, by contender

MORE_ROWS = 16
CLOSE_ROUNDS = 4 * ROUNDS  # for contenders that differ by a few percent


def worker(cores: list[int]) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), os.sched_setaffinity, (0, cores))


def python_peers(case: Case, batch: Batch) -> list[Contender]:
    import with_jax
    import with_torch

    # Leaves the peers' modules out of the collections that free each case's arrays.
    if not gc.get_freeze_count():
        gc.freeze()
    gc.collect()
    has_planes = LOSSES[case.loss].channels_first and case.layout != CUT
    layouts = [batch, batch.channels_first(case)] if has_planes else [batch]
    return [form for peer in (with_torch, with_jax) for x in layouts for form in peer.contenders(case, x)]


def fill_caches(case: Case) -> None:
    for peer in python_peers(case, draw(case)):
        peer.seconds()


def own_forms(case: Case, library: Library, batch: Batch) -> list[Contender]:
    """xloss on row-major arrays, and then on the case's layout if that is another."""
    if not case.layout:
        return [library.xloss(case, batch)]
    forms = [library.xloss(case, batch, "row-major"), library.xloss(case, batch.in_layout(case))]
    if not all(np.array_equal(np.ravel(a), np.ravel(b)) for a, b in zip(*(form.results() for form in forms))):
        raise AssertionError("xloss's results depend on the layout")
    return forms


def against_peers(case: Case, path: Path, libtorch: Path | None) -> Times:
    batch, library = draw(case), Library(path)
    ours, peers = own_forms(case, library, batch), python_peers(case, batch)
    if libtorch and case.small:
        peers.append(Library(libtorch).contender("libtorch", case.loss, case, batch))
    check_agreement(case, ours[0], peers)
    return race([*ours, *library.floors(case, batch), *peers], case.threads)


def against_floor(case: Case, path: Path) -> Times:
    batch, library = draw(case), Library(path)
    return race([*own_forms(case, library, batch), *library.floors(case, batch)], case.threads)


def against_kernel(case: Case, path: Path) -> Times:
    batch, library = draw(case), Library(path)
    ways = [library.xloss(replace(case, mode=mode), batch, mode) for mode in ("bare", "mean", "weighted")]
    return race(ways, rounds=CLOSE_ROUNDS)


def against_twin(case: Case, path: Path) -> Times:
    batch, library = draw(case), Library(path)
    twin = library.xloss(replace(case, loss=TWIN_OF[case.loss]), batch, "twin")
    return race([library.xloss(case, batch), twin], rounds=CLOSE_ROUNDS)


def against_builds(case: Case, paths: dict[str, Path]) -> Times:
    batch = draw(case)
    builds = [Library(path).xloss(case, batch, name) for name, path in paths.items()]
    check_agreement(case, builds[0], builds[1:])
    return race(builds, case.threads, CLOSE_ROUNDS)


def small_call(path: Path) -> Times:
    calls = {"small": SMALL_CALL, "large": LARGE_CALL}
    ways = [Library(path).xloss(case, draw(case), name) for name, case in calls.items()]
    return race(ways, rounds=CLOSE_ROUNDS)


def memory(case: Case, path: Path) -> list[tuple[int, int]]:
    """The bytes of heap and of stack, for the case and for one with more rows."""
    return [
        Library(path).memory(size, draw(size)) for size in (case, replace(case, rows=MORE_ROWS * case.rows))
    ]
