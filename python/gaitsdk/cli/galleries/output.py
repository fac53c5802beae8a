"""The output and the exit codes of gallery commands."""

import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import typer
from rich.cells import cell_len
from rich.progress import Progress

from gaitsdk.cli.terminal import error_console, escape_control_characters, format_option
from gaitsdk.errors import Conflict, GaitError, GalleryNotFound, NotFound, StoreUnavailable
from gaitsdk.results import to_jsonable

EXIT_SOME_REFUSED, EXIT_NOT_KNOWN = 3, 7
_EXIT_CODES = {NotFound: 4, GalleryNotFound: 4, Conflict: 5, StoreUnavailable: 6, GaitError: 1}


def add_exit_codes(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` so that a `GaitError` prints one line and exits with the code of its type."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            command(**arguments)
        except GaitError as error:
            message = error.format_message(format_option)
            error_console.print(f"Error: {escape_control_characters(message)}", soft_wrap=True)
            exit_code = next(
                code for error_type, code in _EXIT_CODES.items() if isinstance(error, error_type)
            )
            raise typer.Exit(exit_code) from None

    return run_command


def print_result(as_json: bool, result: object, lines: Iterable[str]) -> None:
    """Print `result` as JSON if `as_json`, and otherwise `lines`."""
    typer.echo(
        json.dumps(to_jsonable(result)) if as_json else "\n".join(map(escape_control_characters, lines))
    )


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield aligned lines, never wrapped or truncated so that grep works. Without rows, yield nothing."""
    cells = [
        header,
        *([escape_control_characters("-" if cell is None else str(cell)) for cell in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells if len(cells) > 1 else ():
        padded_cells = (
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        )
        yield "  ".join(padded_cells).rstrip()


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return `count` and the noun. The default of `plural` appends an s."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_time(seconds: float) -> str:
    """Format seconds since 1970 in UTC, or as a number if they are out of range."""
    try:
        return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, OSError, ValueError):
        return f"{seconds:g}"


@contextmanager
def show_progress(title: str, total: int | None = None) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal, and yield the function that advances it."""
    with Progress(console=error_console, transient=True, disable=not error_console.is_terminal) as bar:
        yield functools.partial(bar.advance, bar.add_task(title, total=total))
