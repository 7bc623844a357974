"""Each measurement as a Markdown table, with the rows that miss their targets."""

from dataclasses import dataclass, field

from cases import CORE, LARGE_CALL, ROWS, SMALL_CALL, Case, at_width
from measure import MORE_ROWS, Times
from page import figure, markdown
from targets import (
    MEAN_SPEEDUP,
    NEAR_ROW_MAJOR,
    PEERS,
    ROW_ALLOWANCE,
    SPEEDUP,
    Row,
    in_mean,
    mean_speedup,
)


@dataclass
class Table:
    """Each line ends with its verdict, which a run prints and the docs leave out."""

    heads: list[str]
    labels: int = 1  # how many columns hold words rather than numbers
    lines: list[list[str]] = field(default_factory=list)
    misses: list[tuple[float, str]] = field(default_factory=list)

    def add(self, cells: list[str], shortfall: float, miss: str, met: str = "met") -> None:
        """`shortfall` is the measured figure over its limit, and `miss` is shown if that is over 1."""
        self.lines.append([*cells, "**missed**" if shortfall > 1 else met])
        if shortfall > 1:
            self.misses.append((shortfall, miss))

    def with_verdicts(self) -> str:
        return markdown([*self.heads, "Target"], self.lines, self.labels)

    def __str__(self) -> str:
        return markdown(self.heads, [line[:-1] for line in self.lines], self.labels)


def comparison(rows: list[Row]) -> Table:
    table = Table(["Loss", "Batch", "xloss", *PEERS, "floor", "Speed-up", "Over floor"], labels=2)
    for row in rows:
        times = [figure(row.times[name]) if name in row.times else "" for name in ("xloss", *PEERS)]
        ratios = [f"{row.speedup:.2f}", f"{row.over_floor:.2f}"]
        cells = [row.case.loss, row.case.shape, *times, figure(row.floor), *ratios]
        table.add(cells, row.shortfall, str(row), "at the floor" if row.at_floor else "met")
    return table


def highlights(rows: list[Row]) -> Table:
    """The speed-ups of the core losses in a plain call, by width."""
    table = Table(["Loss", *(f"{count}x{width}" for width, count in ROWS.items())])
    speedups = {row.case: f"{row.speedup:.1f}" + "*" * row.at_floor for row in rows}
    for loss in CORE:
        table.lines.append([loss, *(speedups.get(at_width(loss, width), "") for width in ROWS), ""])
    return table


def layouts(rows: list[Row]) -> Table:
    table = Table(["Loss", "Batch", "xloss", "row-major", "Ratio", "Fastest peer", "Speed-up"], labels=2)
    for row in rows:
        ours, dense, peer = (row.times[name] for name in ("xloss", "row-major", row.fastest_peer))
        numbers = [figure(ours), figure(dense), f"{ours / dense:.2f}", figure(peer), f"{row.speedup:.2f}"]
        miss = f"{row}, {ours / dense:.2f}x row-major"
        table.add(
            [row.case.loss, row.case.shape, *numbers], max(row.shortfall, ours / dense / NEAR_ROW_MAJOR), miss
        )
    return table


def widths(rows: list[Row]) -> Table:
    """Nanoseconds an element, and the speed-up."""
    table = Table(["Loss", *(str(width) for width in dict.fromkeys(row.case.width for row in rows))])
    for loss in dict.fromkeys(row.case.loss for row in rows):
        own = [row for row in rows if row.case.loss == loss]
        cells = [f"{1e3 * row.times['xloss'] / row.case.elements:.2f} ({row.speedup:.1f}x)" for row in own]
        worst = max(own, key=lambda row: row.shortfall)
        table.add([loss, *cells], worst.shortfall, str(worst))
    return table


def summary(rows: list[Row]) -> Table:
    table = Table(["Against the fastest peer", "Result"])
    for name, met in (
        ("Rows twice as fast, or at the floor", sum(row.speedup >= SPEEDUP or row.at_floor for row in rows)),
        ("Rows that are faster at all", sum(row.speedup >= 1 for row in rows)),
    ):
        table.lines.append([name, f"{met} of {len(rows)}", "met" if met == len(rows) else "**missed**"])
    if counted := in_mean(rows):
        mean = mean_speedup(counted)
        name = f"Geometric mean speed-up of the {len(counted)} rows that are neither small nor at the floor"
        table.add([name, f"{mean:.2f}"], MEAN_SPEEDUP / mean, f"geometric mean {mean:.2f}x")
    return table


