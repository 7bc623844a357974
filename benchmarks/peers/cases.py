"""What is measured."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from definitions import LOSSES, ROW_LOSSES

MSE, RELATIVE = "mean_squared_error", "relative_mean_squared_error"
BINARY, SPARSE = "binary_crossentropy", "sparse_categorical_crossentropy"
CORE = (MSE, RELATIVE, BINARY, SPARSE)
KERNEL_SHAPES = (*CORE, "triplet_margin", "distillation")

# By width: enough rows for a peer's call overhead not to decide.
ROWS = {1: 262144, 3: 65536, 10: 32768, 64: 4096, 104: 2048, 1000: 256, 50257: 64}
NARROW, MIDDLE, WIDE = (1, 3, 10), (64, 104), (1000, 50257)

MODES = {"mean": "", "value": "value only", "none": "NONE", "weighted": "weight+mask", "bare": "bare kernel"}


@dataclass(frozen=True)
class Case:
    loss: str
    rows: int
    width: int
    mode: str = "mean"  # a function in native/modes.hpp
    dtype: str = "float32"
    threads: int = 1
    groups: int = 0  # if there are any, they share the rows equally
    layout: str = ""  # of xloss's arrays, if it is not row-major; see `arrays.stored`

    def __str__(self) -> str:
        return f"{self.loss} {self.shape}"

    @property
    def shape(self) -> str:
        """The sizes, and whatever else is not the default."""
        dtype = self.dtype if self.dtype != "float32" else ""
        threads = f"{self.threads} threads" if self.threads > 1 else ""
        sizes = "x".join(map(str, (*self.leading, self.width)))
        return " ".join(filter(None, (sizes, MODES[self.mode], dtype, threads, self.layout)))

    @property
    def leading(self) -> tuple[int, ...]:
        """The shape of an input with one number a row."""
        return (self.groups, self.rows // self.groups) if self.groups else (self.rows,)

    @property
    def elements(self) -> int:
        return self.rows * self.width

    @property
    def small(self) -> bool:
        """Whether Python's overhead would dominate a peer's time."""
        return self.elements < 32768


def at_width(loss: str, width: int, mode: str = "mean", dtype: str = "float32") -> Case:
    return Case(loss, ROWS[width], width, mode, dtype)


def narrow_widths(loss: str) -> tuple[int, ...]:
    return NARROW if LOSSES[loss].scalar_rows else NARROW[1:]


def catalogue() -> Iterator[Case]:
    """The core losses at every width, and each other loss at a narrow, a middle and a wide one in turn."""
    for turn, name in enumerate(ROW_LOSSES):
        groups = (narrow_widths(name), MIDDLE, WIDE)
        for group, choice in zip(groups, (turn, turn, turn // 2)):
            widths = group if name in CORE else [group[choice % len(group)]]
            yield from (at_width(name, width) for width in widths)


SMALL_CALL, LARGE_CALL = Case(SPARSE, 32, 10), Case(SPARSE, 4096, 10)

SIZES = [
    *(Case(loss, 64, width) for loss, width in zip(CORE, (1, 64, 104, 10))),
    SMALL_CALL,
    LARGE_CALL,
    Case(SPARSE, 1024, 50257),
    Case(SPARSE, 2097152, 10),
    Case(MSE, 65536, 512),
    Case(RELATIVE, 262144, 104),
    Case(BINARY, 16384, 1000),
]

TWO_THREADS = [
    *(Case(loss, 4 * ROWS[width], width, threads=2) for loss in CORE for width in (10, 64)),
    Case(SPARSE, 256, 1000, threads=2),
    Case(SPARSE, 1024, 50257, threads=2),
    Case(MSE, 65536, 512, threads=2),
    Case("distillation", 1024, 1000, threads=2),
]

SAMPLES = [
    *(at_width(loss, width, "value") for loss, width in ((MSE, 64), (BINARY, 3), (SPARSE, 1000))),
    *(at_width(loss, width, "none") for loss, width in ((RELATIVE, 104), (BINARY, 1), (SPARSE, 10))),
    *(at_width(loss, width, "weighted") for loss, width in ((MSE, 1), (BINARY, 64), (SPARSE, 1000))),
    *(at_width(loss, width, dtype="float64") for loss, width in ((MSE, 3), (BINARY, 104), (SPARSE, 1000))),
    *(at_width(loss, width, dtype="bfloat16") for loss, width in ((MSE, 64), (BINARY, 10), (SPARSE, 50257))),
]

FULL = sorted([*catalogue(), *SIZES, *TWO_THREADS, *SAMPLES], key=lambda case: list(LOSSES).index(case.loss))
QUICK = [
    case
    for case in catalogue()
    if case.loss in KERNEL_SHAPES and (case.loss not in CORE or case.width in (1, 10, 64, 1000))
]

OVERHEADS = [at_width(loss, width, "weighted") for loss in CORE for width in (*narrow_widths(loss), 64, 1000)]

# Each is measured again with more rows, which must not take more memory.
MEMORY = [
    Case(loss, 64, width, "weighted") for loss in (MSE, SPARSE, "distillation") for width in (10, 1000, 50257)
]


def grouped(loss: str, groups: int, length: int, width: int, layout: str = "") -> Case:
    return Case(loss, groups * length, width, groups=groups, layout=layout)


ACROSS_ROWS = [
    grouped("dpo", 4, 128, 50257),
    grouped("dpo", 16, 64, 1000),
    grouped("grpo", 4, 128, 50257),
    grouped("grpo_of_log_probs", 256, 1024, 1),
    grouped("crossentropy_and_batch_dice", 8, 256 * 256, 4),
    grouped("crossentropy_and_batch_dice", 4, 128 * 128, 21),
    Case("load_balance", 32768, 64),
    Case("load_balance", 32768, 8),
    Case("learned_temperature", 1024, 1024),
    Case("giou", 65536, 4),
    Case("multi_quantile", 32768, 9),
]

COLUMN_MAJOR, CHANNELS_FIRST, CUT = "column-major", "channels first", "cut"
LAYOUTS = [
    *(grouped("crossentropy", 1, *sizes, COLUMN_MAJOR) for sizes in ((3000, 37), (4096, 64), (256, 1000))),
    *(
        grouped("crossentropy", *sizes, CHANNELS_FIRST)
        for sizes in ((4, 128 * 128, 21), (2, 256 * 512, 19), (4, 64 * 64, 150))
    ),
    *(grouped("crossentropy", *sizes, CUT) for sizes in ((8, 127, 1000), (4, 31, 50257))),
    grouped("crossentropy_and_batch_dice", 4, 128 * 128, 21, CHANNELS_FIRST),
    *(grouped(loss, 1, 4096, 64, COLUMN_MAJOR) for loss in (MSE, RELATIVE, BINARY)),
]

# The class counts of Cityscapes and Pascal VOC, and their neighbours.
MORE_WIDTHS = [Case(loss, 8192, width) for loss in (SPARSE, BINARY) for width in (15, 16, 19, 21, 27, 33)]

# Each has a twin, the loss of one row that does the same arithmetic.
TWIN_OF = {"group_mean_of_crossentropy": SPARSE, "huber_of_scalar": "huber", "pinball_of_column": "pinball"}
TWINS = [
    *(
        grouped("group_mean_of_crossentropy", *sizes)
        for sizes in ((4, 16, 50257), (8, 128, 1000), (32, 128, 64), (256, 128, 10), (8192, 4, 10))
    ),
    *(at_width(loss, width) for loss in ("huber_of_scalar", "pinball_of_column") for width in (10, 64, 1000)),
]


def matching(cases: Iterable[Case], words: list[str]) -> list[Case]:
    """The cases whose names hold one of the words, or all if there are none. `^` marks a name's start."""
    return [case for case in cases if not words or any(word in f"^{case}" for word in words)]
