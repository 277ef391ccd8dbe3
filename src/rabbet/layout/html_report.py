"""The page of `rabbet profile show --html`: one file, with no script and nothing fetched."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from html import escape

from rabbet.arch.machine_blocks import JUMPS_INDIRECTLY
from rabbet.layout.order.plan import ProgramPlan
from rabbet.layout.order.summary import branches_of, summarize, text_section
from rabbet.layout.profile.counts import FunctionCounts
from rabbet.layout.profile.file import Profile
from rabbet.system.demangling import printable

_COLUMNS, _CELL, _MOST_ROWS = 64, 7, 64
_ROW, _BOX, _ARCS, _MOST_BLOCKS = 18, 170, 130, 40
_STYLE = """
body { font: 15px/1.4 system-ui, sans-serif; max-width: 62em; margin: 2em auto; padding: 0 1em; color: #222 }
h1, summary { overflow-wrap: anywhere } summary { cursor: pointer; padding: .3em 0; border-top: 1px solid #ddd }
th, td { text-align: left; padding: .1em 2em .1em 0 } tr:last-child { font-weight: bold }
.pair { display: flex; flex-wrap: wrap; gap: 1em 2em } figure { margin: 0 } figcaption, small { color: #666 }
svg { max-width: 100%; height: auto } svg text { font: 11px monospace } path { fill: none; stroke-opacity: .6 }
.forward { stroke: #2166ac } .back { stroke: #b2182b } .falls { stroke: #1a7f37; stroke-opacity: 1 }
"""

Colour = Callable[[int], str]


def render_page(name: str, profile: Profile, plan: ProgramPlan, top: int) -> str:
    hot, summary = profile.hottest(), summarize(profile, plan)
    most = math.log1p(max((max(counts.runs.values()) for counts in hot), default=1))

    def colour(runs: int) -> str:
        share = math.log1p(runs) / most
        return f"hsl({55 - 55 * share:.0f} 95% {88 - 30 * share:.0f}%)" if runs else "#e8eaed"

    total = sum(counts.heat for counts in hot)
    pages = _captions("{:,} pages hold code that ran", summary.hot_pages)
    return "\n".join(
        [
            '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            f"<title>{escape(name)}</title><style>{_STYLE}</style><h1>{escape(name)}</h1>",
            _time(profile),
            "<h2>The layout</h2>",
            f"<p>{len(hot):,} of {len(profile.functions):,} functions have run. The layout takes the branches within",
            "them from {:,} to {:,}.".format(*summary.taken_branches),
            "<h2>The text section</h2><p>Redder has run more often, on a logarithmic scale. Grey has not run.",
            _pair([_heat_map(profile, each, colour) for each in (ProgramPlan({}, []), plan)], pages),
            "<h2>The hottest functions</h2><p>Blocks in the order of memory. Green falls through, blue jumps forwards,",
            "and red jumps back; thicker is more often.",
            *(_function(counts, plan, colour, total, is_open=at == 0) for at, counts in enumerate(hot[:top])),
            "</html>\n",
        ]
    )


def _time(profile: Profile) -> str:
    if not profile.times:
        return "<h2>Time</h2><p>This profile has none. One from <code>rabbet tune --save-profile</code> has."
    head, *rows = profile.times.rows()
    cells = [
        "".join(f"<th>{escape(cell)}" for cell in head),
        *("".join(f"<td>{escape(c)}" for c in row) for row in rows),
    ]
    return f"<h2>Time</h2><table>{''.join(f'<tr>{row}' for row in cells)}</table>"


def _captions(pattern: str, numbers: tuple[int, int]) -> list[str]:
    return [f"Before: {pattern.format(numbers[0])}", f"After: {pattern.format(numbers[1])}"]


def _pair(pictures: Sequence[str], captions: Sequence[str]) -> str:
    figures = (f"<figure><figcaption>{c}</figcaption>{p}</figure>" for p, c in zip(pictures, captions, strict=True))
    return f'<div class="pair">{"".join(figures)}</div>'


def _heat_map(profile: Profile, plan: ProgramPlan, colour: Colour) -> str:
    size = sum(block.size for counts in profile.functions.values() for block in counts.blocks)
    cell_bytes = max(1 << (size // (_COLUMNS * _MOST_ROWS)).bit_length(), 4)
    cells: dict[int, tuple[int, str]] = {}
    for address, counts, block in text_section(profile, plan):
        for cell in range(address // cell_bytes, (address + block.size) // cell_bytes + 1):
            cells[cell] = max(cells.get(cell, (0, "")), (counts.runs[block.id], counts.name))
    squares = (
        f'<rect x="{cell % _COLUMNS * _CELL}" y="{cell // _COLUMNS * _CELL}" width="{_CELL - 1}" height="{_CELL - 1}" '
        f'fill="{colour(runs)}">{f"<title>{escape(printable(name))}: {runs:,}</title>" if runs else ""}</rect>'
        for cell, (runs, name) in cells.items()
    )
    picture = _svg(_COLUMNS * _CELL, (max(cells, default=0) // _COLUMNS + 1) * _CELL, "".join(squares))
    return f"{picture}<br><small>A square is {cell_bytes} bytes.</small>"


def _function(counts: FunctionCounts, plan: ProgramPlan, colour: Colour, total: int, *, is_open: bool) -> str:
    orders = [block.id for block in counts.blocks], [b for c in plan.functions[counts.key].clusters for b in (*c, -1)]
    captions = _captions("{:,} taken", branches_of(counts, plan))
    shown = {block for block, _ in Counter(counts.runs).most_common(_MOST_BLOCKS)}
    left_out = f"; the {len(shown)} hottest are shown" if len(shown) < len(counts.runs) else ""
    return (
        f"<details{' open' if is_open else ''}><summary><code>{escape(printable(counts.name))}</code> "
        f"<small>{counts.heat / total:.1%}, {len(counts.runs)} of {len(counts.blocks)} blocks have run{left_out}"
        f"</small></summary>{_pair([_graph(counts, order, shown, colour) for order in orders], captions)}</details>"
    )


def _graph(counts: FunctionCounts, order: list[int], shown: set[int], colour: Colour) -> str:
    rows = {block: row for row, block in enumerate(block for block in order if block in shown)}
    boxes = (
        f'<rect x="{_ARCS}" y="{row * _ROW}" width="{_BOX}" height="{_ROW - 5}" fill="{colour(counts.runs[block])}"/>'
        f'<text x="{_ARCS + 14}" y="{row * _ROW + 10}">{block}</text>'
        f'<text x="{_ARCS + _BOX - 4}" y="{row * _ROW + 10}" text-anchor="end">{counts.runs[block]:,}</text>'
        for block, row in rows.items()
    )
    return _svg(2 * _ARCS + _BOX, len(rows) * _ROW, "".join([*boxes, *_arcs(counts, order, rows)]))


def _arcs(counts: FunctionCounts, order: list[int], rows: dict[int, int]) -> Iterator[str]:
    following = dict(itertools.pairwise(order))
    indirect = {block.id for block in counts.blocks if block.flags & JUMPS_INDIRECTLY}
    most = max(counts.edges.values(), default=1)
    for (source, target), times in counts.edges.items():
        if source in rows and target in rows:
            start, end = (rows[block] * _ROW + _ROW // 3 for block in (source, target))
            if following.get(source) == target and source not in indirect:
                kind, path = "falls", f"M{_ARCS + 6} {start}V{end}"
            else:
                kind, x, side = ("forward", _ARCS + _BOX, 1) if end > start else ("back", _ARCS, -1)
                bend = x + side * min(20 + abs(end - start) // 4, _ARCS * 5 // 4)
                path = f"M{x} {start + 2}C{bend} {start + 2} {bend} {end - 2} {x} {end - 2}"
            title = f"<title>{source} to {target}: {times:,}</title>"
            width = 0.5 + 5 * math.sqrt(times / most)
            yield f'<path class="{kind}" d="{path}" stroke-width="{width:.1f}">{title}</path>'


def _svg(width: int, height: int, content: str) -> str:
    return f'<svg width="{width}" height="{height}" viewBox="0 0 {width} {height}">{content}</svg>'
