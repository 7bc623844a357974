#!/usr/bin/env python3
"""Usage: list_cases.py PACK. Prints a line for solvers.cu for each kernel that the reference cases need.

Up to PACK formulas share a kernel, as branches of `where`, which is much quicker to build.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

DATA = Path(__file__).parent.parent / "data"


def numbers(nested: object) -> list[float]:
    return [x for part in nested for x in numbers(part)] if isinstance(nested, list) else [float(str(nested))]


def is_one_column(rows: object) -> bool:
    return isinstance(rows, list) and isinstance(rows[0], list) and len(rows[0]) == 1


def groups() -> dict[tuple[str, bool, bool, bool], list[str]]:
    """The formulas that may share a kernel, which refuses the inputs that any of them would refuse."""
    inputs = defaultdict(list)
    for name in ("catalogue", "reductions", "edges", "textbook", "functions"):
        for case in json.loads((DATA / f"{name}.json").read_text()):
            inputs[case["reduction"], case["formula"]].append(case["inputs"] if "value" in case else {})
    found = defaultdict(list)
    for (reduction, formula), calls in inputs.items():
        narrow = any(is_one_column(rows) for call in calls for rows in call.values())
        probable = all(0 <= x <= 1 for call in calls for x in numbers(call.get("truth", [])))
        found[reduction, "label" in calls[0], narrow, probable].append(formula)
    return found


def line(reduction: str, formulas: list[str]) -> str:
    names = ", ".join(f'"{reduction} {formula}"' for formula in formulas)
    chosen = formulas[-1]
    for index, formula in reversed(list(enumerate(formulas[:-1]))):
        chosen = f"where(detail::lift(index) == {index}, {formula}, {chosen})"
    formula_at = f"[&]([[maybe_unused]] int index) {{ return {chosen}; }}"
    return f"enrol<reduction::{reduction}>({{{names}}}, {formula_at});"


pack = int(sys.argv[1])
for (reduction, *_), formulas in groups().items():
    for first in range(0, len(formulas), pack):
        print(line(reduction, formulas[first : first + pack]))
