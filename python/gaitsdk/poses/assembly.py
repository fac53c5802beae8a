"""From any format's detections to walks: skeleton, coordinates, timing, tracks, and checks on the result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.poses import anatomy
from gaitsdk.poses.bystanders import sort_subject_first
from gaitsdk.poses.formats.detections import Detections
from gaitsdk.poses.frame_rate import check_cadence, derive_frame_timing
from gaitsdk.poses.geometry import Orientation, apply_aspect_ratio, correct_orientation
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.skeletons import (
    JOINT_COUNT_SUMMARY,
    SKELETONS,
    Skeleton,
    find_coco_indices,
    find_missing_joint,
    find_skeleton_names,
    normalize_joint_name,
    select_coco_joints,
)
from gaitsdk.poses.tracking import split_single_track, track_detections
from gaitsdk.poses.walk import DEFAULT_FPS, Walk
from gaitsdk.validation import FloatArray, IndexArray

MAX_DETECTIONS_PER_FRAME = 300
# Phantoms, by their mean confidence relative to that of the source's best detections.
_MIN_DETECTION_CONFIDENCE_RATIO, _MIN_TRACK_CONFIDENCE_RATIO = 0.25, 0.4
_REFERENCE_DETECTION_RANK = 10


def build_walks(detections: Detections, options: ReadOptions) -> list[Walk]:
    """Convert detections to at least one walk, with the subject first.

    Raises:
        PoseFileError: There are no poses, or an argument in `options` is needed or contradicts them.
    """
    if not len(detections.poses):
        raise PoseFileError("it holds no poses.")
    skeleton, alternative_names = _choose_skeleton(detections, options)
    orientation = Orientation(options.orientation or Orientation.UPRIGHT)
    # An incorrect layout breaks tracking, so it is tested on the detections and not on a track.
    poses = select_coco_joints(detections.poses, skeleton)
    is_plausible = anatomy.is_plausible_body(correct_orientation(poses, orientation))
    if not is_plausible and (layout := _find_fitting_layout(detections, skeleton, alternative_names)):
        poses, orientation = _resolve_layout(detections, options, *layout)
    aspect_ratio = detections.aspect_ratio if options.aspect_ratio is None else options.aspect_ratio
    if not detections.has_equal_units:
        apply_aspect_ratio(poses, aspect_ratio, width_axis=int(orientation is Orientation.SWAPPED_XY))
    timed_walks = dict(_split_into_walks(detections, correct_orientation(poses, orientation), options.fps))
    walks = sort_subject_first(list(timed_walks))
    if not timed_walks[walks[0]]:
        check_cadence(walks[0], detections.max_cadence)
    return walks


def _choose_skeleton(detections: Detections, options: ReadOptions) -> tuple[Skeleton, list[str]]:
    """Return the skeleton to try first, and the names of others that it could be."""
    joint_count, names = detections.poses.shape[1], detections.joint_names
    if options.skeleton is not None:
        if len(options.skeleton) != joint_count:
            raise PoseFileError(f"it has {joint_count} joints, but skeleton has {len(options.skeleton)}.")
        return tuple(options.skeleton), find_skeleton_names(joint_count)
    if names is not None and any(map(normalize_joint_name, names)):
        if missing_joint := find_missing_joint(names):
            raise PoseFileError(
                f"its skeleton has no {missing_joint!r}. Shoulders, hips, knees and ankles are required.",
                parameter="skeleton",
                remedy="If its joints have other names, list them in order in {}.",
            )
        return names, []
    if not (skeleton_names := find_skeleton_names(joint_count)):
        raise PoseFileError(
            f"its skeleton has {joint_count} joints, and the known ones have {JOINT_COUNT_SUMMARY}.",
            parameter="skeleton",
            remedy="List the name of each joint in {}.",
        )
    return SKELETONS[skeleton_names[0]], skeleton_names[1:]


def _find_fitting_layout(
    detections: Detections, skeleton: Skeleton, alternative_names: list[str]
) -> tuple[FloatArray, str | None, Orientation] | None:
    """Return the COCO poses, the alternative skeleton's name and the orientation that fit a body."""
    for name in (None, *alternative_names):
        poses = select_coco_joints(detections.poses, SKELETONS[name] if name else skeleton)
        if orientation := anatomy.find_fitting_orientation(poses):
            return poses, name, orientation
    return None


def _resolve_layout(
    detections: Detections,
    options: ReadOptions,
    poses: FloatArray,
    skeleton_name: str | None,
    orientation: Orientation,
) -> tuple[FloatArray, Orientation]:
    """Accept a layout other than the expected one if it loses nothing and is certain, or else name it."""
    if skeleton_name and (options.skeleton is not None or -1 in find_coco_indices(SKELETONS[skeleton_name])):
        expected = "the given" if options.skeleton is not None else "the default"
        raise PoseFileError(
            f"its joint order does not fit a body in {expected} skeleton, but does in {skeleton_name!r}.",
            parameter="skeleton",
            value=skeleton_name,
            remedy="Pass {} if that is what the estimator writes.",
        )
    given_orientation = Orientation(options.orientation or Orientation.UPRIGHT)
    if anatomy.is_plausible_body(correct_orientation(poses, given_orientation)):
        return poses, given_orientation
    if orientation is Orientation.Y_UP and detections.may_have_y_up and options.orientation is None:
        return poses, orientation
    if orientation is Orientation.UPRIGHT:
        raise PoseFileError(f"the person is already upright, but orientation is {given_orientation.value!r}.")
    cause, remedy = anatomy.describe_orientation(orientation)
    raise PoseFileError(f"the {cause}", parameter="orientation", value=orientation.value, remedy=remedy)


