"""Training examples, assembled by the same core that assembles tokens in use."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk import _core
from gaitsdk.background import BackgroundModel
from gaitsdk.state.gallery_state import SampleColumns, compute_name_keys
from gaitsdk.validation import FloatArray, IndexArray
from gaitsdk_train.decision_model.synthetic_embeddings import EmbeddingSpace, sample_log_uniform

# An episode has this many probes of each kind, under the same conditions, so that it shows their FPIR.
MATED_COUNT, NON_MATED_COUNT = 16, 32
EPISODE_SIZE = MATED_COUNT + NON_MATED_COUNT


class Examples(NamedTuple):
    """Tokens, of shape (probes, TOKEN_COUNT, features), and their targets.

    For the decision model, `targets` has a column for "non-mated", one for "mated, but with no candidate",
    and one for each candidate; several are true if the gallery has split a person. Each EPISODE_SIZE
    consecutive rows are an episode. For the linker, it has the probability that a sample of each candidate
    and a sample of the probe are of one person.
    """

    tokens: NDArray[np.float16]
    targets: NDArray[Any]

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class ProbeStyle(NamedTuple):
    """The size of an episode's probes, how their samples are related, and what the caller declares."""

    max_group_size: int = 1
    is_one_recording: bool = False
    correlation: float = 0
    declares_recordings: bool = False
    declares_sources: bool = False

    @classmethod
    def sample(cls, rng: np.random.Generator, declares_sources: bool, group_probability: float = 0.2) -> Self:
        if rng.random() >= group_probability:
            return cls(declares_sources=declares_sources)
        is_one_recording = rng.random() < 0.6
        correlation = 1 - sample_log_uniform(rng, 0.05 if rng.random() < 0.85 else 1e-4, 1)
        return cls(
            int(sample_log_uniform(rng, 2, 7 if rng.random() < 0.8 else 33)),
            is_one_recording,
            correlation * (is_one_recording and rng.random() < 0.4),
            rng.random() < 0.5,
            declares_sources,
        )


def compute_source_keys(domains: IndexArray) -> list[int]:
    """Return the keys that a gallery gives to sources which are named by these numbers."""
    return compute_name_keys(list(map(str, domains.tolist())))


def generate_probes(
    space: EmbeddingSpace,
    people: IndexArray,
    domains: IndexArray,
    style: ProbeStyle,
    *,
    match_unsure: bool = False,
) -> tuple[FloatArray, _core.ProbeOptions]:
    """Return the rows of one probe for each entry of `people`, and the options that group them."""
    sizes = space.rng.integers((style.max_group_size + 2) // 2, style.max_group_size + 1, len(people))
    probes = np.repeat(np.arange(len(people)), sizes)
    recordings = probes if style.is_one_recording else np.arange(len(probes))
    options = _core.ProbeOptions(
        group_sizes=sizes.tolist(),
        recordings=(recordings + 1).tolist() if style.declares_recordings else (),
        sources=compute_source_keys(domains) if style.declares_sources else (),
        match_unsure=match_unsure,
    )
    return space.generate(people[probes], recordings, domains[probes], style.correlation), options


def build_examples(
    core: _core.Core,
    rows: FloatArray,
    options: _core.ProbeOptions | None,
    people: IndexArray,
    is_mated: NDArray[np.bool_],
    true_people: IndexArray,
) -> Examples:
    """`people` has each probe's person, and `true_people[i]` the person of the candidate whose id is `i`."""
    tokens = np.empty((len(people), _core.TOKEN_COUNT, _core.FEATURE_COUNT), np.float32)
    candidates = core.write_tokens(rows, (), tokens, options).get_identity_ids()
    is_correct = (true_people[candidates] == people[:, None]) & (candidates > 0) & is_mated[:, None]
    targets = np.column_stack([~is_mated, is_mated & ~is_correct.any(axis=1), is_correct])
    return Examples(tokens.astype(np.float16), targets)


def build_core(
    embeddings: FloatArray,
    labels: IndexArray,
    recordings: IndexArray | None = None,
    sources: IndexArray | None = None,
    *,
    by_user: ArrayLike = True,
    background: BackgroundModel | None = None,
    stale_count: int = 0,
) -> _core.Core:
    """Return a fitted core. Its ids are `labels + 1`, so the label -1 marks an unsure sample.

    The last `stale_count` rows are added after the fit.
    """
    core, count = _core.Core(embeddings.shape[1]), len(embeddings)
    columns = SampleColumns.from_identity_ids(
        labels + 1,
        0 if recordings is None else recordings + 1,
        by_user,
        0 if sources is None else compute_source_keys(sources),
    )
    if background:
        core.set_background(background.native)

    def add_rows(rows: slice) -> None:
        core.add(embeddings[rows], columns.select_rows(rows))

    add_rows(slice(count - stale_count))
    core.refit()
    add_rows(slice(count - stale_count, count))
    return core
