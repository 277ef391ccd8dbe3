"""Draws the README's chart from the tables in docs/benchmarks.md, so that the two cannot disagree."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLD, EDIT = "#1f6fb2", "#d9730d"
# A bar's label and colour; how its row starts, and that row's peer.
BARS = [
    ("SQLite, against clang -O2", COLD, "SQLite: cold build |", "clang -O2"),
    ("SQLite, against llc", COLD, "SQLite: cold build |", "llc + link"),
    ("CPython's link, against ThinLTO", COLD, "CPython: cold |", "ThinLTO"),
    ("A function of 40,000 statements, against clang -O2", COLD, "40,000 statements: cold build", "clang -O2"),
    ("ripgrep's last step, against Rust's fat LTO", COLD, "ripgrep: its last step", 'lto = "fat"'),
    ("ripgrep, against Rust's fat LTO", EDIT, "ripgrep: a line added to the last crate", 'lto = "fat"'),
    ("SQLite, against clang -O2", EDIT, "SQLite: one edit, median", "clang -O2"),
    ("SQLite with -g, a line added, against clang -O2", EDIT, "SQLite -g: a line added near the top, median", "clang"),
    ("CPython's link, against ThinLTO with its cache", EDIT, "CPython: one edit", "ThinLTO"),
    ("CPython's link, against full LTO", EDIT, "CPython: a line added to `PyObject_Type`", "clang -flto"),
]


def main() -> None:
    tables = (DOCS / "benchmarks.md").read_text()
    ratios = [_ratio(tables, start, peer) for *_, start, peer in BARS]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rabbet", "font.family": "sans-serif"})
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes = figure.subplots()
    for colour, label in ((COLD, "Cold"), (EDIT, "After an edit")):
        places = [place for place, bar in enumerate(BARS) if bar[1] == colour]
        bars = axes.barh(places, [ratios[place] - 1 for place in places], left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{ratios[place]:.{int(ratios[place] < 10)}f}x" for place in places], padding=3)
    axes.set(xscale="log", xlim=(1, 50), xlabel="Times faster, on 2 cores")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1x", "2x", "5x", "10x", "20x", "50x"])
    axes.set_yticks(range(len(BARS)), [bar[0] for bar in BARS])
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Creator": None, "Date": None})


def _ratio(tables: str, start: str, peer: str) -> float:
    (ratio,) = re.findall(rf"(?m)^\| {re.escape(start)}.*\| {re.escape(peer)}.*\| ([\d.]+) \|$", tables)
    return float(ratio)


if __name__ == "__main__":
    main()
