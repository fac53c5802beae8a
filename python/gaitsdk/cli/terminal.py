"""Shared by the two command lines: consoles that interpret no markup, and error reporting."""

import sys
from collections.abc import Callable

from rich.console import Console

from gaitsdk.errors import GaitError

console = Console(markup=False, emoji=False, highlight=False)
error_console = Console(markup=False, emoji=False, highlight=False, stderr=True)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that a name or path cannot send commands to the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_option(parameter: str, value: object) -> str | None:
    """Spell a Python argument as a command-line option, or return None if no command has one."""
    if parameter == "timeout":
        return None
    option = f"--{parameter.replace('_', '-')}"
    return option if value is None or value is True else f"{option} {value}"


def run_app(app: Callable[[], object]) -> None:
    """Run a command line. An expected error, or exhausted memory, prints one line and exits with 1."""
    try:
        app()
        return
    except GaitError as error:
        message = error.format_message(format_option)
    except OSError as error:
        message = str(error)
    except MemoryError:
        message = "Out of memory. Use a smaller input, or allow the process more memory."
    # Printed outside the handler, where the traceback no longer keeps the command's arrays alive.
    error_console.print(f"Error: {escape_control_characters(message)}", soft_wrap=True)
    sys.exit(1)
