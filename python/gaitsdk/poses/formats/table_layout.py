"""What each column of a table of poses holds, according to its header."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.formats import field_names
from gaitsdk.poses.formats.field_names import CONFIDENCE_NAMES, find_value, fold_name
from gaitsdk.poses.skeletons import (
    JOINT_COUNTS,
    MEDIAPIPE_JOINT_COUNT,
    Skeleton,
    find_missing_joint,
    normalize_joint_name,
)

# The column of x, of y, and of the confidence or None.
Channels = tuple[int, int, int | None]

_TOKEN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d{1,9}")
_CHANNEL_NAMES = frozenset(("x", "y", "z", *CONFIDENCE_NAMES))
_UNIT_NAMES = frozenset(("px", "pixel", "pixels", "norm", "normalized", "coord", "coordinate"))
_SEQUENCE_NAMES = (
    *("subject", "subjectid", "participant", "participantid", "identity", "video", "videoid", "videoname"),
    *(
        "videopath",
        "clip",
        "sequence",
        "sequenceid",
        "recording",
        "trial",
        "session",
        "camera",
        "filename",
        "file",
    ),
)
_JOINT_COLUMN_NAMES = (
    *(
        "landmarkname",
        "jointname",
        "keypointname",
        "bodypart",
        "joint",
        "keypoint",
        "landmark",
        "part",
        "name",
    ),
    *("landmarkid", "landmarkindex", "landmarkidx", "jointid", "jointindex", "jointidx", "keypointid"),
    *("keypointindex", "keypointidx", "point", "pointid", "id", "index", "idx"),
)
# Numbered columns with these words are not the body's image coordinates.
_SECONDARY_GROUP = re.compile("world|face|hand|box")
_MIN_JOINT_COUNT = 8
_MAX_JOINT_NUMBER = 600
# MediaPipe's body, followed by its hands, its face, or both.
_HOLISTIC_JOINT_COUNTS = (75, 501, 543)


@dataclass
class TableLayout:
    """The columns of a table of poses, by index.

    Attributes:
        header: The name of each column.
        people: The channels of each joint, or None for a missing joint, for each person in a row.
        joint_names: The name of each joint of `people`, unless they are numbered.
        joint_column: In a long table, the column that names or numbers the joint of each row.
        group_column: In a long table, the column that tells the body from the hands and the face.
        packed_columns: The columns whose fields each hold several coordinates.
    """

    header: list[str]
    people: list[list[Channels | None]] = field(default_factory=list)
    joint_names: Skeleton | None = None
    joint_column: int | None = None
    group_column: int | None = None
    packed_columns: list[int] = field(default_factory=list)
    frame_column: int | None = None
    time_column: int | None = None
    track_id_column: int | None = None
    sequence_columns: list[int] = field(default_factory=list)


def is_body_group(name: str) -> bool:
    """Return False for the name of a group of landmarks other than the body's image coordinates."""
    return not _SECONDARY_GROUP.search(name.lower())


def is_channel_row(fields: Sequence[str]) -> bool:
    """Return whether a row is the last of several header rows: `x, y, likelihood` or `X1, Y1, Z1`."""
    names = [fold_name(text).rstrip("0123456789") for text in fields]
    return min(names.count("x"), names.count("y")) >= _MIN_JOINT_COUNT


def merge_header_rows(rows: Sequence[Sequence[str]]) -> list[str]:
    """Join the header rows of DeepLabCut or TRC, of which the last holds channels, into one name a column."""
    *upper_rows, joints, channels = rows
    individuals = next((row for row in upper_rows if fold_name(row[0]) == "individuals"), [])
    numbers = {name: number for number, name in enumerate(dict.fromkeys(individuals))}
    header, joint = [], ""
    for column, channel in enumerate(channels):
        joint = (joints[column] if column < len(joints) else "") or joint
        if (channel := fold_name(channel).rstrip("0123456789")) in _CHANNEL_NAMES:
            person = f"person {numbers[individuals[column]]} " if column < len(individuals) else ""
            header.append(f"{person}{joint} {channel}")
        else:
            header.append("frame" if fold_name(joint) == "bodyparts" and not column else joint)
    return header


def infer_layout(header: Sequence[str]) -> TableLayout | None:
    """Return the layout that `header` describes, or None if it is not the header of a table of poses.

    Raises:
        PoseFileError: It is one, but a column is missing or repeated.
    """
    layout = TableLayout(list(header))
    columns = {fold_name(name): index for index, name in reversed(list(enumerate(header)))}
    if not (
        _find_wide_columns(layout) or _find_long_columns(layout, columns) or _find_packed_columns(layout)
    ):
        return None
    used_columns = {layout.joint_column, *layout.packed_columns}
    columns = {name: index for name, index in columns.items() if index not in used_columns}
    layout.frame_column = find_value(field_names.FRAME_NAMES, columns)
    layout.time_column = columns.get(field_names.find_time_name(columns) or "")
    layout.track_id_column = find_value((*field_names.TRACK_ID_NAMES, "id"), columns)
    layout.sequence_columns = sorted(
        {columns[name] for name in _SEQUENCE_NAMES if name in columns} - {layout.frame_column}
    )
    return layout


def arrange_numbered_joints(numbers: Sequence[int]) -> tuple[int, int]:
    """Return the number of the first joint and the joint count, for ascending numbers that may have gaps."""
    if numbers[-1] >= _MAX_JOINT_NUMBER:
        raise PoseFileError(f"a joint has the number {numbers[-1]}, which no known skeleton has.")
    if numbers[0] <= 1 and numbers[-1] - numbers[0] + 1 == len(numbers):
        return numbers[0], len(numbers)
    return 0, next((count for count in JOINT_COUNTS if count > numbers[-1]), numbers[-1] + 1)


