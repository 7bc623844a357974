#!/usr/bin/env python3
"""Usage: unite.py OUTPUT SOURCE...

Writes a unity build: one translation unit for all the sources, so that the templates that they share are
compiled once. Unlike Meson's own, it gives each source a namespace, so that their names cannot collide.
"""

import re
import sys
from pathlib import Path

# What cannot move into another namespace.
GLOBAL = re.compile(r"^(namespace [\w:]+ \{|template <>)", re.MULTILINE)


def includes(source: Path) -> list[str]:
    """The source's includes, and the conditions that they stand under."""
    lines = []
    for line in source.read_text().splitlines():
        local = re.match(r'#include "(.*)"', line)
        if local and (source.parent / local[1]).exists():
            lines.append(f'#include "{source.parent / local[1]}"')
        elif re.match("#(include|if|el|endif)", line):
            lines.append(line)
    return lines


def unite(sources: list[Path]) -> list[str]:
    """The headers come first, at global scope, so that including them again in a namespace does nothing."""
    lines = [line for source in sources for line in includes(source)]
    last = [source for source in sources if GLOBAL.search(source.read_text())]
    for index, source in enumerate(sources):
        if source not in last:
            lines += [f"namespace source_{index} {{", f'#include "{source}"', "}"]
    return lines + [f'#include "{source}"' for source in last]


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(unite([Path(name).resolve() for name in sys.argv[2:]])) + "\n")
