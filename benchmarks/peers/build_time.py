"""How long a user's file takes to compile."""

import math
import os
import resource
import subprocess

from toolchain import DEFAULT_BUILD, HERE, command

FILES = ("baseline", "one_loss", "ten_losses", "xarray", "any_loss")


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def compile_seconds() -> dict[str, float]:
    """Each file's best processor time of three."""
    # The allocator's settings for the peers are not a user's.
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    best = dict.fromkeys(FILES, math.inf)
    for name in FILES * 3:
        start, source = children_seconds(), HERE / "compile_time" / f"{name}.cpp"
        subprocess.run([*command(DEFAULT_BUILD), "-c", source, "-o", os.devnull], check=True, env=environment)
        best[name] = min(best[name], children_seconds() - start)
    return best
