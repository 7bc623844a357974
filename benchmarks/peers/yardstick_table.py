"""Usage: yardstick_table.py REPORT. Puts the JSON report of benchmarks/yardstick.cpp in the docs."""

import json
import sys
from pathlib import Path

from page import figure, markdown, write_sections

lines = []
for result in json.loads(Path(sys.argv[1]).read_text())["benchmarks"]:
    loss, rows, width, *_ = result["name"].split("/")
    times = (figure(result[name]) for name in ("best_us", "baseline_us"))
    lines.append([loss, f"{rows}x{width}", *times, f"{result['ratio']:.2f}"])
write_sections({"yardstick": markdown(["Loss", "Batch", "Formula", "By hand", "Ratio"], lines, labels=2)})
