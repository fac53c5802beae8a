"""`gaitsdk add`, `enroll` and `identify`."""

from collections import Counter
from collections.abc import Callable
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

import typer

from gaitsdk import validation
from gaitsdk.background import BackgroundModel
from gaitsdk.cli.galleries.options import (
    BackboneOption,
    FpirOption,
    GalleryArgument,
    InputsArgument,
    JsonOption,
    ModelOption,
)
from gaitsdk.cli.galleries.output import (
    EXIT_NOT_KNOWN,
    EXIT_SOME_REFUSED,
    format_count,
    format_table,
    print_result,
    show_progress,
)
from gaitsdk.cli.galleries.sources import InputSamples, read_inputs, read_stored_embedder
from gaitsdk.cli.pose_inputs import derive_identities
from gaitsdk.cli.pose_options import EveryoneOption, NameFromOption, add_read_options
from gaitsdk.embedding_files.columns import read_labels
from gaitsdk.embedding_files.kinds import InputKind
from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.base import Probes
from gaitsdk.poses.naming import NameSource
from gaitsdk.poses.options import ReadOptions
from gaitsdk.results import Decision, Status, to_jsonable
from gaitsdk.state.names import count_names

_BATCH_SIZE = 4096
_MAX_LISTED_NAMES = 20

SourceOption = Annotated[
    str | None, typer.Option(help="The name of the camera or sensor, for samples whose file names none.")
]
BackgroundOption = Annotated[
    Path | None, typer.Option(help="A background model's file. Default: the gallery's, or its embedder's.")
]
PriorOption = Annotated[
    float | None, typer.Option(help="The probability, beforehand, that a probe is enrolled. Default: 0.5.")
]
GroupOption = Annotated[bool, typer.Option("--group", help="All the samples are one person: decide once.")]
KeepPosesOption = Annotated[
    bool | None, typer.Option(help="Store each walk's poses with its sample. Default: the gallery's setting.")
]
KindOption = Annotated[InputKind | None, typer.Option(help="What the files hold, if it is ambiguous.")]
PartsOption = Annotated[
    int | None, typer.Option(min=1, help="The number of parts in each embedding, as in OpenGait's (256, 16).")
]


