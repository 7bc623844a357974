"""Contenders, and how they are checked and timed."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from cases import Case
from definitions import Array

ROUNDS = 7
TURN = 0.008  # seconds
LONG_CALL = 0.05  # so long that the cache's contents no longer matter
HOPELESS = 2  # a form this many times slower than its peer's best gets only two rounds


@dataclass(frozen=True)
class Contender:
    """One form of a peer, of xloss or of the floor. Forms of one name share a best time."""

    name: str
    seconds: Callable[[], float]  # makes a call and times it
    results: Callable[[], list[Array]]  # makes a call; the value and then the gradients, in NumPy


def in_python(name: str, call: Callable[[], Sequence[Any]], to_numpy: Callable[[Any], Array]) -> Contender:
    def seconds() -> float:
        start = time.perf_counter()
        _results = call()  # freed after the clock has stopped
        return time.perf_counter() - start

    return Contender(name, seconds, lambda: [to_numpy(x) for x in call()])


def check_agreement(case: Case, ours: Contender, peers: list[Contender]) -> None:
    """Raises unless each peer's value and gradients are close to ours, in the Euclidean norm."""

    def norm(x: Array) -> float:
        return math.sqrt(np.square(x).sum(dtype=np.float64))

    real = np.float64 if case.dtype == "float64" else np.float32
    tolerance = {"float64": 1e-10, "float32": 1e-4, "bfloat16": 3e-2}[case.dtype]
    if case.width > 1000:  # a peer may add up a row term by term
        tolerance = max(tolerance, 1e-3)
    expected = [np.array(x, real) for x in ours.results()]
    for peer in peers:
        for index, (want, got) in enumerate(zip(expected, peer.results(), strict=True)):
            if np.ndim(got) == 3:  # channels first
                got = got.swapaxes(1, 2).reshape(want.shape)
            error, size = norm(np.asarray(got, real) - want), norm(want)
            if not error <= tolerance * size + 1e-9:
                what = "gradient" if index else "value"
                raise AssertionError(f"{peer.name}'s {what} is {error:g} from xloss's, of {size:g}")


def one_turn(contender: Contender) -> float:
    """The first call finds the cache as another contender left it, so a short one is never the only one."""
    end = time.perf_counter() + TURN
    best = contender.seconds()
    if best < LONG_CALL:
        best = min(best, contender.seconds())
    while time.perf_counter() < end:
        best = min(best, contender.seconds())
    return best


def race(contenders: list[Contender], threads: int = 1, rounds: int = ROUNDS) -> dict[str, float]:
    """The best time of each name, in microseconds. They take turns, so that noise treats them alike."""
    by_form = [math.inf] * len(contenders)
    by_name = {contender.name: math.inf for contender in contenders}
    for done in range(rounds):
        for index, contender in enumerate(contenders):
            if done >= 2 and by_form[index] > HOPELESS * by_name[contender.name]:
                continue
            if threads > 1:
                time.sleep(0.005)  # until the last contender's threads have stopped spinning
            by_form[index] = min(by_form[index], one_turn(contender))
            by_name[contender.name] = min(by_name[contender.name], by_form[index])
    return {name: seconds * 1e6 for name, seconds in by_name.items()}
