from pathlib import Path

import pytest

from gaitsdk.poses.naming import NameSource, derive_names
from gaitsdk.poses.recordings import Recording


def derive(root, paths, source=None):
    """An empty `root` means that each file was given itself. "?" stands for an ambiguous name."""
    recordings = [Recording(Path(root, path), Path(root or path)) for path in paths.split()]
    return " ".join(name or "?" for name in derive_names(recordings, source))


@pytest.mark.parametrize(
    ("root", "paths", "expected"),
    [
        ("people", "ada/1.json ada/monday.json bo/x.json", "ada ada bo"),
        ("people", "ada/walk0/results.json ada/walk1/results.json bo/walk0/results.json", "ada ada bo"),
        ("people", "ada/frames bo/runs/pose/predict/labels", "ada bo"),
        ("people", "ada/kitchen/a.json bo/kitchen/a.json", "ada bo"),
        ("people", "ada/2024-03-01/a.json bo/IMG_0042/a.json", "ada bo"),
        ("casia", "001/nm-01/090/a.npy 002/nm-01/090/a.npy", "001 002"),
        ("data", "train/ada/a.json test/bo/a.json", "ada bo"),
        ("data", "site1/day2/ada/a.json site1/day2/bo/a.json", "ada bo"),
        ("data", "london/ada/a.json paris/bo/a.json", "? ?"),
        ("people", "ada.json bo.json", "ada bo"),
        ("people", "subject1.json subject2.json", "subject1 subject2"),
        ("people", "001.json 002.json", "001 002"),
        ("people", "ada_1.json ada_2.json bo_1.json", "? ? ?"),
        ("people", "walk1.json walk2.json", "? ?"),
        ("office", "ada.json bo.json", "? ?"),
        ("office", "ada_walk1.json bo_walk1.json", "? ?"),
        ("office", "subject1.json subject2.json", "? ?"),
        ("office", "subject_1.json subject_2.json", "? ?"),
        ("office", "s1_walk1.json s2_walk1.json", "? ?"),
        ("poses", "001.json 002.json", "? ?"),
        ("people/ada", "walk1.json walk2.json", "ada ada"),
        ("people/ada", "1.json 2.json", "ada ada"),
        ("ada", "monday.json side.json", "ada ada"),
        ("ada", "walk0/results.json walk1/results.json", "ada ada"),
        ("7", "007_90_0_0_nm.json 007_45_1_0_txt.json", "7 7"),
        ("", "people/ada/a.json people/bo/a.json", "ada bo"),
        ("", "people/ada/walk0/results.json people/bo/walk0/results.json", "ada bo"),
        ("", "people/ada.json people/bo.json", "ada bo"),
        ("", "ada/output/results.json bo/output/results.json", "ada bo"),
        ("data", "people/ada.json people/bo.json", "ada bo"),
        ("office", "ada/a.json bo.json", "ada ?"),
        ("people/ada", "hall.json kitchen.json", "ada ada"),
        ("", "ada/hall.json ada/kitchen.json bo/hall.json", "ada ada bo"),
        ("", "run1/results.json run2/results.json", "? ?"),
    ],
)
def test_names_follow_the_path_only_where_it_is_unambiguous(root, paths, expected):
    assert derive(root, paths) == expected


@pytest.mark.parametrize(
    ("source", "expected"), [("file", "a"), ("directory", "ada"), ("top-directory", "london")]
)
def test_name_source_resolves_ambiguity(source, expected):
    assert derive("data", "london/ada/a.json", NameSource(source)) == expected
