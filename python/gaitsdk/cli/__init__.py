"""The `gaitsdk` command. A command imports what it needs when it runs, so that the others start quickly."""

import typer

from gaitsdk.cli import galleries
from gaitsdk.cli.demo import run_demo
from gaitsdk.cli.embed import run_embed
from gaitsdk.cli.evaluate import run_evaluate
from gaitsdk.cli.galleries.output import add_exit_codes
from gaitsdk.cli.serve import run_serve
from gaitsdk.cli.show import run_show
from gaitsdk.cli.terminal import run_app

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def describe_app() -> None:
    """Open-set gait enrollment: known person or new one, with no threshold to tune."""


app.command("demo")(run_demo)
app.command("embed")(run_embed)
app.command("evaluate")(run_evaluate)
app.command("serve")(add_exit_codes(run_serve))
app.command("show")(run_show)
galleries.register_commands(app)


def main() -> None:
    """Run the `gaitsdk` command."""
    run_app(app)
