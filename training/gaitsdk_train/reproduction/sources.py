"""The embeddings that a reproduction runs on, from files or from backbones that it trains."""

import hashlib
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gaitsdk.embedder import Embedder
from gaitsdk.embedding_files import EmbeddingSet, read_embeddings, write_embeddings
from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.evaluation.cohort import Cohort, compute_fingerprints, find_fingerprinted_identities
from gaitsdk.evaluation.scenarios import RATIOS, SplitBy, split_identities
from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, embed_data_set, train_backbone
from gaitsdk_train.datasets import DataSet, Layout, Split, get_standard_split, read_data_set, split_data_set
from gaitsdk_train.datasets.splits import MAX_TRAINING_IDENTITY
from gaitsdk_train.reproduction.settings import Settings
from gaitsdk_train.set_transformer.identities import list_sorted_identities, select_identity_rows

# Seven to train on and three to test.
MIN_IDENTITY_COUNT = 10
_NAME_PATTERN = r"[^\W_][\w.+-]*"
_LABEL_PATTERN = re.compile(rf"({_NAME_PATTERN})(?::({_NAME_PATTERN}))?=(.+)")
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Source:
    """One backbone's embeddings of the identities in one data set that it was not trained on."""

    data_set: str
    backbone: str
    path: Path
    unseen: EmbeddingSet
    split: SplitBy
    test_only: bool

    @property
    def dimension(self) -> int:
        return int(self.unseen.embeddings.shape[1])

    @property
    def model(self) -> str:
        return f"{self.backbone}-{self.dimension}"

    @cached_property
    def train(self) -> Cohort:
        return self._build_cohort(split_identities(list_sorted_identities(self.unseen))[0], "training")

    @cached_property
    def test(self) -> Cohort:
        identities = list_sorted_identities(self.unseen)
        return self._build_cohort(identities if self.test_only else split_identities(identities)[1], "test")

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(f"{self.test_only} {self.unseen.embedder}".encode())
        for values in (self.unseen.embeddings, self.unseen.identity, self.unseen.recording):
            digest.update(values.tobytes())
        return digest.hexdigest()

    def _build_cohort(self, identities: Sequence[str], part: str) -> Cohort:
        return Cohort(
            select_identity_rows(self.unseen, identities),
            self.split,
            f"the {part} people of {str(self.path)!r}",
        )


def gather_sources(
    data: Sequence[str],
    embeddings: Sequence[str],
    test_only: Sequence[str],
    settings: Settings,
    output_directory: Path,
) -> list[Source]:
    """Return the sources for `data` (`[NAME=]PATH`) and `embeddings` (`NAME[:BACKBONE]=FILE`).

    Every input is read and checked before any backbone is trained.
    """
    test_only_names = {name.lower() for name in test_only}
    sources = [
        _parse_embeddings_argument(argument, test_only_names, settings.split) for argument in embeddings
    ]
    data_sets = [_parse_data_argument(argument) for argument in data]
    names = [name for name, _ in data_sets]
    input_names = {*names, *(source.data_set for source in sources)}
    if unknown := test_only_names - input_names:
        raise InvalidArgument(f"No input is named {min(unknown)!r}. The names are {sorted(input_names)}.")
    if not input_names - test_only_names:
        raise InvalidArgument(
            "There is nothing to train on. Pass a data set or embeddings that are not test-only."
        )
    if len(set(names)) < len(names):
        raise InvalidArgument(f"Two data sets have one name, among {names}. Pass them as NAME=PATH.")
    trainable = [
        (name, walks, _split_for_backbone(name, walks))
        for name, walks in data_sets
        if name not in test_only_names
    ]
    if data_sets and not trainable:
        raise InvalidArgument(
            f"No backbone is trained here that could embed {names[0]!r}. "
            "Embed it with gaitsdk-train embed, and pass that file."
        )
    _check_sources(sources)
    for name, walks, split in trainable:
        targets = [(name, walks.select_identities(split.test))]
        if name == trainable[0][0]:
            targets += [
                (other, target_walks) for other, target_walks in data_sets if other in test_only_names
            ]
        for model in _train_backbones(name, walks, split, settings, output_directory):
            for target, target_walks in targets:
                path = _embed_to_cache(
                    model, target_walks, output_directory / "embeddings" / f"{target}-{model.stem}.npz"
                )
                sources.append(_read_source(target, None, path, target in test_only_names, settings.split))
    _check_sources(sources)
    return sources


def _parse_embeddings_argument(argument: str, test_only_names: set[str], split: SplitBy) -> Source:
    match = _LABEL_PATTERN.fullmatch(argument)
    if match is None:
        raise InvalidArgument(
            f"Pass --embeddings as NAME=FILE or NAME:BACKBONE=FILE, such as kgbd=gaitpt.npz, "
            f"not {argument!r}."
        )
    name = match[1].lower()
    return _read_source(name, match[2], Path(match[3]).expanduser(), name in test_only_names, split)


