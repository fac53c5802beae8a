"""Progress on standard error: bars, shown only on a terminal, and log lines."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from gaitsdk.cli.terminal import error_console, escape_control_characters


class ConsoleHandler(logging.Handler):
    """A logging handler that prints above any active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        error_console.print(escape_control_characters(record.getMessage()), soft_wrap=True)


@contextmanager
def show_progress(
    title: str, total: int, completed: int = 0, visible: bool = True
) -> Iterator[Callable[[str], None]]:
    """Show a progress bar, and yield a function that advances it by one and sets its description."""
    columns = (
        title,
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    is_enabled = visible and error_console.is_terminal
    with Progress(*columns, console=error_console, transient=True, disable=not is_enabled) as progress:
        task = progress.add_task("", total=total, completed=completed)
        yield lambda description: progress.update(task, advance=1, description=description)
