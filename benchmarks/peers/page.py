"""Writes the generated parts of docs/performance.md."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
CHART, DATA = PAGE.with_suffix(".svg"), PAGE.with_suffix(".csv")


def figure(x: float) -> str:
    """With three significant digits, or all those before the point."""
    return f"{x:,.{0 if x >= 100 else 1 if x >= 10 else 2 if x >= 1 else 3}f}"


def markdown(heads: list[str], lines: list[list[str]], labels: int) -> str:
    """A table whose columns after the first `labels` are aligned right."""
    rule = ["---"] * labels + ["--:"] * (len(heads) - labels)
    return "\n".join(f"| {' | '.join(line)} |" for line in (heads, rule, *lines))


def write_data(heads: list[str], lines: list[list[str]]) -> None:
    """Writes a table beside the page. Its numbers lose their thousands separators."""
    with DATA.open("w", newline="") as file:
        cells = ([cell.replace(",", "") for cell in line[: len(heads)]] for line in lines)
        csv.writer(file, lineterminator="\n").writerows([heads, *cells])


def write_sections(sections: Mapping[str, object]) -> None:
    """Replaces what stands between `<!-- begin NAME -->` and `<!-- end NAME -->`."""
    text = PAGE.read_text()
    for name, content in sections.items():
        found = re.search(f"<!-- begin {name} -->(.*)<!-- end {name} -->", text, re.DOTALL)
        if not found:
            raise ValueError(f"{PAGE} has no markers for {name}")
        text = f"{text[: found.start(1)]}\n\n{content}\n\n{text[found.end(1) :]}"
    PAGE.write_text(text)