@add_read_options
def run_add(
    gallery: GalleryArgument,
    paths: InputsArgument,
    identity: Annotated[
        str | None,
        typer.Option(help="The identity of all samples. Default: a file's labels, or a pose file's path."),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="A name for each row: an .npy, or text with one on each line.")
    ] = None,
    embedder: BackboneOption = None,
    model: ModelOption = None,
    target_fpir: FpirOption = None,
    background: BackgroundOption = None,
    source: SourceOption = None,
    keep_poses: KeepPosesOption = None,
    kind: KindOption = None,
    parts: PartsOption = None,
    everyone: EveryoneOption = False,
    name_from: NameFromOption = None,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Store labelled samples. Creates the gallery if it does not exist."""
    if identity is not None and labels:
        raise typer.BadParameter("Pass --identity or --labels, not both.")
    background_model = BackgroundModel.load(background) if background else None
    stored_embedder = read_stored_embedder(gallery, must_exist=False)
    samples = read_inputs(
        paths,
        stored_embedder,
        embedder,
        read_options,
        kind=kind,
        parts=parts,
        source=source,
        everyone=everyone,
        keep_walks=stored_embedder.keeps_poses if keep_poses is None else keep_poses,
    )
    requested_names: object = read_labels(labels) if labels else identity
    if requested_names is None:
        requested_names = _get_file_names(samples, name_from)
    names = validation.broadcast_argument(
        requested_names, len(samples.origins), validation.validate_name, "labels"
    )
    _check_concurrent_names(samples, names)
    with (
        show_progress("Storing"),
        Gallery(
            gallery,
            embedder=samples.embedder,
            model=model,
            background=background_model,
            target_fpir=target_fpir,
            keep_poses=keep_poses,
            pose_model=samples.pose_model,
        ) as opened,
    ):
        ids = opened.add(
            samples.stack_embeddings(),
            names,
            time=samples.times,
            metadata=samples.metadata,
            recording=samples.recordings,
            source=samples.sources,
            poses=samples.get_poses(),
        )
        identity_count = len(opened)
    counts = count_names(names)
    summary = (
        f"Added {format_count(len(ids), 'sample')}. "
        f"The gallery has {format_count(identity_count, 'person', 'people')}."
    )
    print_result(
        as_json,
        {"sample_ids": ids, "people": identity_count, "identities": counts, "refused": samples.refused_count},
        [summary, f"Samples added by name: {_format_name_counts(counts)}"],
    )
    raise typer.Exit(EXIT_SOME_REFUSED if samples.refused_count else 0)


@add_read_options
def run_enroll(
    gallery: GalleryArgument,
    paths: InputsArgument,
    embedder: BackboneOption = None,
    model: ModelOption = None,
    target_fpir: FpirOption = None,
    background: BackgroundOption = None,
    source: SourceOption = None,
    prior: PriorOption = None,
    group: GroupOption = False,
    keep_poses: KeepPosesOption = None,
    kind: KindOption = None,
    parts: PartsOption = None,
    everyone: EveryoneOption = False,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Decide on each sample and store it. Creates the gallery if it does not exist."""
    background_model = BackgroundModel.load(background) if background else None
    stored_embedder = read_stored_embedder(gallery, must_exist=False)
    samples = read_inputs(
        paths,
        stored_embedder,
        embedder,
        read_options,
        kind=kind,
        parts=parts,
        source=source,
        everyone=everyone,
        keep_walks=group or (stored_embedder.keeps_poses if keep_poses is None else keep_poses),
    )
    group_probes = _select_group(samples) if group else None
    with (
        show_progress("Enrolling", len(samples.origins)) as advance,
        Gallery(
            gallery,
            embedder=samples.embedder,
            model=model,
            background=background_model,
            target_fpir=target_fpir,
            keep_poses=keep_poses,
            pose_model=samples.pose_model,
        ) as opened,
        opened.transaction(),
    ):
        if group_probes is None:
            decisions = _enroll_rows(opened, samples, prior, advance)
        else:
            decision = opened.enroll_group(
                group_probes,
                time=samples.times,
                metadata=samples.metadata,
                recording=samples.recordings,
                source=samples.sources,
                poses=samples.get_poses(),
                prior=prior,
            )
            decisions = [decision]
    _print_decisions(samples, decisions, as_json)


