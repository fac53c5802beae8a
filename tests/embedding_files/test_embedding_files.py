import os

import numpy as np
import pytest

from gaitsdk.embedding_files import EmbeddingSet, read_embeddings, write_embeddings
from gaitsdk.errors import EmbeddingFileError

ARRAYS = {"embeddings": np.eye(3, dtype=np.float16), "identity": ["ada", "ada", "bo"], "recording": [1, 2, 3]}


def test_file_round_trips_and_is_private(tmp_path):
    expected = EmbeddingSet(**ARRAYS, view=np.array([0, 90, 0]), embedder="mine-v2")
    write_embeddings(tmp_path / "a.npz", expected)
    actual = read_embeddings(tmp_path / "a.npz")
    np.testing.assert_equal(vars(actual), vars(expected))
    assert actual.embeddings.dtype == np.float32 and actual.condition is None
    assert actual.select(actual.identity == "ada").view.tolist() == [0, 90]
    assert os.name == "nt" or (tmp_path / "a.npz").stat().st_mode & 0o077 == 0


def test_labels_from_other_tools_become_integers_or_text(tmp_path):
    np.savez(tmp_path / "a.npz", **{**ARRAYS, "identity": [b"a", b"a", b"b"], "recording": [1.0, 2.0, 3.0]})
    actual = read_embeddings(tmp_path / "a.npz")
    assert actual.identity.tolist() == ["a", "a", "b"] and actual.recording.dtype == np.int64


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recording": None}, "no array named 'recording'"),
        ({"identity": ["ada"]}, "there are 3 embeddings"),
        ({"identity": np.array([{}, {}, {}])}, "plain arrays"),
        ({"view": [0.5, 1, 2]}, "integers or strings"),
        ({"embeddings": np.ones(3)}, r"shape \(N, D\)"),
        ({"embeddings": np.diag([1, np.nan, 1])}, "Row 1"),
        ({"embeddings": np.diag([1, 1, 0])}, "Row 2"),
        ({"embedder": ["a", "b"]}, "one string"),
    ],
)
def test_read_rejects_inconsistent_arrays(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{k: v for k, v in {**ARRAYS, **change}.items() if v is not None})
    with pytest.raises(EmbeddingFileError, match=rf"a\.npz.*{message}"):
        read_embeddings(tmp_path / "a.npz")


def test_read_rejects_a_missing_or_truncated_file(tmp_path):
    path = tmp_path / "a.npz"
    with pytest.raises(EmbeddingFileError, match="Cannot read"):
        read_embeddings(path)
    np.savez_compressed(path, **ARRAYS)
    content = path.read_bytes()
    for length in range(0, len(content), 50):
        path.write_bytes(content[:length])
        with pytest.raises(EmbeddingFileError, match=r"a\.npz"):
            read_embeddings(path)
