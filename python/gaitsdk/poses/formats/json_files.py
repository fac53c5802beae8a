"""JSON files of poses: how a document divides into frames, and what it states about them."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.formats import field_names
from gaitsdk.poses.formats.detections import FLAT_SHAPES, Detections
from gaitsdk.poses.formats.field_names import find_name, fold_name
from gaitsdk.poses.formats.frame_names import parse_frame_name, parse_frame_names, parse_timestamp
from gaitsdk.poses.formats.json_poses import PERSON_LIST_NAMES, PoseCollector, get_object_keys
from gaitsdk.poses.formats.tables import parse_rows
from gaitsdk.poses.frame_rate import ALPHAPOSE_MAX_CADENCE
from gaitsdk.poses.options import ReadOptions

SINGLE_FRAME_MESSAGE = "it holds a single frame. Give the directory that holds all the frames of the walk."
_NO_POSES_MESSAGE = (
    "it holds no poses, or not as AlphaPose, OpenPose, MMPose, Ultralytics or MediaPipe write them. "
    "Each frame needs 'keypoints' or 'landmarks'."
)
_FRAME_LIST_NAMES = (
    *("instanceinfo", "frames", "annotations", "results", "data", "sequence", "posedata", "framedata"),
    *field_names.POSE_NAMES,
)
_ALPHAPOSE_START = re.compile(rb'\W*\{[^{}]{0,4096}?"image_id"')
# Ultralytics' JSON and MMPose's output for one image are a list of people that could pass for frames.
_PERSON_MARKERS = ({"keypoint_scores", "bbox"}, {"class", "box"})
_MAX_UNMARKED_PERSON_COUNT = 8
_MAX_NESTING = 3
# Frames without a detection may lack the keys of the joints.
_MAX_EXAMINED_RECORDS = 1000
_X_KEY = re.compile(r"(?<![a-zA-Z])[xX](?![a-zA-Z])|[a-z]X$")
_NON_SEPARATOR = re.compile(r"[^\s,]")


class _AlphaPoseEntry(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """`Raw` fields are skipped without parsing their numbers."""

    image_id: str | int
    keypoints: list[float]
    idx: Any = None
    category_id: msgspec.Raw = msgspec.Raw()
    score: msgspec.Raw = msgspec.Raw()
    box: msgspec.Raw = msgspec.Raw()


_ALPHAPOSE_DECODER = msgspec.json.Decoder(list[_AlphaPoseEntry])


class FrameValue(NamedTuple):
    """The JSON value of one frame. `name` is an image name, a frame number, or None for its position."""

    name: str | None
    value: Any
    track_id: object = None
    scores: Any = None


def decode_json(content: bytes) -> Any:
    """Decode JSON, or JSON Lines and other concatenated documents as a list; raises `PoseFileError`."""
    try:
        try:
            return msgspec.json.decode(content)
        except ValueError:
            # Python's own writer spells a missing joint NaN, which strict JSON lacks.
            return json.loads(content)
    except (ValueError, RecursionError) as error:
        try:
            if getattr(error, "msg", None) == "Extra data":
                return list(_decode_concatenated(content.decode("utf-8-sig")))
        except (ValueError, RecursionError):
            pass
        raise PoseFileError(f"it is truncated or is not JSON ({error}).") from None


def parse_json(content: bytes, options: ReadOptions) -> Detections:
    """Parse a JSON file that holds a whole recording."""
    if not _ALPHAPOSE_START.match(content):
        return _parse_document(content, options)
    return replace(
        _parse_alphapose(content) or _parse_document(content, options), max_cadence=ALPHAPOSE_MAX_CADENCE
    )


def _parse_document(content: bytes, options: ReadOptions) -> Detections:
    document = decode_json(content)
    if not document or not isinstance(document, list | dict):
        raise PoseFileError("it holds no poses.")
    if isinstance(document, list) and _is_record_list(document):
        return parse_rows(_convert_records(document), options)
    is_short_list = isinstance(document, list) and len(document) <= _MAX_UNMARKED_PERSON_COUNT
    if is_short_list and _is_marked_person_list(document):
        raise PoseFileError(SINGLE_FRAME_MESSAGE)
    metadata = _find_metadata(document)
    detections = collect_frames(_iterate_frames(document), options, metadata)
    if len(set(detections.frames)) == 1:
        raise PoseFileError(SINGLE_FRAME_MESSAGE)
    return detections


def is_single_frame(document: Any) -> bool | None:
    """Return whether a document is one frame, or None if it holds no pose and so could be either."""
    if _is_marked_person_list(document):
        return True
    entries = document if isinstance(document, list) else []
    frame_names = {str(e.get(get_object_keys(e).frame or "")) for e in entries if isinstance(e, dict)}
    collector = PoseCollector()
    collector.collect(_unwrap_image(document))
    if len(frame_names) > 1 or len(collector) > _MAX_UNMARKED_PERSON_COUNT:
        return False
    if isinstance(document, dict) and not len(collector) and not get_object_keys(document).contents:
        return False
    return True if len(collector) else None


def collect_frames(
    frame_values: Iterable[FrameValue], options: ReadOptions, metadata: dict[str, Any] | None = None
) -> Detections:
    """Return the detections in some frames. `metadata` holds the document's fields by folded name."""
    collector, names, times, is_numbered = PoseCollector(), list[str](), list[float](), True
    metadata = metadata or {}
    for position, (name, value, track_id, scores) in enumerate(frame_values):
        try:
            collector.collect(_unwrap_image(value), track_id, scores)
        except PoseFileError as error:
            raise error.with_prefix(f"frame {(name or str(position))[:80]}: ") from None
        if pose_count := len(collector) - len(names):
            entry = value[0] if isinstance(value, list) else value
            time_key = get_object_keys(entry).time if isinstance(entry, dict) else None
            is_numbered &= name is not None
            names += [name or str(position)] * pose_count
            times += [parse_timestamp(entry[time_key]) if time_key else np.nan] * pose_count
    if not names:
        raise PoseFileError(_NO_POSES_MESSAGE)
    frames, name_times = parse_frame_names(names)
    poses, joint_names = collector.build_poses(options, field_names.find_joint_names(metadata))
    return Detections(
        frames,
        poses,
        collector.ids,
        one_person=not collector.has_person_lists and not any(collector.ids) and not is_numbered,
        joint_names=joint_names,
        fps=field_names.find_fps(metadata),
        times=np.array(times) if name_times is None else name_times,
        is_numbered=is_numbered and name_times is None,
        aspect_ratio=field_names.find_aspect_ratio(metadata),
    )


