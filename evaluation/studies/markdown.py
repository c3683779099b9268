"""Markdown tables, for `claims.md` and `leaderboard.md`."""

from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of `header` and `rows`, ending in a newline. Cells are not escaped."""
    separator = ["---"] * len(header)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, separator, *rows))