@add_read_options
def run_identify(
    gallery: GalleryArgument,
    paths: InputsArgument,
    require_known: Annotated[
        bool,
        typer.Option("--require-known", help=f"Exit with {EXIT_NOT_KNOWN} unless every status is known."),
    ] = False,
    embedder: BackboneOption = None,
    model: ModelOption = None,
    target_fpir: FpirOption = None,
    background: BackgroundOption = None,
    source: SourceOption = None,
    prior: PriorOption = None,
    group: GroupOption = False,
    kind: KindOption = None,
    parts: PartsOption = None,
    everyone: EveryoneOption = False,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Decide on each sample, and store nothing."""
    background_model = BackgroundModel.load(background) if background else None
    stored_embedder = read_stored_embedder(gallery, must_exist=True)
    samples = read_inputs(
        paths,
        stored_embedder,
        embedder,
        read_options,
        kind=kind,
        parts=parts,
        source=source,
        everyone=everyone,
        keep_walks=group,
    )
    group_probes = _select_group(samples) if group else None
    with (
        show_progress("Identifying", len(samples.origins)) as advance,
        Gallery(
            gallery,
            embedder=samples.embedder,
            model=model,
            background=background_model,
            target_fpir=target_fpir,
            read_only=True,
        ) as opened,
    ):
        if group_probes is None:
            decisions = _identify_rows(opened, samples, prior, advance)
        else:
            decisions = [
                opened.identify_group(
                    group_probes, recording=samples.recordings, source=samples.sources, prior=prior
                )
            ]
    _print_decisions(samples, decisions, as_json)
    if require_known and any(decision.status is not Status.KNOWN for decision in decisions):
        raise typer.Exit(EXIT_NOT_KNOWN)


def _enroll_rows(
    gallery: Gallery, samples: InputSamples, prior: float | None, advance: Callable[[int], None]
) -> list[Decision]:
    decisions, poses = list[Decision](), samples.get_poses()
    for row, probe in enumerate(samples.stack_embeddings()):
        concurrent_identities = (
            decisions[other].identity for other in samples.concurrent_rows.get(row, ()) if other < row
        )
        decisions.append(
            gallery.enroll(
                probe,
                time=samples.times[row],
                metadata=samples.metadata[row],
                recording=samples.recordings[row],
                source=samples.sources[row],
                poses=poses[row],
                prior=prior,
                exclude=tuple(filter(None, concurrent_identities)),
            )
        )
        advance(1)
    return decisions


def _identify_rows(
    gallery: Gallery, samples: InputSamples, prior: float | None, advance: Callable[[int], None]
) -> list[Decision]:
    decisions, probes = list[Decision](), samples.stack_embeddings()
    for start in range(0, len(probes), _BATCH_SIZE):
        rows = slice(start, start + _BATCH_SIZE)
        decisions += gallery.identify_many(probes[rows], source=samples.sources[rows], prior=prior)
        advance(len(decisions) - start)
    return decisions


def _select_group(samples: InputSamples) -> Probes:
    """Return the walks if every sample has one, so that the gallery weights them by quality."""
    _check_concurrent_names(samples, ["one person"] * len(samples.origins))
    walks = [walk for walk in samples.get_poses() if walk is not None]
    return walks if len(walks) == len(samples.origins) else samples.stack_embeddings()


def _get_file_names(samples: InputSamples, name_from: NameSource | None) -> list[str | None]:
    """Return the names that the files and paths give; raises `InvalidArgument` if a sample has none."""
    embedding_count = len(samples.origins) - len(samples.walks)
    names = samples.identities[:embedding_count] + derive_identities(samples.walks, name_from)
    if None not in names:
        return names
    row = names.index(None)
    if row < embedding_count:
        cause = "has no name. Pass --identity or --labels, or add an identity column."
    elif samples.walks[row - embedding_count].is_whole_recording:
        cause = (
            "could be named by more than one part of its path. Pass --identity if the files show one "
            "person, or else --labels, or --name-from with 'file', 'directory' or 'top-directory'."
        )
    else:
        cause = "has no name, since its file holds several walks. Pass --identity or --labels."
    raise InvalidArgument(f"{samples.origins[row]!r} {cause}")


def _check_concurrent_names(samples: InputSamples, names: list[str]) -> None:
    for row, other_rows in samples.concurrent_rows.items():
        for other in other_rows:
            if names[row] == names[other]:
                raise InvalidArgument(
                    f"{samples.origins[row]!r} and {samples.origins[other]!r} are in view together, "
                    f"so they cannot both be {names[row]!r}. Omit --everyone."
                )


def _format_name_counts(counts: dict[str, int]) -> str:
    listed = [f"{name} ({count:,})" for name, count in islice(counts.items(), _MAX_LISTED_NAMES)]
    return ", ".join(listed) + (
        f" and {len(counts) - len(listed):,} more" if len(counts) > len(listed) else ""
    )


def _print_decisions(samples: InputSamples, decisions: list[Decision], as_json: bool) -> None:
    origins = samples.origins
    if len(decisions) < len(origins):
        origins = [f"{origins[0]} and {len(origins) - 1:,} more"]
    pairs, counts = (
        list(zip(origins, decisions, strict=True)),
        Counter(decision.status for decision in decisions),
    )
    entries = [{"source": source, **to_jsonable(decision)} for source, decision in (pairs if as_json else ())]
    lines = format_table(
        ("source", "status", "identity", "probability", "likeliest", "sample"),
        (
            (
                source,
                status,
                name,
                f"{probability:.3f}",
                candidates[0].identity if candidates else None,
                sample,
            )
            for source, (status, name, probability, candidates, sample) in pairs
        ),
    )
    summary = ", ".join(f"{counts[status]:,} {status}" for status in Status)
    print_result(as_json, {"decisions": entries, "refused": samples.refused_count}, chain(lines, [summary]))
    if samples.refused_count:
        raise typer.Exit(EXIT_SOME_REFUSED)
