"""From labelled embeddings to a file that `Gallery(model=...)` runs."""

import os
from dataclasses import asdict
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gaitsdk import _core
from gaitsdk.decisions.models import MODEL_KIND, OUTPUT_NAME
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError
from gaitsdk.evaluation.cohort import FINGERPRINTS_KEY, Cohort, compute_fingerprints
from gaitsdk_train.datasets.splits import IdentitySelection, select_identities
from gaitsdk_train.export import export_onnx
from gaitsdk_train.set_transformer.calibration import calibrate_network
from gaitsdk_train.set_transformer.contexts import ScenarioGallery
from gaitsdk_train.set_transformer.identities import list_sorted_identities, select_identity_rows
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe
from gaitsdk_train.set_transformer.training import fit_set_transformer

MIN_IDENTITY_COUNT = 4
_CALIBRATION_FRACTION = 0.25


class EnrollerSplit(NamedTuple):
    """Disjoint lists of training, calibration and test identities."""

    train: list[str]
    calibration: list[str]
    test: list[str]


def split_enroller_identities(
    data: EmbeddingSet,
    train: IdentitySelection | None = None,
    calibration: IdentitySelection | None = None,
    test: IdentitySelection | None = None,
    source: str = "the embeddings",
) -> EnrollerSplit:
    """Complete and validate a split of the identities in `data`.

    Args:
        data: The labelled embeddings.
        train: The training identities. The default is all that are not in another part.
        calibration: The calibration identities. The default is the last quarter of the training identities.
        test: The test identities. The default is none.
        source: The name of `data` in error messages.

    Raises:
        DataSetError: Parts overlap, or one has fewer than `MIN_IDENTITY_COUNT` identities.
    """
    identities = list_sorted_identities(data)
    selections = {"training": train, "calibration": calibration, "test": test}
    parts = {
        name: select_identities(identities, selection, source)
        for name, selection in selections.items()
        if selection is not None
    }
    for (first, first_identities), (second, second_identities) in combinations(parts.items(), 2):
        if overlap := sorted(set(first_identities) & set(second_identities)):
            raise DataSetError(
                f"{source!r}: person {overlap[0]!r} is among both the {first} and the {second} people "
                f"({len(overlap)} in all). The three parts must be disjoint."
            )
    assigned = {identity for part in parts.values() for identity in part}
    train_identities = parts.setdefault(
        "training", [identity for identity in identities if identity not in assigned]
    )
    if calibration is None:
        calibration_count = max(round(_CALIBRATION_FRACTION * len(train_identities)), MIN_IDENTITY_COUNT)
        parts["training"], parts["calibration"] = (
            train_identities[:-calibration_count],
            train_identities[-calibration_count:],
        )
    if min(map(len, parts.values())) < MIN_IDENTITY_COUNT:
        counts = ", ".join(f"{len(part)} for {name}" for name, part in parts.items())
        raise DataSetError(
            f"{source!r} has too few people: of {len(identities)}, there are {counts}. "
            f"Each part needs at least {MIN_IDENTITY_COUNT}. "
            "Add people, or use the default model, which needs no training."
        )
    return EnrollerSplit(parts["training"], parts["calibration"], parts.get("test", []))


def train_enroller(
    data: EmbeddingSet,
    output: str | os.PathLike[str],
    recipe: EnrollerRecipe | None = None,
    identity_split: EnrollerSplit | None = None,
    source: str = "the embeddings",
) -> Path:
    """Train the paper's SetTransformer, calibrate it on held-out identities, and export it.

    Args:
        data: Embeddings of shape (N, D) of identities that the backbone was not trained on.
        output: The ONNX file to write.
        recipe: The hyperparameters.
        identity_split: The training and calibration identities. The default is
            `split_enroller_identities(data)`.
        source: The name of `data` in error messages.

    Returns:
        The path of the file.

    Raises:
        DataSetError: The split is invalid, or a gallery does not support the dimension.
        ModelError: Training diverged or the export failed.
    """
    recipe, dimension = recipe or EnrollerRecipe(), data.embeddings.shape[1]
    split = split_enroller_identities(data, source=source) if identity_split is None else identity_split
    split_enroller_identities(data, split.train, split.calibration, split.test or None, source)
    if not _core.MIN_DIMENSION <= dimension <= _core.MAX_DIMENSION:
        raise DataSetError(
            f"{source!r} has embeddings of dimension {dimension}, and a gallery takes "
            f"{_core.MIN_DIMENSION} to {_core.MAX_DIMENSION}."
        )
    training, held_out = (
        Cohort(select_identity_rows(data, part), recipe.split, f"the {name} people of {source!r}")
        for name, part in (("training", split.train), ("calibration", split.calibration))
    )
    example = ScenarioGallery(held_out, held_out.scenarios.build(recipe.ratios[0]))
    full_cohort = Cohort(select_identity_rows(data, split.train + split.calibration), recipe.split)
    calibration = calibrate_network(fit_set_transformer(training, recipe), held_out, full_cohort)
    metadata = {
        "context": "neighbours",
        "k": recipe.k,
        "dimension": dimension,
        "embedder": data.embedder,
        "stranger_tail": calibration.tail._asdict(),
        "new_cut": calibration.new_threshold,
        "gallery_people": calibration.mean_gallery_size,
        "recipe": asdict(recipe),
        FINGERPRINTS_KEY: compute_fingerprints(full_cohort.data),
    }
    export_onnx(
        calibration.model,
        lambda batch_size: example.build_context(np.resize(example.scenario.probes, batch_size), recipe.k)[0],
        [OUTPUT_NAME],
        output,
        MODEL_KIND,
        metadata,
    )
    return Path(output)