def _decode_concatenated(text: str) -> Iterator[Any]:
    decoder, end = json.JSONDecoder(), 0
    while match := _NON_SEPARATOR.search(text, end):
        document, end = decoder.raw_decode(text, match.start())
        yield document


def _parse_alphapose(content: bytes) -> Detections | None:
    """The fast path for AlphaPose's default format. Returns None for anything irregular."""
    try:
        entries = _ALPHAPOSE_DECODER.decode(content)
    except (ValueError, RecursionError):
        return None
    keypoints = [entry.keypoints for entry in entries]
    value_count = len(keypoints[0])
    if FLAT_SHAPES.get(value_count, (0, 0))[1] != 3 or set(map(len, keypoints)) != {value_count}:
        return None
    with np.errstate(over="ignore"):
        poses = np.fromiter(chain.from_iterable(keypoints), np.float32, len(entries) * value_count)
    frames, times = parse_frame_names([str(entry.image_id) for entry in entries])
    ids = [entry.idx for entry in entries]
    return Detections(frames, poses.reshape(len(entries), -1, 3), ids, times=times, is_numbered=times is None)


def _unwrap_image(document: Any) -> Any:
    """MMPose's demo wraps the people of one image like the frames of a video."""
    return document.get("instance_info", document) if isinstance(document, dict) else document


def _is_marked_person_list(entries: Any) -> bool:
    return (
        isinstance(entries, list)
        and bool(entries)
        and isinstance(first := entries[0], dict)
        and any(first.keys() >= markers for markers in _PERSON_MARKERS)
        and not get_object_keys(first).frame
    )


