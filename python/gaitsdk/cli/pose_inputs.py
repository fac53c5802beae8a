"""Embedding the recordings that a command is given, past any that is refused."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gaitsdk.cli.galleries.output import show_progress
from gaitsdk.cli.terminal import error_console, escape_control_characters, format_option
from gaitsdk.errors import GaitError, PoseFileError, UnusableWalk
from gaitsdk.poses.bystanders import sort_subject_first
from gaitsdk.poses.naming import NameSource, derive_names
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.reading import read_source
from gaitsdk.poses.recordings import Recording, list_recordings
from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

if TYPE_CHECKING:
    from gaitsdk.embedder import Embedder


@dataclass(frozen=True, eq=False)
class EmbeddedWalk:
    """The embedding of one walk in a recording.

    Attributes:
        origin: The path, followed by the video and the person number if the recording has several.
        concurrent_indices: The indices, in the returned list, of the walks in view at the same time.
        start_time: Seconds since 1970, if the recording states when it began.
        walk: The poses, if they were requested.
    """

    recording: Recording
    origin: str
    embedding: FloatArray
    concurrent_indices: tuple[int, ...]
    start_time: float | None
    walk: Walk | None

    @property
    def is_whole_recording(self) -> bool:
        """False if the recording has several people or videos, of which its path names none."""
        return self.origin == str(self.recording.path)


def embed_pose_inputs(
    paths: Iterable[Path],
    embedder: "Embedder",
    options: ReadOptions,
    *,
    everyone: bool = False,
    keep_walks: bool = False,
) -> tuple[list[EmbeddedWalk], int]:
    """Embed the subject of each recording, and print each refusal on standard error.

    Args:
        paths: Pose files, and directories that are searched recursively. A file of several videos, such as
            GaitGraph's CSV, has a recording for each.
        embedder: The embedder to apply.
        options: How to read the files.
        everyone: Embed every usable walk of a recording, not only its subject.
        keep_walks: Return the poses too.

    Returns:
        The embedded walks, and the number of refused recordings.
    """
    embedded_walks: list[EmbeddedWalk] = []
    refused_count, read_fraction = 0, 0.0

    def report_refusal(error: GaitError) -> None:
        nonlocal refused_count
        refused_count += 1
        message = escape_control_characters(error.format_message(format_option))
        error_console.print(f"Refused {message}", soft_wrap=True)

    def report_video_progress(seconds: float, duration: float | None) -> None:
        nonlocal read_fraction
        fraction = min(seconds / duration, 1) if duration else 0.0
        advance(fraction - read_fraction)
        read_fraction = fraction

    recordings = list_recordings(paths, include_videos=options.pose_model is not None)
    with show_progress("Embedding", len(recordings)) as advance:
        for recording in recordings:
            read_fraction = 0.0
            try:
                walks_by_video = _group_by_video(read_source(recording.path, options, report_video_progress))
            except PoseFileError as error:
                report_refusal(error)
                walks_by_video = {}
            for label, walks in sorted(walks_by_video.items()):
                origin = f"{recording.path}, {label}" if len(walks_by_video) > 1 else str(recording.path)
                if not everyone:
                    walks = (sort_subject_first(walks) if len(walks_by_video) > 1 else walks)[:1]
                try:
                    offset = len(embedded_walks)
                    embedded_walks += _embed_video(recording, origin, walks, embedder, offset, keep_walks)
                except UnusableWalk as error:
                    report_refusal(error.with_prefix(f"{origin!r}: "))
            advance(1 - read_fraction)
    return embedded_walks, refused_count


def derive_identities(walks: list[EmbeddedWalk], source: NameSource | None) -> list[str | None]:
    """Return the name that each walk's path gives it, or None where the path is ambiguous."""
    recordings = list(dict.fromkeys(walk.recording for walk in walks))
    names = dict(zip(recordings, derive_names(recordings, source), strict=True))
    return [names[walk.recording] if walk.is_whole_recording else None for walk in walks]


def _group_by_video(walks: list[Walk]) -> dict[str, list[Walk]]:
    walks_by_video: dict[str, list[Walk]] = {}
    for walk in walks:
        walks_by_video.setdefault(walk.label, []).append(walk)
    return walks_by_video


def _embed_video(
    recording: Recording, origin: str, walks: list[Walk], embedder: "Embedder", offset: int, keep_walks: bool
) -> list[EmbeddedWalk]:
    """Skip unusable walks, and raise the first `UnusableWalk` only if no walk is usable."""
    usable_walks, errors = [], []
    for number, walk in enumerate(walks, 1):
        try:
            usable_walks.append((number, walk, embedder.embed(walk)))
        except UnusableWalk as error:
            errors.append(error)
    if not usable_walks:
        raise errors[0]
    starts, ends = np.array([(walk.first_frame, walk.last_frame) for _, walk, _ in usable_walks]).T
    embedded_walks = []
    for index, (number, walk, embedding) in enumerate(usable_walks):
        overlapping = np.flatnonzero((starts <= walk.last_frame) & (ends >= walk.first_frame)).tolist()
        concurrent_indices = tuple(offset + other for other in overlapping if other != index)
        walk_origin = origin if len(walks) == 1 else f"{origin}, person {number}"
        kept_walk = walk if keep_walks else None
        embedded_walks.append(
            EmbeddedWalk(recording, walk_origin, embedding, concurrent_indices, walk.start_time, kept_walk)
        )
    return embedded_walks
