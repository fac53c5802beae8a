"""Episodes from galleries that filled themselves, with the splits and the unsure samples that this leaves."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gaitsdk import BackgroundModel, Gallery
from gaitsdk._core import Core
from gaitsdk.decisions.linking import Group, Linker, join_groups, load_linker
from gaitsdk.validation import FloatArray, IndexArray
from gaitsdk_train.decision_model.backgrounds import MAX_BACKGROUND_PEOPLE, simulate_background
from gaitsdk_train.decision_model.examples import (
    EPISODE_SIZE,
    MATED_COUNT,
    NON_MATED_COUNT,
    Examples,
    ProbeStyle,
    build_core,
    build_examples,
    generate_probes,
)
from gaitsdk_train.decision_model.synthetic_embeddings import EmbeddingSpace, sample_log_uniform

_SNAPSHOT_COUNT = 5
_LINK_EXAMPLES_PER_ROUND = 64
_IS_MATED = np.arange(EPISODE_SIZE) < MATED_COUNT


def simulate_stream(
    rng: np.random.Generator, model: Path, linker: Path | None
) -> tuple[Examples, Examples | None]:
    """Run one stream with these models, and return examples for the decision model and the linker."""
    stream = Stream(rng)
    decisions, labels = stream.enroll_visits(model)
    if stream.is_short and rng.random() < 0.7:
        return Examples.concatenate(decisions), None
    links, resolved = stream.resolve_gallery(labels, load_linker(linker) if linker else None)
    return Examples.concatenate(decisions + resolved), links


class _InspectableGallery(Gallery):
    @property
    def core(self) -> Core:
        assert self._state.core
        return self._state.core


class Stream:
    """Simulated visits. Some begin with labelled samples, and some switch to another camera."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng = rng
        self.is_short = rng.random() < 0.3
        self._person_count = int(
            sample_log_uniform(rng, *((200, 1000) if rng.random() < 0.015 else (3, 200)))
        )
        has_background = rng.random() < 0.2
        total_count = self._person_count + NON_MATED_COUNT + has_background * MAX_BACKGROUND_PEOPLE
        self._space = space = EmbeddingSpace(rng, total_count, int(sample_log_uniform(rng, 12, 300)))
        self._background: BackgroundModel | None = None
        site = 0
        if has_background:
            self._background, site = simulate_background(space)
        has_staff = rng.random() < 0.45
        staff_count = max(1, int(rng.uniform(0.1, 0.7) * self._person_count)) if has_staff else 0
        staff = np.repeat(np.arange(staff_count), rng.integers(1, 7))
        first_visitor = staff_count if rng.random() < 0.5 else 0
        visits = first_visitor + _schedule_visits(rng, self._person_count - first_visitor, self.is_short)
        self._people, self._labelled_count = np.r_[staff, visits], len(staff)
        self._domains = np.full(len(self._people), site)
        has_camera = rng.random() < (0.42 if has_staff else 0.12)
        if has_camera:
            start = len(staff) if has_staff else int(rng.uniform(0, 0.7) * len(visits))
            is_moved = rng.random(len(self._people) - start) < (
                1 if rng.random() < 0.6 else rng.uniform(0.2, 0.8)
            )
            self._domains[start:][is_moved] = space.add_camera()
        self._declares_sources = rng.random() < (0.3 if has_camera else 0.08)
        recordings = rng.integers(int(sample_log_uniform(rng, 3, 60)), size=len(self._people))
        self._embeddings = space.generate(self._people, recordings, self._domains)

    def enroll_visits(self, model: Path) -> tuple[list[Examples], IndexArray]:
        """Return episodes from several moments, with many early ones, and each sample's final identity id."""
        rng, start, end = self._rng, self._labelled_count, len(self._people)
        target_fpir = 0.01 if rng.random() < 0.8 else sample_log_uniform(rng, 0.001, 0.05)
        gallery = _InspectableGallery(model=model, target_fpir=target_fpir, background=self._background)
        sources = [str(domain) if self._declares_sources else None for domain in self._domains]
        gallery.add(self._embeddings[:start], self._people[:start], source=sources[:start])
        moments = {
            start + int(sample_log_uniform(rng, 1, end - start + 1)) for _ in range(_SNAPSHOT_COUNT - 1)
        }
        episodes = []
        for index in range(start, end):
            gallery.enroll(self._embeddings[index], source=sources[index])
            if index + 1 in moments or index + 1 == end:
                core = gallery.core
                episodes += self._probe_gallery(core)
        return episodes, core.get_columns(core.get_sample_ids())[1]

    def resolve_gallery(
        self, labels: IndexArray, linker: Linker | None
    ) -> tuple[Examples | None, list[Examples]]:
        """Return the linker's examples from resolving the gallery, and episodes from afterwards."""
        rng, labels = self._rng, np.unique(np.r_[0, labels], return_inverse=True)[1][1:]
        is_unsure, by_user = labels == 0, np.arange(len(labels)) < self._labelled_count
        labels[is_unsure] = labels.max() + 1 + np.arange(is_unsure.sum())
        core = self._build_core(labels)
        fixed = set(labels[by_user].tolist())
        groups = {identity: Group({identity}, identity in fixed) for identity in range(1, labels.max() + 1)}
        examples = []

        def record_links(
            core: Core, identities: Sequence[int], tokens: FloatArray, candidates: IndexArray
        ) -> FloatArray:
            fractions = self._count_people(core.get_columns(core.get_sample_ids())[1])
            fractions /= np.maximum(fractions.sum(axis=1, keepdims=True), 1)
            rows = rng.permutation(len(identities))[:_LINK_EXAMPLES_PER_ROUND]
            targets = np.einsum(
                "pt,pct->pc", fractions[np.array(identities)[rows]], fractions[candidates[rows]]
            )
            examples.append(Examples(tokens[rows].astype(np.float16), targets.astype(np.float16)))
            return (
                linker(core, identities, tokens, candidates)
                if linker
                else np.zeros(candidates.shape, np.float32)
            )

        join_groups(core, groups, record_links, sample_log_uniform(rng, 2, 8), 100)
        labels = core.get_columns(core.get_sample_ids())[1]
        labels[is_unsure & (np.bincount(labels)[labels] == 1)] = 0
        episodes = self._probe_gallery(self._build_core(labels)) if linker else []
        return Examples.concatenate(examples) if examples else None, episodes

    def _build_core(self, labels: IndexArray) -> Core:
        return build_core(
            self._embeddings,
            labels - 1,
            sources=self._domains if self._declares_sources else None,
            by_user=np.arange(len(labels)) < self._labelled_count,
            background=self._background,
        )

    def _count_people(self, labels: IndexArray) -> FloatArray:
        """Return the number of samples of each true person (columns) in each identity (rows)."""
        counts = np.zeros((labels.max() + 1, self._person_count + NON_MATED_COUNT), np.float32)
        np.add.at(counts, (labels, self._people[: len(labels)]), labels > 0)
        return counts

    def _probe_gallery(self, core: Core) -> list[Examples]:
        """Return an episode that matches identities, and often one that matches unsure samples."""
        rng, labels = self._rng, core.get_columns(core.get_sample_ids())[1]
        counts, people = self._count_people(labels), self._people[: len(labels)]
        unsure_people = people[labels == 0]
        true_people = np.where(counts.any(axis=1), counts.argmax(axis=1), -1)
        mated = np.unique(true_people[true_people >= 0])
        # The people who visit this camera are the likeliest to return to it.
        recent = people[self._labelled_count :][np.isin(people[self._labelled_count :], mated)]
        mated = np.r_[mated, np.unique(recent).repeat(rng.choice([0, 1, 8]))]
        style = ProbeStyle.sample(rng, self._declares_sources, 0.25)
        episodes = [
            self._probe(core, len(labels), mated, counts.sum(axis=0) > 0, unsure_people, true_people, style)
        ]
        if len(unsure_people) and rng.random() < 0.6:
            is_present = np.isin(np.arange(counts.shape[1]), unsure_people)
            style = ProbeStyle.sample(rng, self._declares_sources, 0.1)
            episodes.append(
                self._probe(
                    core,
                    len(labels),
                    unsure_people,
                    is_present,
                    people,
                    np.r_[-1, people],
                    style,
                    match_unsure=True,
                )
            )
        return episodes

    def _probe(
        self,
        core: Core,
        sample_count: int,
        mated: IndexArray,
        is_present: NDArray[np.bool_],
        seen: IndexArray,
        true_people: IndexArray,
        style: ProbeStyle,
        *,
        match_unsure: bool = False,
    ) -> Examples:
        """Non-mated probes are of people who are not present, some of whom were `seen` in the other pool."""
        rng = self._rng
        non_mated = rng.choice(np.flatnonzero(~is_present), NON_MATED_COUNT, replace=False)
        if len(seen := seen[~is_present[seen]]):
            non_mated = np.where(
                rng.random(NON_MATED_COUNT) < min(0.3, len(seen) / 30),
                rng.choice(seen, NON_MATED_COUNT),
                non_mated,
            )
        people = np.r_[rng.choice(mated, MATED_COUNT), non_mated]
        domains = rng.choice(
            self._domains[max(sample_count - 8, self._labelled_count) : sample_count + 4], EPISODE_SIZE
        )
        rows, options = generate_probes(self._space, people, domains, style, match_unsure=match_unsure)
        return build_examples(core, rows, options, people, _IS_MATED, true_people)


def _schedule_visits(rng: np.random.Generator, person_count: int, is_short: bool) -> IndexArray:
    """Return the person of each visit, in order. In many streams, few people or none return."""
    kind = rng.random()
    mean_count = 1 if kind < 0.25 else sample_log_uniform(rng, 2, min(20, max(4, 500 / person_count)))
    deviation = rng.uniform(0, 1) if kind > 0.18 and rng.random() < 0.6 else 0
    counts = np.clip(mean_count * np.exp(deviation * rng.standard_normal(person_count)), 1, 60).astype(
        np.int64
    )
    people = np.repeat(np.arange(person_count), counts)
    rounds = np.arange(len(people)) - np.repeat(np.cumsum(counts) - counts, counts)
    # At random, in rounds, or with each person's visits close together.
    offsets = rng.random(len(people))
    times = [offsets, rounds + offsets, people + rng.uniform(0, 1.5 if is_short else 4) * offsets]
    order = np.argsort(times[rng.choice(3, p=[0.45, 0.2, 0.35] if is_short else [0.65, 0.25, 0.1])])
    return people[order[: int(sample_log_uniform(rng, 3, 60))] if is_short else order]
