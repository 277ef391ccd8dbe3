"""Plain tables, for the terminal and for pipes."""

from collections.abc import Mapping, Sequence


def table(rows: Sequence[Sequence[str]], text_column: int = 0) -> str:
    """All columns but one are numbers."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligned = (
        (cell.ljust(widths[at]) if at == text_column else cell.rjust(widths[at]) for at, cell in enumerate(row))
        for row in rows
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def changes(pairs: Mapping[str, tuple[float, float]]) -> str:
    def spelled(number: float) -> str:
        return f"{number:,}" if isinstance(number, int) else f"{number:.3f}"

    rows = [(what, spelled(a), spelled(b), f"{b / a - 1:+.1%}" if a else "") for what, (a, b) in pairs.items()]
    return table([("", "before", "after", "change"), *rows])
