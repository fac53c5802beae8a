"""CASIA-B's poses: GaitGraph's CSV files, and the FastPoseGait or OpenGait tree of pickles."""

import re
from collections.abc import Sequence
from pathlib import Path

from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.poses import Walk, read_walks
from gaitsdk_train.datasets.data_set import LabelledWalk, Layout, list_visible_entries
from gaitsdk_train.pickles import read_pickled_array

CASIA_B_FPS = 25.0
_PICKLE_PATTERN = "*/*/*/*.pkl"
_TABLE_PATTERN = "casia-b_pose_*.csv"
# Of GaitGraph's files, each of these holds all the walks of the others listed.
_SUPERSEDES = {"coco": ("train", "valid", "train_valid", "test"), "train_valid": ("train", "valid")}
_WALK_NAME = re.compile(r"(\d+)-([a-z]+-\d+)-(\d+)/?$", re.IGNORECASE)
_CONDITIONS = ("nm", "bg", "cl")
_VIEWS = tuple(str(view) for view in range(0, 181, 18))
_MAX_SUBJECT_NUMBER = 124
# FastPoseGait and OpenGait store these data sets in trees of the same depth. The patterns match the three
# directory names, in this order.
_OTHER_TREES = {
    "Gait3D": re.compile(r"\d+/camid\d+_videoid\d+/seq\d+"),
    "OUMVLP": re.compile(r"\d{5}/0[01]/\d{3}"),
    "GREW": re.compile(r"(\d{5}(train)?|probe)/0\d/[0-9a-z]{8}"),
    "SUSTech1K": re.compile(r"\d{4}/0\d(-[a-z]+)+/\d{3}.*"),
    "CCPG": re.compile(r"\d+/u\d_d\d(_bg)?/.+"),
}


def is_casia_b(directory: Path) -> bool:
    """Return whether `directory` contains CASIA-B's CSV files or pickles."""
    return bool(
        list_visible_entries(directory, _TABLE_PATTERN) or list_visible_entries(directory, _PICKLE_PATTERN)
    )


def read_casia_b(path: Path, fps: float | None) -> list[LabelledWalk]:
    """Read CASIA-B's walks from a CSV file, a directory of them, or a tree of pickles."""
    tables = [path] if path.is_file() else _find_distinct_tables(path)
    if tables:
        return _read_tables(tables, fps or CASIA_B_FPS)
    return _read_tree(path, fps or CASIA_B_FPS)


def check_casia_b_labels(walks: Sequence[LabelledWalk]) -> None:
    """Raise `DataSetError` if a walk has a subject, condition or view that CASIA-B does not have."""
    for walk in walks:
        is_subject = walk.identity.isdecimal() and 1 <= int(walk.identity) <= _MAX_SUBJECT_NUMBER
        if not (is_subject and walk.condition in _CONDITIONS and walk.view in _VIEWS):
            raise DataSetError(
                f"{walk.source!r} is stored like CASIA-B, but has subject {walk.identity!r}, condition "
                f"{walk.condition!r} and view {walk.view!r}. CASIA-B has {_MAX_SUBJECT_NUMBER} subjects, "
                f"conditions {', '.join(_CONDITIONS)} and views 0 to 180 in steps of 18.",
                parameter="layout",
                value=Layout.CASIA_B.value,
                remedy="To read it as CASIA-B, pass {}, with its own frame rate and test people.",
            )


def _check_tree_is_supported(root: Path, paths: Sequence[Path]) -> None:
    for path in paths:
        directories = "/".join(path.parts[-4:-1])
        for name, pattern in _OTHER_TREES.items():
            if pattern.fullmatch(directories.lower()):
                raise DataSetError(
                    f"{str(root)!r} has the layout of {name} ({directories}), which is not supported: its "
                    "split, views and evaluation protocol are not CASIA-B's. To train on its poses, save "
                    "each walk as PERSON/WALK.npy, and give the frame rate and the split."
                )


def _find_distinct_tables(directory: Path) -> list[Path]:
    tables = {
        path.stem.lower().partition("_pose_")[2]: path
        for path in list_visible_entries(directory, _TABLE_PATTERN)
    }
    superseded = {part for name in tables for part in _SUPERSEDES.get(name, ())}
    return [path for name, path in tables.items() if name not in superseded]


def _read_tables(tables: Sequence[Path], fps: float) -> list[LabelledWalk]:
    walks: dict[str, LabelledWalk] = {}
    for path in tables:
        for walk in read_walks(path, fps):
            match = _WALK_NAME.search(walk.label)
            if match is None:
                raise DataSetError(
                    f"{str(path)!r}: the walk {walk.label!r} is not named subject-condition-pass-view, "
                    "as in './001-nm-01-090/000042.jpg'."
                )
            name = match[0].lower()
            if name in walks:
                raise DataSetError(
                    f"{str(path)!r} repeats {walks[name].source!r}. Keep one copy of each walk."
                )
            walks[name] = _label_walk(walk, match[1], match[2], match[3], f"{path}, {name}")
    return [walks[name] for name in sorted(walks)]


def _read_tree(root: Path, fps: float) -> list[LabelledWalk]:
    walks: dict[Path, LabelledWalk] = {}
    paths = list_visible_entries(root, _PICKLE_PATTERN)
    _check_tree_is_supported(root, paths)
    for path in paths:
        if path.parent in walks:
            raise DataSetError(
                f"{str(path.parent)!r} contains several pickles. Keep only the one with the poses."
            )
        try:
            walk = Walk(read_pickled_array(path), fps)
        except InvalidArgument as error:
            raise DataSetError(
                f"{str(path)!r}: {error} Pass the tree of poses, not of silhouettes."
            ) from None
        subject, sequence, view = path.parts[-4:-1]
        walks[path.parent] = _label_walk(walk, subject, sequence, view, str(path))
    return list(walks.values())


def _label_walk(walk: Walk, subject: str, sequence: str, view: str, source: str) -> LabelledWalk:
    sequence = sequence.lower()
    view = str(int(view)) if view.isdecimal() else view
    return LabelledWalk(walk, subject, f"{subject}-{sequence}", source, view, sequence.partition("-")[0])