def _split_into_walks(
    detections: Detections, poses: FloatArray, given_fps: float | None
) -> Iterator[tuple[Walk, bool]]:
    """Yield each walk, and whether its frame rate is known."""
    confidence = _compute_relative_confidence(poses)
    is_kept = confidence >= _MIN_DETECTION_CONFIDENCE_RATIO
    sequences, frame_numbers = zip(*detections.frames, strict=True)
    all_frames, ids = np.array(frame_numbers, np.int64), _encode_track_ids(detections.ids)
    tracks = []
    for sequence, rows in _group_rows(sequences):
        frames, fps = all_frames[rows], detections.fps
        if detections.times is not None:
            times = detections.times[rows]
            timing = (
                derive_frame_timing(times, frames)
                if detections.is_numbered or detections.one_person
                else None
            )
            if timing is None and not detections.is_numbered:
                timing = derive_frame_timing(times, None)
            # A stated rate goes with the source's own frame numbers.
            if timing and not (fps and detections.is_numbered):
                frames, fps = timing
        fps = given_fps or fps
        order = np.argsort(frames, kind="stable")
        order = order[is_kept[rows[order]]]
        rows, frames = rows[order], frames[order]
        if not len(rows):
            continue
        track_ids = None if ids is None else ids[rows]
        for track in _find_tracks(frames, poses[rows], fps or DEFAULT_FPS, track_ids, detections.one_person):
            tracks.append((sequence, rows[track], frames[track], fps))
    if len(tracks) > 1:
        # Within a sequence, since another video may have been filmed in worse conditions.
        means = [float(confidence[rows].sum()) / len(rows) for _, rows, _, _ in tracks]
        best_means: dict[str, float] = defaultdict(float)
        for (sequence, *_), mean in zip(tracks, means, strict=True):
            best_means[sequence] = max(best_means[sequence], min(mean, 1))
        tracks = [
            track
            for track, mean in zip(tracks, means, strict=True)
            if mean >= _MIN_TRACK_CONFIDENCE_RATIO * best_means[track[0]]
        ]
    for sequence, rows, frames, fps in tracks:
        yield Walk.from_frames(frames, poses[rows], fps or DEFAULT_FPS, sequence), fps is not None


def _compute_relative_confidence(poses: FloatArray) -> FloatArray:
    """Return each pose's mean confidence over its present joints, as a fraction of the best poses'."""
    confidence = poses[..., 2]
    means = confidence.sum(axis=1) / np.maximum((confidence > 0).sum(axis=1), 1)
    if not (present_count := int(np.count_nonzero(means))):
        raise PoseFileError("it holds no poses.")
    reference_rank = len(means) - min(_REFERENCE_DETECTION_RANK, -(-present_count // 2))
    relative: FloatArray = means / np.partition(means, reference_rank)[reference_rank]
    return relative


def _group_rows(sequences: Sequence[str]) -> list[tuple[str, IndexArray]]:
    if sequences.count(sequences[0]) == len(sequences):
        return [(sequences[0], np.arange(len(sequences)))]
    rows_by_sequence = defaultdict(list)
    for row, sequence in enumerate(sequences):
        rows_by_sequence[sequence].append(row)
    return [(sequence, np.array(rows)) for sequence, rows in rows_by_sequence.items()]


def _find_tracks(
    frames: IndexArray, poses: FloatArray, fps: float, ids: IndexArray | None, is_one_person: bool
) -> list[IndexArray]:
    if (frames[MAX_DETECTIONS_PER_FRAME:] == frames[:-MAX_DETECTIONS_PER_FRAME]).any():
        raise PoseFileError(
            f"a frame has more than {MAX_DETECTIONS_PER_FRAME} people, which is the limit. "
            "Check the frame numbers."
        )
    if is_one_person and np.diff(frames).all():
        return split_single_track(frames, poses, fps)
    return track_detections(frames, poses, fps, ids)


def _encode_track_ids(values: Sequence[object] | None) -> IndexArray | None:
    """Return an integer for each tracker id, or None if the ids are absent or all equal."""
    if values is None or values.count(values[0]) == len(values):
        return None
    ids = [value[0] if isinstance(value, list) and len(value) == 1 else value for value in values]
    if not all(isinstance(value, int | float | str) for value in ids):
        return None
    numbers = {value: number for number, value in enumerate(dict.fromkeys(ids))}
    return np.array([numbers[value] for value in ids])