def _read_source(name: str, backbone: str | None, path: Path, test_only: bool, split: SplitBy) -> Source:
    data = read_embeddings(path)
    identities, min_count = list_sorted_identities(data), 2 if test_only else MIN_IDENTITY_COUNT
    rule = ""
    if name in MAX_TRAINING_IDENTITY and not test_only:
        layout = Layout(name)
        if not all(identity.isdecimal() for identity in identities):
            raise DataSetError(
                f"{str(path)!r} is given as {name}, whose people are numbers. Use another name."
            )
        identities, rule = (
            get_standard_split(identities, layout)[1],
            f" after number {MAX_TRAINING_IDENTITY[layout]}",
        )
    if len(identities) < min_count:
        raise DataSetError(
            f"{str(path)!r} has too few people{rule}: {len(identities)}, and {min_count} are needed "
            "who are not in the backbone's training data."
        )
    # Exported backbones are named ARCHITECTURE-DIGEST.
    backbone = backbone or _sanitize_name(re.sub(r"-[0-9a-f]{12}$", "", data.embedder or path.stem))
    source = Source(name, backbone.lower(), path, select_identity_rows(data, identities), split, test_only)
    for cohort in [source.test] if test_only else [source.train, source.test]:
        cohort.scenarios.build(RATIOS[0])
    return source


def _check_sources(sources: Sequence[Source]) -> None:
    sources_by_name: dict[tuple[str, str], Source] = {}
    for source in sources:
        other = sources_by_name.setdefault((source.data_set, source.model), source)
        if other is not source:
            raise InvalidArgument(
                f"{str(other.path)!r} and {str(source.path)!r} are both {source.model} on {source.data_set}. "
                "Distinguish them as NAME:BACKBONE=FILE."
            )
    training_fingerprints = [
        fingerprint
        for source in sources
        if not source.test_only
        for fingerprint in compute_fingerprints(source.train.data)
    ]
    for source in sources:
        if len(overlap := find_fingerprinted_identities(source.test.data, training_fingerprints)):
            raise DataSetError(
                f"{str(source.path)!r}: test person {str(overlap[0])!r} has embeddings in training too "
                f"({len(overlap)} people in all). A test must be on people who are not in the training data."
            )


def _parse_data_argument(argument: str) -> tuple[str, DataSet]:
    match = _LABEL_PATTERN.fullmatch(argument)
    walks = read_data_set(Path(match[3]).expanduser() if match else argument)
    default_name = (
        walks.layout.value
        if walks.layout in MAX_TRAINING_IDENTITY
        else _sanitize_name(walks.path.absolute().stem)
    )
    return (match[1] if match else default_name).lower(), walks


def _split_for_backbone(name: str, walks: DataSet) -> Split:
    has_standard_split = name in MAX_TRAINING_IDENTITY
    split = split_data_set(
        walks, test=get_standard_split(walks.identities, Layout(name))[1] if has_standard_split else None
    )
    if len(split.test) < MIN_IDENTITY_COUNT:
        raise DataSetError(
            f"{str(walks.path)!r} has too few people: {len(split.test)} are held out from the backbone, "
            f"and the enrollment scenarios need {MIN_IDENTITY_COUNT}."
        )
    return split


def _train_backbones(
    name: str, walks: DataSet, split: Split, settings: Settings, output_directory: Path
) -> list[Path]:
    paths = []
    for architecture in settings.architectures:
        spec = ARCHITECTURE_REGISTRY[architecture]
        for dimension in settings.dimensions:
            paths.append(output_directory / "backbones" / f"{name}-{architecture}-{dimension}.onnx")
            _logger.info("Backbone %s", paths[-1].stem)
            train_backbone(
                spec.build_network(dimension),
                walks,
                paths[-1],
                # The test people are embedded once, below.
                split=replace(split, test=[]),
                preprocessing=spec.get_preprocessing(walks, settings.scaling),
                recipe=replace(spec.recipe, steps=settings.backbone_steps),
                device=settings.device,
            )
    return paths


def _embed_to_cache(model: Path, walks: DataSet, path: Path) -> Path:
    """Return an embeddings file whose name includes a digest of the model and the walks, so it is never
    stale.
    """
    embedder = Embedder(model)
    digest = hashlib.sha256(embedder.name.encode())
    for labelled in walks.walks:
        digest.update(
            f"{labelled.identity} {labelled.recording}".encode() + labelled.walk.keypoints.tobytes()
        )
    path = path.with_stem(f"{path.stem}-{digest.hexdigest()[:8]}")
    if not path.exists():
        write_embeddings(path, embed_data_set(walks, embedder))
    return path


def _sanitize_name(name: str) -> str:
    return re.sub(r"[^\w.+-]+", "-", name)
