"""The contenders that run, and time themselves, in C++."""

import ctypes
from ctypes import c_double, c_size_t, c_ssize_t, c_void_p
from dataclasses import replace
from pathlib import Path

from arrays import EXTRAS, Batch
from cases import Case
from definitions import Array
from timing import Contender
from toolchain import symbol


class Problem(ctypes.Structure):
    """`problem` in native/problem.hpp."""

    _fields_ = (
        *((name, c_size_t) for name in ("rows", "groups", "width", "element_size", "threads", "repeats")),
        ("strides", c_ssize_t * 3),
        *((name, c_void_p) for name in ("target", "labels")),
        ("extras", c_void_p * len(EXTRAS)),
        *((name, c_void_p * 3) for name in ("scores", "gradients")),
        *((name, c_void_p) for name in ("weights", "mask", "row_values")),
        ("value", c_double),
    )


class Footprint(ctypes.Structure):
    """`footprint` in native/memory.cpp."""

    _fields_ = (("heap", c_size_t), ("stack", c_size_t))


def address(array: Array) -> int | None:
    return None if array is None else int(array.ctypes.data)


def problem_of(case: Case, batch: Batch, repeats: int) -> Problem:
    scores = batch.scores[0]
    return Problem(
        *(case.rows, case.groups, case.width, scores.itemsize, case.threads, repeats),
        (c_ssize_t * 3)(*(step // scores.itemsize for step in scores.strides if scores.ndim == 3)),
        *map(address, (batch.target, batch.labels)),
        (c_void_p * len(EXTRAS))(*(address(batch.extras.get(name)) for name in EXTRAS)),
        *((c_void_p * 3)(*map(address, arrays)) for arrays in (batch.scores, batch.gradients)),
        *map(address, (batch.weights, batch.mask, batch.row_values)),
    )


class Library:
    def __init__(self, path: Path) -> None:
        self.functions = ctypes.CDLL(str(path))

    def contender(self, name: str, function_name: str, case: Case, batch: Batch) -> Contender:
        function = self.functions[function_name]
        function.restype = c_double
        problem = problem_of(case, batch, repeats=100 if case.small else 1)

        def seconds() -> float:
            return float(function(ctypes.byref(problem)))

        def results() -> list[Array]:
            for gradient in batch.gradients:
                gradient.fill(float("nan"))
            seconds()
            return [batch.row_values if case.mode == "none" else problem.value, *batch.gradients]

        return Contender(name, seconds, results)

    def xloss(self, case: Case, batch: Batch, name: str = "xloss") -> Contender:
        return self.contender(name, symbol(case), case, batch)

    def floors(self, case: Case, batch: Batch) -> list[Contender]:
        scores, gradients = ([x for x in arrays if x.ndim] for arrays in (batch.scores, batch.gradients))
        batch = replace(batch, scores=scores, gradients=gradients)
        return [self.contender("floor", f"floor_{way}_cache", case, batch) for way in ("through", "past")]

    def memory(self, case: Case, batch: Batch) -> tuple[int, int]:
        """The bytes of heap and of stack that a thread's first call takes."""
        self.functions.memory_of.restype = Footprint
        problem = problem_of(case, batch, repeats=1)
        found = self.functions.memory_of(self.functions[symbol(case)], ctypes.byref(problem))
        return found.heap, found.stack