def _split_column_name(name: str) -> tuple[str, str | int, str] | None:
    """Return the group, the joint's name or number, and the channel of a name such as `pose_L11_x`."""
    tokens = [token for token in map(str.lower, _TOKEN.findall(name[:200])) if token not in _UNIT_NAMES]
    for index in (-1, 0, -2):
        if len(tokens) > 1 and tokens[index] in _CHANNEL_NAMES and (index != -2 or tokens[-1].isdigit()):
            channel = tokens.pop(index)
            break
    else:
        return None
    for start in range(max(len(tokens) - 3, 0), len(tokens)):
        if tokens[start].isalpha() and tokens[-1].isalpha() and normalize_joint_name("".join(tokens[start:])):
            # "11_left_hip" numbers the joint, and "person_1_left_hip" the person.
            group = tokens[:start] if start and not tokens[0].isdigit() else []
            is_person = any(token.startswith(("person", "individual")) or token == "p" for token in group)
            return " ".join(t for t in group if is_person or t.isalpha()), "_".join(tokens[start:]), channel
    if tokens[-1].isdigit():
        return "# " + " ".join(tokens[:-1]), int(tokens[-1]), channel
    return "", "_".join(tokens), channel


def _find_wide_columns(layout: TableLayout) -> bool:
    """A row for each frame, with a column for each channel of each joint."""
    groups: dict[str, dict[str | int, dict[str, list[int]]]] = defaultdict(lambda: defaultdict(dict))
    for index, name in enumerate(layout.header):
        if parts := _split_column_name(name):
            groups[parts[0]][parts[1]].setdefault(parts[2], []).append(index)
    complete_groups = {}
    for group, joints in groups.items():
        joints = {joint: channels for joint, channels in joints.items() if channels.keys() & {"x", "y"}}
        if sum(channels.keys() >= {"x", "y"} for channels in joints.values()) >= _MIN_JOINT_COUNT:
            complete_groups[group] = joints
    if not complete_groups:
        return False
    preferred = min(complete_groups, key=lambda g: (not is_body_group(g), g.startswith("#")))
    # Groups that differ only in a number are different people.
    people = [j for g, j in complete_groups.items() if re.sub(r"\d+", "", g) == re.sub(r"\d+", "", preferred)]
    keys: Sequence[str | int] = list(people[0])
    if preferred.startswith("#"):
        first_number, joint_count = arrange_numbered_joints(sorted(map(int, keys)))
        joint_count = MEDIAPIPE_JOINT_COUNT if joint_count in _HOLISTIC_JOINT_COUNTS else joint_count
        keys = range(first_number, first_number + joint_count)
    else:
        layout.joint_names = tuple(map(str, keys))
    layout.people = [[_select_channels(layout, key, joints.get(key)) for key in keys] for joints in people]
    return True


def _select_channels(
    layout: TableLayout, joint: str | int, channels: dict[str, list[int]] | None
) -> Channels | None:
    if channels is None:
        return None
    if repeated := next((indices for indices in channels.values() if len(indices) > 1), None):
        raise PoseFileError(f"the header has {len(repeated)} columns named {layout.header[repeated[0]]!r}.")
    if missing := {"x", "y"} - channels.keys():
        raise PoseFileError(f"the header has no column for {missing.pop()} of the joint {joint!r}.")
    confidence = find_value(CONFIDENCE_NAMES, channels)
    return channels["x"][0], channels["y"][0], confidence and confidence[0]


def _find_long_columns(layout: TableLayout, columns: dict[str, int]) -> bool:
    """A row for each joint of each frame."""
    x, y = (find_value([axis + unit for unit in ("", *sorted(_UNIT_NAMES))], columns) for axis in "xy")
    joint_name = field_names.find_name(_JOINT_COLUMN_NAMES, columns)
    has_timing = field_names.find_name(field_names.FRAME_NAMES, columns) or field_names.find_time_name(
        columns
    )
    # A table of embeddings may have metadata named x and y beside "name" or "id".
    if x is None or y is None or joint_name is None or len(columns) > 16:
        return False
    if joint_name in ("name", "id", "index", "idx") and not has_timing:
        return False
    layout.group_column = find_value(("landmarktype", "type", "group"), columns)
    layout.joint_column, layout.people = (
        columns[joint_name],
        [[(x, y, find_value(CONFIDENCE_NAMES, columns))]],
    )
    return True


def _find_packed_columns(layout: TableLayout) -> bool:
    """A field for each joint, such as "(0.5, 0.2)", or one for the whole pose."""
    named = [index for index, name in enumerate(layout.header) if normalize_joint_name(name)]
    names = tuple(layout.header[index] for index in named)
    if len(named) >= _MIN_JOINT_COUNT and not find_missing_joint(names):
        layout.packed_columns, layout.joint_names = named, names
        return True
    folded_names = list(map(fold_name, layout.header))
    numbered = [
        i for i, name in enumerate(folded_names) if re.fullmatch(r"(landmark|keypoint|joint)\d+", name)
    ]
    whole = [i for i, name in enumerate(folded_names) if name in ("keypoints", "landmarks", "poselandmarks")]
    layout.packed_columns = numbered if len(numbered) >= _MIN_JOINT_COUNT else whole[:1]
    return bool(layout.packed_columns)
