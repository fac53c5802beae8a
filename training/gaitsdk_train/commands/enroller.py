"""`gaitsdk-train enroller`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gaitsdk.embedding_files import EmbeddingSet, read_embeddings
from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.protocol import measure_gallery
from gaitsdk.evaluation.scenarios import SplitBy
from gaitsdk_train.commands.data_options import check_output_path, print_message
from gaitsdk_train.decision_model import fine_tuning, training
from gaitsdk_train.set_transformer.enroller import split_enroller_identities, train_enroller
from gaitsdk_train.set_transformer.identities import select_identity_rows
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe, GalleryMode, Pairing

_SET_TRANSFORMER_PANEL = "The paper's model"


def _create_recipe_option(name: str, help_text: str, *names: str) -> Any:
    """Return an option that defaults to None, so that its use in another mode can be detected."""
    default = getattr(EnrollerRecipe, name)
    default_text = ", ".join(map(str, default)) if isinstance(default, tuple) else str(default)
    return typer.Option(
        *names, help=help_text, show_default=default_text, rich_help_panel=_SET_TRANSFORMER_PANEL
    )


def run_enroller_command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx to write.")],
    embeddings: Annotated[
        Path | None, typer.Argument(help="An .npz of people whom the backbone was not trained on.")
    ] = None,
    fine_tune: Annotated[
        bool, typer.Option("--fine-tune", help="Adapt the default model, instead of training the paper's.")
    ] = False,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Train the default model anew, on simulated galleries.")
    ] = False,
    galleries: Annotated[
        int | None, typer.Option(min=1, help="How many galleries --simulated or --fine-tune learns from.")
    ] = None,
    train: Annotated[str | None, typer.Option(help="People, such as 101-144,ada. Default: the rest.")] = None,
    test: Annotated[str | None, typer.Option(help="People to test the file on. Default: none.")] = None,
    split: Annotated[
        SplitBy, typer.Option(help="What a scenario keeps on one side. The paper splits by walk.")
    ] = EnrollerRecipe.split,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = EnrollerRecipe.seed,
    calibration: Annotated[
        str | None,
        typer.Option(
            help="Default: the last quarter of the training people.", rich_help_panel=_SET_TRANSFORMER_PANEL
        ),
    ] = None,
    pairing: Annotated[
        Pairing | None, _create_recipe_option("pairing", "How a neighbour is tied to its mean.")
    ] = None,
    k: Annotated[int | None, _create_recipe_option("k", "Neighbours in the context.", "--k", "-k")] = None,
    gallery_mode: Annotated[
        GalleryMode | None, _create_recipe_option("galleries", "The training galleries.")
    ] = None,
    ratio: Annotated[
        list[float] | None, _create_recipe_option("ratios", "Their id:walk ratio; may be repeated.")
    ] = None,
    dropout: Annotated[float | None, _create_recipe_option("dropout", "Of the input's coordinates.")] = None,
    noise: Annotated[
        float | None, _create_recipe_option("noise", "Relative to the embeddings' spread.")
    ] = None,
    width: Annotated[int | None, _create_recipe_option("width", "Of a token.")] = None,
    layers: Annotated[int | None, _create_recipe_option("layers", "Attention blocks.")] = None,
    heads: Annotated[int | None, _create_recipe_option("heads", "Of each block.")] = None,
    steps: Annotated[int | None, _create_recipe_option("steps", "Of training.")] = None,
    batch: Annotated[int | None, _create_recipe_option("batch", "Probes in a step.")] = None,
    learning_rate: Annotated[float | None, _create_recipe_option("learning_rate", "The peak.")] = None,
) -> None:
    """Train a decision model for Gallery(model=...): the paper's SetTransformer, or the default model."""
    options: dict[str, Any] = {
        "pairing": pairing,
        "k": k,
        "galleries": gallery_mode,
        "ratios": tuple(ratio) if ratio else None,
        "dropout": dropout,
        "noise": noise,
        "width": width,
        "layers": layers,
        "heads": heads,
        "steps": steps,
        "batch": batch,
        "learning_rate": learning_rate,
    }
    overrides = {name: value for name, value in options.items() if value is not None}
    gallery_count_argument = {} if galleries is None else {"galleries": galleries}
    check_output_path(output, ".onnx")
    if (fine_tune or simulated) and (overrides or calibration):
        name = next(iter(overrides), "calibration")
        raise InvalidArgument(f"Only the paper's model has the setting {name!r}. Omit it.")
    if simulated:
        if embeddings or fine_tune or train or test:
            raise InvalidArgument("--simulated reads no embeddings. Omit it to train on an embeddings file.")
        loss = training.train_simulated(output, seed, **gallery_count_argument)
        print_message(f"Wrote {output}, with a loss of {loss:.3f}.")
        return
    if embeddings is None:
        raise InvalidArgument("Pass an embeddings file, or --simulated.")
    if gallery_count_argument and not fine_tune:
        raise InvalidArgument(
            "--galleries requires --fine-tune or --simulated. The paper's model has --steps."
        )

    recipe = EnrollerRecipe(**overrides, split=split, seed=seed)
    data, source = read_embeddings(embeddings), str(embeddings)
    identity_split = split_enroller_identities(data, train, calibration, test, source)
    test_cohort = (
        Cohort(select_identity_rows(data, identity_split.test), split, f"the test people of {source!r}")
        if identity_split.test
        else None
    )
    if test_cohort:
        test_cohort.scenarios.build(recipe.ratios[0])
    if fine_tune:
        _fine_tune_default_model(
            select_identity_rows(data, identity_split.train + identity_split.calibration),
            output,
            seed,
            gallery_count_argument,
            source,
        )
    else:
        train_enroller(data, output, recipe, identity_split, source)
        print_message(
            f"Wrote {output}: trained on {len(identity_split.train)} people, "
            f"calibrated on {len(identity_split.calibration)}."
        )
    if test_cohort:
        _compare_with_default(test_cohort, output)


def _fine_tune_default_model(
    data: EmbeddingSet, output: Path, seed: int, gallery_count_argument: dict[str, int], source: str
) -> None:
    try:
        before, after = fine_tuning.fine_tune(data, output, seed, **gallery_count_argument)
    except DataSetError as error:
        raise DataSetError(f"{source!r}: {error}") from None
    outcome = (
        f"fell from {before:.3f} to {after:.3f}" if after < before else "did not fall: it is the default"
    )
    print_message(f"Wrote {output}. The loss on held-out people {outcome}.")


def _compare_with_default(test_cohort: Cohort, output: Path) -> None:
    for name, model in (("this model", output), ("the default", None)):
        metrics = measure_gallery(test_cohort, model)
        print_message(
            f"Test of {name}: MCC {metrics['mcc']:.3f}, ROC-AUC {metrics['roc_auc']:.3f}; "
            f"{metrics['returning_named']:.1%} of returning people named, "
            f"{metrics['strangers_known']:.1%} of strangers called known."
        )
