"""Converting a data set's walks to evaluation clips."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from gaitsdk.errors import DataSetError, InvalidArgument, UnusableWalk
from gaitsdk.poses import Preprocessing, Walk
from gaitsdk.poses.preprocessing import compute_clip_indices, resample
from gaitsdk.validation import FloatArray
from gaitsdk_train.datasets.cameras import TEST_VIEWS, project_to_camera
from gaitsdk_train.datasets.data_set import DataSet, LabelledWalk, Walk3D
from gaitsdk_train.progress import show_progress

WHOLE_WALK = 0

_Prepared = TypeVar("_Prepared")
_logger = logging.getLogger(__name__)


def prepare_usable_walks(
    data: DataSet, prepare: Callable[[Walk | Walk3D], _Prepared]
) -> Iterator[tuple[LabelledWalk, _Prepared]]:
    """Yield each walk with `prepare`'s result. Walks that raise `UnusableWalk` are skipped with a warning."""
    rejections = []
    with show_progress("Walks", len(data.walks)) as advance:
        for labelled in data.walks:
            try:
                yield labelled, prepare(labelled.walk)
            except UnusableWalk as error:
                rejections.append(f"{labelled.source!r}: {error}")
            advance("")
    if len(rejections) == len(data.walks):
        raise DataSetError(
            f"None of {len(rejections)} walks in {str(data.path)!r} is usable. {rejections[0]}"
        )
    if rejections:
        _logger.warning(
            "Skipped %d of %d walks. The first is %s", len(rejections), len(data.walks), rejections[0]
        )


def select_usable_frames(walk: Walk | Walk3D, preprocessing: Preprocessing) -> FloatArray:
    """Return the frames of `walk` at `preprocessing.fps`. Raises `UnusableWalk` if there are too few."""
    if isinstance(walk, Walk):
        return preprocessing.select_usable_frames(walk)
    frames = resample(walk.keypoints, walk.fps, preprocessing.fps)
    if len(frames) < preprocessing.frames / 2:
        raise UnusableWalk(
            f"The walk is too short: {len(frames)} frames, for clips of {preprocessing.frames}."
        )
    return frames


def generate_clip_groups(
    data: DataSet, preprocessing: Preprocessing, clips: int | None = None
) -> Iterator[tuple[LabelledWalk, FloatArray]]:
    """Yield the labels and the network's input for each row of an embeddings file.

    Each walk gives `clips` rows of one clip, or with `WHOLE_WALK` one row of all its clips. A 3D walk gives
    as many for each test view. The default is the whole walk in 2D, and one clip in 3D.
    """
    if clips is None:
        clips = 1 if data.is_3d else WHOLE_WALK
    if clips < 0:
        raise InvalidArgument(f"clips must be 0 or more, not {clips}.")
    for labelled, groups in prepare_usable_walks(
        data, lambda walk: _build_walk_groups(walk, preprocessing, clips)
    ):
        for view, group in groups:
            yield labelled if view is None else replace(labelled, view=str(view)), group


def _build_walk_groups(
    walk: Walk | Walk3D, preprocessing: Preprocessing, clips: int
) -> list[tuple[int | None, FloatArray]]:
    if isinstance(walk, Walk):
        all_clips = preprocessing.clips(walk)
        if clips == WHOLE_WALK:
            return [(None, all_clips)]
        even_clips = _sample_even_clips(preprocessing.select_usable_frames(walk), clips, preprocessing.frames)
        return [(None, clip[None]) for clip in preprocessing.normalize(even_clips)]
    frames = select_usable_frames(walk, preprocessing)
    if clips == WHOLE_WALK:
        all_clips = frames[preprocessing.compute_covering_indices(len(frames))]
        return [(view, preprocessing.normalize(project_to_camera(all_clips, view))) for view in TEST_VIEWS]
    # Each view gets a different segment. The order varies by walk, so no view always gets the turn-around.
    views = np.random.default_rng(len(frames)).permutation(np.repeat(TEST_VIEWS, clips))
    inputs = preprocessing.normalize(
        project_to_camera(_sample_even_clips(frames, len(views), preprocessing.frames), views)
    )
    return [(int(views[row]), inputs[row, None]) for row in np.argsort(views, kind="stable")]


def _sample_even_clips(frames: FloatArray, clip_count: int, clip_length: int) -> FloatArray:
    """Return the clips centered on `clip_count` equal segments of `frames`."""
    starts = (np.arange(clip_count) + 0.5) / clip_count * max(len(frames) - clip_length, 0)
    return frames[compute_clip_indices(starts.round().astype(np.int64), clip_length, len(frames))]