def overheads(results: dict[Case, Times]) -> Table:
    table = Table(["Loss", "Batch", "Bare kernel", "Plain call", "With weight and mask", "Cost"], labels=2)
    for case, times in results.items():
        bare, full = times["bare"], times["weighted"]
        if case.width >= 64:
            cost, limit = f"{full / bare - 1:.1%}", 1.1 * bare
        else:
            cost, limit = f"{1e3 * (full - bare) / case.rows:.2f} ns a row", bare + ROW_ALLOWANCE * case.rows
        cells = [case.loss, f"{case.rows}x{case.width}", *map(figure, (bare, times["mean"], full)), cost]
        table.add(cells, full / limit, f"{case}: costs {cost} more than the bare kernel")
    return table


def twins(results: dict[Case, Times]) -> Table:
    table = Table(["Loss", "Batch", "xloss", "Twin", "Ratio"], labels=2)
    for case, times in results.items():
        ratio = times["xloss"] / times["twin"]
        cells = [case.loss, case.shape, figure(times["xloss"]), figure(times["twin"]), f"{ratio:.2f}"]
        table.add(cells, ratio / 1.1, f"{case}: takes {ratio:.2f}x the time of its twin")
    return table


def memory(results: dict[Case, list[tuple[int, int]]]) -> Table:
    table = Table(["Loss", "Batch", "Heap", f"With {MORE_ROWS}x the rows", "Heap in rows", "Stack"], labels=2)
    for case, ((heap, _), (more_heap, stack)) in results.items():
        row_size = 4 * case.width
        shortfall = max(more_heap / max(8 * row_size, 32768), more_heap / max(heap, 1))
        numbers = [f"{heap:,}", f"{more_heap:,}", f"{more_heap / row_size:.1f}", f"{stack:,}"]
        miss = f"{case}: takes {heap} bytes, and {more_heap} with more rows"
        table.add([case.loss, f"{case.rows}x{case.width}", *numbers], shortfall, miss)
    return table


def small_call(times: Times) -> Table:
    table = Table(["Loss", SMALL_CALL.shape, LARGE_CALL.shape, "Over its share"])
    ratio = times["small"] / (times["large"] * SMALL_CALL.rows / LARGE_CALL.rows)
    cells = [SMALL_CALL.loss, figure(times["small"]), figure(times["large"]), f"{ratio:.2f}"]
    table.add(cells, ratio / 1.5, f"{SMALL_CALL}: takes {ratio:.2f}x its share of {LARGE_CALL.shape}")
    return table


def builds(results: dict[Case, Times], names: list[str]) -> Table:
    """The target holds for the builds at -O2."""
    table = Table(["Loss", "Batch", *(f"`{name}`" for name in names), "Slower -O2 over best"], labels=2)
    for case, times in results.items():
        slowest = max((name for name in names if name.endswith("-O2")), key=times.__getitem__)
        ratio = times[slowest] / min(times.values())
        cells = [case.loss, case.shape, *(figure(times[name]) for name in names), f"{ratio:.2f}"]
        table.add(cells, ratio / 1.15, f"{case}: {slowest} takes {ratio:.2f}x the best build's time")
    return table


def compile_time(seconds: dict[str, float]) -> Table:
    table = Table(["File", "Seconds", "Over the includes"])
    for includes, title, files in (
        ("baseline", "xtensor and xsimd", [("one_loss", "One loss", 2), ("ten_losses", "Ten losses", 5)]),
        ("xarray", "`xarray.hpp`", [("any_loss", "A call of an `any_loss`", 1.5)]),
    ):
        table.lines.append([f"Only the includes of {title}", f"{seconds[includes]:.2f}", "", ""])
        for file, name, limit in files:
            ratio = seconds[file] / seconds[includes]
            miss = f"{name}: compiling takes {ratio:.2f}x the time of the includes"
            table.add([name, f"{seconds[file]:.2f}", f"{ratio:.2f}"], ratio / limit, miss)
    return table
