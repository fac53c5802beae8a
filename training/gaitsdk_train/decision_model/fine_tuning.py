"""Adapting the default decision model to one embedder's embeddings."""

import copy
import os
from typing import NamedTuple

import numpy as np
import torch

from gaitsdk import _core
from gaitsdk.decisions.models import DEFAULT_MODEL_PATH, MODEL_KIND
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError
from gaitsdk.evaluation.cohort import FINGERPRINTS_KEY, compute_fingerprints
from gaitsdk.validation import IndexArray
from gaitsdk_train.decision_model.examples import (
    MATED_COUNT,
    NON_MATED_COUNT,
    Examples,
    build_core,
    build_examples,
)
from gaitsdk_train.decision_model.fitting import DECISION_OBJECTIVE, Dataset, fit_network
from gaitsdk_train.decision_model.labelled_galleries import simulate_labelled_galleries
from gaitsdk_train.decision_model.losses import compute_logit_losses
from gaitsdk_train.decision_model.network import DistanceTransformer, export_network, import_network
from gaitsdk_train.decision_model.streams import simulate_stream
from gaitsdk_train.decision_model.synthetic_embeddings import sample_log_uniform

MIN_IDENTITY_COUNT = 12
_LEARNING_RATE = 3e-4
_BATCH_SIZE = 512


class FineTuning(NamedTuple):
    """The loss on held-out people. If it did not fall, the model keeps the default's weights."""

    loss_before: float
    loss_after: float


def fine_tune(
    embeddings: EmbeddingSet, path: str | os.PathLike[str], seed: int = 0, galleries: int = 600
) -> FineTuning:
    """Write a copy of the default model that is adapted to `embeddings`.

    Args:
        embeddings: Labelled embeddings of people on whom the embedder was not trained.
        path: The file to write.
        seed: Fixes the held-out people and the galleries.
        galleries: The number of galleries to draw from the embeddings, and of training steps.

    Raises:
        DataSetError: Fewer than 12 people have two embeddings.
    """
    rng = np.random.default_rng(seed)
    _, labels, counts = np.unique(embeddings.identity, return_inverse=True, return_counts=True)
    people = [rows for rows in np.split(np.argsort(labels), np.cumsum(counts)[:-1]) if len(rows) > 1]
    if len(people) < MIN_IDENTITY_COUNT:
        raise DataSetError(
            f"Fine-tuning needs {MIN_IDENTITY_COUNT} people with two embeddings or more, not {len(people)}."
        )
    people = [people[index] for index in rng.permutation(len(people))]
    held_out_count = max(4, len(people) // 4)
    recordings = np.unique(embeddings.recording, return_inverse=True)[1]

    def build_episodes(subset: list[IndexArray], count: int) -> list[Examples]:
        return [_build_episode(rng, embeddings, recordings, subset) for _ in range(count)]

    held_out = Examples.concatenate(build_episodes(people[:held_out_count], galleries // 4 + 1))
    dataset = Dataset(DECISION_OBJECTIVE, torch.device("cpu"))
    # Simulated episodes keep what these people cannot show: other sizes, cameras, groups and unsure samples.
    simulated = [simulate_labelled_galleries(rng) for _ in range(galleries // 4)]
    simulated += [simulate_stream(rng, DEFAULT_MODEL_PATH, None)[0] for _ in range(galleries // 25)]
    for examples in build_episodes(people[held_out_count:], galleries) + simulated:
        dataset.append(examples)
    default = import_network(DEFAULT_MODEL_PATH)
    tuned = copy.deepcopy(default)
    torch.manual_seed(seed)
    fit_network(tuned, dataset, max(galleries, 50), _BATCH_SIZE, _LEARNING_RATE)
    loss_before, loss_after = _compute_loss(default, held_out), _compute_loss(tuned, held_out)
    metadata = {
        "embedder": embeddings.embedder,
        "dimension": embeddings.embeddings.shape[1],
        FINGERPRINTS_KEY: compute_fingerprints(embeddings),
    }
    export_network(tuned if loss_after < loss_before else default, path, MODEL_KIND, metadata)
    return FineTuning(loss_before, min(loss_before, loss_after))


def _build_episode(
    rng: np.random.Generator, data: EmbeddingSet, recordings: IndexArray, people: list[IndexArray]
) -> Examples:
    """A mated probe comes from a recording that the gallery lacks, if its person has two."""
    order = rng.permutation(len(people))
    identity_count = int(sample_log_uniform(rng, 2, min(len(people), 500)))
    max_sample_count = int(sample_log_uniform(rng, 1, min(max(map(len, people)), 2000 // identity_count) + 1))
    references, mated = [], []
    for index in order[:identity_count]:
        rows = rng.permutation(people[index])
        is_probe = recordings[rows] == recordings[rows[0]]
        if is_probe.all():
            is_probe = np.arange(len(rows)) == 0
        references.append(rows[~is_probe][:max_sample_count])
        mated.append(rows[is_probe])
    labels = np.r_[rng.integers(identity_count, size=MATED_COUNT), np.full(NON_MATED_COUNT, -1)]
    probes = [rng.choice(mated[label]) for label in labels[:MATED_COUNT]]
    probes += [rng.choice(people[index]) for index in rng.choice(order[identity_count:], NON_MATED_COUNT)]
    rows, owners = (
        np.concatenate(references),
        np.repeat(np.arange(identity_count), list(map(len, references))),
    )
    core = build_core(data.embeddings[rows], owners, recordings[rows] if rng.random() < 0.5 else None)
    return build_examples(
        core,
        data.embeddings[probes],
        _core.ProbeOptions(),
        labels,
        labels >= 0,
        np.arange(-1, identity_count),
    )


@torch.no_grad()
def _compute_loss(network: DistanceTransformer, examples: Examples) -> float:
    tokens = torch.tensor(examples.tokens).float()
    return float(compute_logit_losses(network(tokens), tokens, torch.tensor(examples.targets)).mean())
