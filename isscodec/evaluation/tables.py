"""Markdown tables whose columns are also aligned as plain text."""

from collections.abc import Sequence

MIN_COLUMN_WIDTH = 3  # some Markdown parsers require three hyphens under a title


def format_markdown_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    columns = zip(titles, *rows, strict=True)
    widths = [max(MIN_COLUMN_WIDTH, *map(len, column)) for column in columns]
    lines = [titles, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
