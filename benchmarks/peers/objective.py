"""From a loss's terms to what a case asks of a peer."""

from cases import Case
from definitions import LOSSES, Array, Function


def objective(case: Case, terms: Function, mean: Function | None = None) -> Function:
    """A function of (scores, constants) that gives the number to differentiate and the value to return.

    `terms` takes a formula's arrays. So does `mean`, a library's own way to the mean over the batch.
    """
    sums = LOSSES[case.loss].sums

    def each_row(*arrays: Array) -> Array:
        values = terms(*arrays)
        return values if values.ndim == 1 else values.sum(-1) if sums else values.mean(-1)

    def whole_batch(*arrays: Array) -> Array:
        values = terms(*arrays)
        return values.sum() / case.rows if sums and values.ndim == 2 else values.mean()

    def evaluate(scores: list[Array], constants: list[Array]) -> tuple[Array, Array]:
        if case.mode == "none":
            rows = each_row(*constants, *scores)
            return rows.sum(), rows
        if case.mode == "weighted":
            *given, weights, mask = constants
            value = (each_row(*given, *scores) * (weights * mask)).sum() / mask.sum()
        else:
            value = (mean or whole_batch)(*constants, *scores)
        return value, value

    return evaluate
