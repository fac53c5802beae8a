import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from gaitsdk.cli.galleries import sources
from gaitsdk.embedding_files import columns
from gaitsdk.embedding_files.kinds import InputKind
from gaitsdk.poses.options import ReadOptions
from gaitsdk_train import __main__ as training_main
from gaitsdk_train import commands

requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")

MEMORY_CAPPED_COMMAND = """
import resource
from gaitsdk.cli import main

with open("/proc/self/statm") as file:
    limit = int(file.read().split()[0]) * resource.getpagesize() + 2**27
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
main()
"""


@requires_linux
@pytest.mark.parametrize(
    ("dtype", "cause"), [(np.float32, "a.npy': out of memory"), (np.int8, "Out of memory")]
)
def test_memory_cap_gives_one_error_line(tmp_path, dtype, cause):
    # As int8 the file fits, and its conversion to float32 does not.
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", dtype, (2**17, 512))
    command = [sys.executable, "-c", MEMORY_CAPPED_COMMAND, "enroll", "a.gallery", "a.npy"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
    assert list(tmp_path.iterdir()) == [tmp_path / "a.npy"]


def test_training_command_reports_a_failed_allocation(monkeypatch, capsys):
    monkeypatch.setattr(commands, "app", lambda: torch.empty(2**60, dtype=torch.uint8))
    logger = logging.getLogger("gaitsdk_train")
    for attribute, value in (("handlers", []), ("propagate", logger.propagate), ("level", logger.level)):
        monkeypatch.setattr(logger, attribute, value)
    with pytest.raises(SystemExit, match="1"):
        training_main.main()
    assert capsys.readouterr().err.startswith("Error: Out of memory")


def test_path_comparisons_grow_linearly_with_file_arguments(monkeypatch):
    paths, comparisons = [Path(f"{index}.{suffix}") for index in range(200) for suffix in ("json", "npy")], []
    compare_paths = Path.__eq__
    monkeypatch.setattr(
        sources,
        "detect_input_kind",
        lambda path: InputKind("poses" if path.suffix == ".json" else "embeddings"),
    )
    monkeypatch.setattr(columns, "read_array", lambda *arguments: np.ones(288))
    monkeypatch.setattr(sources, "embed_pose_inputs", lambda *arguments, **options: ([], 0))
    monkeypatch.setattr(Path, "__hash__", Path.__hash__)
    monkeypatch.setattr(Path, "__eq__", lambda a, b: comparisons.append(a) or compare_paths(a, b))
    assert len(sources.read_inputs(paths, sources.StoredEmbedder(), None, ReadOptions()).origins) == 200
    assert len(comparisons) < 10 * len(paths)


@requires_linux
def test_file_arguments_keep_no_descriptors_open(tmp_path):
    paths = [tmp_path / f"{index}.npy" for index in range(50)]
    for path in paths:
        np.save(path, np.ones(8, np.float32))
    descriptor_count = len(list(Path("/proc/self/fd").iterdir()))
    samples = sources.read_inputs(paths, sources.StoredEmbedder(), None, ReadOptions())
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptor_count and len(samples.origins) == 50