def _find_metadata(document: Any) -> dict[str, Any]:
    """Return the fields of the document and of the objects directly in it, or those of its first frame."""
    root = document if isinstance(document, dict) else document[0]
    if not isinstance(root, dict):
        return {}
    objects = [*(value for value in root.values() if isinstance(value, dict) and root is document), root]
    metadata = {fold_name(key): value for fields in objects for key, value in fields.items()}
    match root:
        case {"categories": [{"keypoints": list(names)}, *_]}:
            metadata[field_names.JOINT_LIST_NAMES[0]] = names
    return metadata


def _iterate_frames(document: Any, scores: Any = None, depth: int = 0) -> Iterator[FrameValue]:
    if isinstance(document, list):
        yield from _iterate_frame_list(document, scores)
    elif isinstance(document, dict) and depth <= _MAX_NESTING:
        fields = {fold_name(key): value for key, value in document.items() if isinstance(value, list | dict)}
        if find_name(PERSON_LIST_NAMES[:2], fields):
            raise PoseFileError(SINGLE_FRAME_MESSAGE)
        if name := find_name(_FRAME_LIST_NAMES, fields):
            if _is_marked_person_list(fields[name]):
                raise PoseFileError(SINGLE_FRAME_MESSAGE)
            scores = field_names.find_value(field_names.SCORE_NAMES, fields)
            yield from _iterate_frames(fields[name], scores, depth + 1)
        else:
            yield from _iterate_frame_mapping(document, depth)


def _iterate_frame_list(entries: list[Any], scores: Any) -> Iterator[FrameValue]:
    has_scores = isinstance(scores, list) and len(scores) == len(entries)
    for index, entry in enumerate(entries):
        name = None
        if isinstance(entry, dict) and (keys := get_object_keys(entry)).frame:
            if keys.frame == "image_id" and not keys.contents:
                raise PoseFileError(f"entry {index + 1} has no 'keypoints'. Complete or delete it.")
            name = str(entry[keys.frame])
        # Ultralytics' to_json returns text, which scripts collect in a list.
        value = (
            decode_json(entry.encode("utf-8", "replace"))
            if isinstance(entry, str) and entry[:1] == "["
            else entry
        )
        yield FrameValue(name, value, scores=scores[index] if has_scores else None)


def _iterate_frame_mapping(document: dict[str, Any], depth: int) -> Iterator[FrameValue]:
    """Keys are frames, or people whose values are keyed by frame, or one name for the whole recording."""
    containers = {key: value for key, value in document.items() if isinstance(value, list | dict)}
    frames = {key: value for key, value in containers.items() if parse_frame_name(key)}
    if not frames:
        if containers:
            yield from _iterate_frames(max(containers.values(), key=len), None, depth + 1)
    elif max(map(_count_nested_frames, frames.values())) > len(frames):
        for track_id, track in frames.items():
            if isinstance(track, dict):
                yield from (FrameValue(name, value, track_id) for name, value in track.items())
            else:
                yield from (frame._replace(track_id=track_id) for frame in _iterate_frame_list(track, None))
    else:
        yield from (FrameValue(name, value) for name, value in frames.items())


def _count_nested_frames(value: list[Any] | dict[str, Any]) -> int:
    """Return the length of `value` if its items could be the frames of one person, and otherwise 0."""
    first = next(iter(value.values() if isinstance(value, dict) else value), None)
    if not isinstance(first, dict) or not get_object_keys(first).contents:
        return 0
    if isinstance(value, list):
        return len(value) if get_object_keys(first).frame else 0
    return len(value) if all(map(parse_frame_name, value)) else 0


def _is_record_list(document: list[Any]) -> bool:
    """Return whether the document is a table, as `DataFrame.to_json(orient="records")` writes one."""
    if not all(isinstance(entry, dict) for entry in document):
        return False
    first = max(document[:_MAX_EXAMINED_RECORDS], key=len)
    has_x = any(_X_KEY.search(key) for key in first)
    return has_x and not any(isinstance(value, list | dict) for value in first.values())


def _convert_records(records: Sequence[dict[str, Any]]) -> Iterator[tuple[int, list[str]]]:
    widest_record = max(records[:_MAX_EXAMINED_RECORDS], key=len)
    header = list(widest_record)
    yield 0, header
    for number, record in enumerate(records, 1):
        yield number, [str(record.get(name, "")) for name in header]
