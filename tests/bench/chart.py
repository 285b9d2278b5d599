#!/usr/bin/env python3
"""Draws the chart of docs/performance.md from that page's own tables.

    tests/bench/chart.py > docs/images/speedups.svg

It takes each table that has the columns Model, Batch, PyTorch best and Speed-up.
"""

import html
import math
import re
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).resolve().parents[2] / "docs/performance.md"
LEFT, WIDTH, LINE = 190, 480, 16
FASTER, SLOWER, INK, RULE = "#2f6fb3", "#c4562d", "#24292f", "#d8dee4"


def speed_ups(page: str) -> Iterator[tuple[str, str, float]]:
    """The heading, the workload and the speed-up of each row that has one."""
    heading = ""
    titles: list[str] = []
    for line in page.splitlines():
        if not line.startswith("|"):
            heading = line.lstrip("# ") if re.match("##+ ", line) else heading
            titles = []
            continue
        cells = [cell.strip(" *") for cell in line.strip("|").split("|")]
        titles = titles or [title.partition(" (")[0] for title in cells]
        row = dict(zip(titles, cells, strict=False))
        if {"Model", "Batch", "PyTorch best"} <= row.keys() and re.fullmatch(r"[\d.]+", row.get("Speed-up", "")):
            batch = "" if row["Batch"] == "1" else f", batch {row['Batch']}"
            yield heading, row["Model"] + batch, float(row["Speed-up"])


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{html.escape(words)}</text>'


def draw(rows: list[tuple[str, str, float]]) -> str:
    most = math.ceil(max(ratio for _, _, ratio in rows))
    scale = WIDTH / most
    bars, y = [], 30
    for heading in dict.fromkeys(heading for heading, _, _ in rows):
        y += LINE + 8
        bars.append(text(12, y, heading, 'font-weight="bold"'))
        for _, name, ratio in sorted((row for row in rows if row[0] == heading), key=lambda row: -row[2]):
            y += LINE
            colour = FASTER if ratio >= 1 else SLOWER
            bars.append(text(LEFT - 8, y, name, 'text-anchor="end"'))
            bars.append(f'<rect x="{LEFT}" y="{y - 10}" width="{ratio * scale:.0f}" height="12" fill="{colour}"/>')
            bars.append(text(LEFT + ratio * scale + 5, y, f"{ratio:.2f}"))
    rules, labels = [], []
    for tick in range(most + 1):
        x = LEFT + tick * scale
        rules.append(f'<path d="M{x:.0f} 40V{y + 8}" stroke="{INK if tick == 1 else RULE}"/>')
        labels.append(text(x, y + 24, f"{tick}×", 'text-anchor="middle"'))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 50}" height="{y + 36}" '
            f'font-family="sans-serif" font-size="12" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            text(12, 24, "Speed-up over torch.compile on an H100, in float16", 'font-size="15" font-weight="bold"'),
            *rules,
            *bars,
            *labels,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(draw(list(speed_ups(PAGE.read_text()))))
