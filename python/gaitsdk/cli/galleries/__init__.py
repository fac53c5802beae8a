"""The commands that work on a gallery."""

from collections.abc import Callable

import typer

from gaitsdk.cli.galleries import (
    background,
    correcting,
    deciding,
    listing,
    migration,
    recovery,
    sightings,
    transfer,
    watching,
)
from gaitsdk.cli.galleries.output import add_exit_codes

_COMMANDS: dict[str, Callable[..., None]] = {
    "add": deciding.run_add,
    "enroll": deciding.run_enroll,
    "identify": deciding.run_identify,
    "watch": watching.run_watch,
    "sightings": sightings.run_sightings,
    "list": listing.run_list,
    "info": listing.run_info,
    "rename": correcting.run_rename,
    "merge": correcting.run_merge,
    "assign": correcting.run_assign,
    "resolve": correcting.run_resolve,
    "remove": correcting.run_remove,
    "export": transfer.run_export,
    "import": transfer.run_import,
    "migrate": migration.run_migrate,
    "check": recovery.run_check,
    "repair": recovery.run_repair,
}


def register_commands(app: typer.Typer) -> None:
    """Add every gallery command to `app`."""
    for name, command in _COMMANDS.items():
        app.command(name, rich_help_panel="Galleries")(add_exit_codes(command))
    app.add_typer(background.app, name="background", rich_help_panel="Galleries")
