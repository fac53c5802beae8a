"""The commands of `gaitsdk-train`, one module each."""

import typer

from gaitsdk_train.commands.adapt import run_adapt_command
from gaitsdk_train.commands.backbone import run_backbone_command
from gaitsdk_train.commands.default_embedder import run_default_embedder_command
from gaitsdk_train.commands.embed import run_embed_command
from gaitsdk_train.commands.enroller import run_enroller_command
from gaitsdk_train.commands.import_gaitgraph import run_import_gaitgraph_command
from gaitsdk_train.commands.quantize import run_quantize_command
from gaitsdk_train.commands.reproduce import run_reproduce_command

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def show_overview() -> None:
    """Train and export the models that gaitsdk runs."""


app.command("adapt")(run_adapt_command)
app.command("backbone")(run_backbone_command)
app.command("default-embedder")(run_default_embedder_command)
app.command("embed")(run_embed_command)
app.command("enroller")(run_enroller_command)
app.command("import-gaitgraph")(run_import_gaitgraph_command)
app.command("quantize")(run_quantize_command)
app.command("reproduce")(run_reproduce_command)
