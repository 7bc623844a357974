"""A comparison with the peers, judged against the targets."""

import statistics
from dataclasses import dataclass

from cases import SPARSE, Case

PEERS = ("eager", "compiled", "JAX", "libtorch")

SPEEDUP, MEAN_SPEEDUP = 2, 4
NEAR_FLOOR, NEAR_ROW_MAJOR = 1.15, 1.2
CROSSENTROPY_SPEEDUP = 2.5
ROW_ALLOWANCE = 0.5e-3  # microseconds a row, for weights, masks, checks and the exact sum


@dataclass(frozen=True)
class Row:
    case: Case
    times: dict[str, float]

    @property
    def fastest_peer(self) -> str:
        return min((name for name in PEERS if name in self.times), key=self.times.__getitem__)

    @property
    def speedup(self) -> float:
        return self.times[self.fastest_peer] / self.times["xloss"]

    @property
    def floor(self) -> float:
        allowance = ROW_ALLOWANCE * self.case.rows / self.case.threads if self.case.width < 16 else 0
        return self.times["floor"] + allowance

    @property
    def over_floor(self) -> float:
        return self.times["xloss"] / self.floor

    @property
    def at_floor(self) -> bool:
        return self.over_floor <= NEAR_FLOOR

    @property
    def shortfall(self) -> float:
        """How many times faster xloss must become to meet its targets. Above 1 is a miss."""
        if self.case.loss == SPARSE:
            return CROSSENTROPY_SPEEDUP / self.speedup
        return max(1 / self.speedup, min(SPEEDUP / self.speedup, self.over_floor / NEAR_FLOOR))

    def __str__(self) -> str:
        peer = self.fastest_peer
        return (
            f"{self.case}: {self.times['xloss']:.2f} µs, {self.speedup:.2f}x {peer} "
            f"({self.times[peer]:.1f}), {self.over_floor:.2f}x the floor ({self.floor:.2f})"
        )


def in_mean(rows: list[Row]) -> list[Row]:
    return [row for row in rows if not row.at_floor and not row.case.small]


def mean_speedup(rows: list[Row]) -> float:
    return statistics.geometric_mean(row.speedup for row in rows)
