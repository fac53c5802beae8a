import re
import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "naming"),
    [
        ("pose_files.py", r"(\w+)(?:-again)?\.npy: known walker-(\d+)"),
        ("live_tracks.py", r"track (\d+): walker-(\d+)"),
    ],
)
def test_example_identifies_simulated_walkers(name, naming, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / name), run_name="__main__")
    matches = re.findall(naming, capsys.readouterr().out)
    assert len(matches) >= 2
    assert all(expected == actual for expected, actual in matches)
