import io
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress

import numpy as np
import pytest

from gaitsdk import read_walks
from gaitsdk.embedding_files import read_embeddings, write_embeddings
from gaitsdk.embedding_files.columns import read_columns
from gaitsdk.errors import EmbeddingFileError, GaitError
from gaitsdk.io import archives
from gaitsdk.io.arrays import IndexedStrings, read_array, read_arrays, write_arrays
from gaitsdk_train.backbones.checkpoints import read_checkpoint
from gaitsdk_train.pickles import read_pickled_weights

MIB = 2**20
LONG_NAME = "é" * 1024


@pytest.fixture
def small_limit(monkeypatch):
    monkeypatch.setattr(archives, "BASE_UNPACKED_BYTES", MIB)


@contextmanager
def assert_peak_memory_below(byte_count):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < byte_count
    finally:
        tracemalloc.stop()


def encode_header(shape, dtype="<f4"):
    buffer = io.BytesIO()
    np.lib.format.write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def read_member(path, name="a"):
    return read_arrays(path, [name], [], EmbeddingFileError)[name]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=">f4").reshape(2, 3, 4),
        np.asfortranarray(np.arange(6).reshape(2, 3)),
        np.arange(300_000.0),
        np.empty((0, 0), np.float32),
        np.array("text"),
        np.array(["", "é"], ">U3"),
        np.array([b"a", b"bc"]),
        np.array([True, False]),
    ],
    ids=lambda array: f"{array.dtype}{array.shape}",
)
def test_readers_and_writer_agree_with_numpy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "numpy.npz", a=array)
    write_arrays(tmp_path / "a.npz", {"a": array})
    with np.load(tmp_path / "a.npz") as archive:
        results = [archive["a"], read_member(tmp_path / "a.npz"), read_member(tmp_path / "numpy.npz")]
    for result in (*results, read_array(tmp_path / "a.npy", EmbeddingFileError)):
        np.testing.assert_array_equal(result, array, strict=True)


@pytest.mark.parametrize(
    "read_file",
    [
        read_embeddings,
        read_walks,
        read_checkpoint,
        lambda path: read_pickled_weights(path, "model"),
        read_columns,
    ],
)
def test_every_reader_rejects_excessive_expansion_before_allocating(tmp_path, small_limit, read_file):
    values = np.ones((4096, 512), np.float32)
    labels = {"identity": np.arange(4096) * 0, "recording": np.arange(4096) * 0}
    np.savez_compressed(tmp_path / "a.npz", embeddings=values, **({} if read_file is read_walks else labels))
    with assert_peak_memory_below(MIB), pytest.raises(GaitError, match=r"a\.npz.*unpacks.*8 MiB.*50 times"):
        read_file(tmp_path / "a.npz")


def test_limit_admits_uncompressed_files_and_binary_codes(tmp_path, small_limit):
    np.savez(tmp_path / "ones.npz", a=np.ones(MIB))
    assert read_member(tmp_path / "ones.npz").sum() == MIB
    codes = np.random.default_rng(0).integers(2, size=MIB // 4).astype(np.float64)
    np.savez_compressed(tmp_path / "codes.npz", a=codes)
    np.testing.assert_array_equal(read_member(tmp_path / "codes.npz"), codes)


def test_one_long_name_costs_little_disk_and_memory(tmp_path, small_limit):
    indices = np.minimum(np.arange(5000), 2)
    names = IndexedStrings([LONG_NAME, "", "ada"], indices)
    expected = [LONG_NAME, "", *["ada"] * 4998]
    path, embeddings = tmp_path / "a.npz", np.ones((5000, 4), np.float32)
    with assert_peak_memory_below(8 * MIB):  # The padded array has 20 MiB.
        write_arrays(path, {"embeddings": embeddings, "identity": names, "recording": indices})
        write_embeddings(path, read_embeddings(path))
        assert read_embeddings(path).identity.tolist() == expected
    assert path.stat().st_size < 2 * embeddings.nbytes
    assert read_columns(path).identities == [name or None for name in expected]
    with np.load(path) as archive:
        assert archive["identity"].dtype == "U1024" and archive["identity"].tolist() == expected


@pytest.mark.parametrize(
    ("row_count", "create_labels"),
    [
        (3, lambda: np.full(2000, "a", "U1024")),
        (3, lambda: np.full(3, "a", "U1000000")),
        (2000, lambda: np.array([f"{row:😀>1024}" for row in range(2000)])),
    ],
    ids=["more labels than rows", "too wide", "text instead of padding"],
)
def test_labels_cannot_bypass_the_limit(tmp_path, small_limit, row_count, create_labels):
    np.savez_compressed(tmp_path / "a.npz", a=np.ones((row_count, 2)), labels=create_labels())
    with pytest.raises(EmbeddingFileError, match="unpacks"):
        read_arrays(tmp_path / "a.npz", ["a", "labels"], [], EmbeddingFileError)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encode_header((10**9, 512)), "declares 2,048,000,000,000 bytes"),
        (encode_header((10**12, 0)), "shape"),
        (encode_header((-1, -1)) + bytes(4), "shape"),
        (encode_header((1,), "<U1") + b"\xff" * 4, "Unicode"),
        (encode_header((1,), "|O") + bytes(8), "pickle"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\x7f" + bytes(2 * MIB), "header"),
    ],
    ids=range(6),
)
def test_invalid_header_is_rejected_before_allocating(tmp_path, content, cause):
    (tmp_path / "a.npy").write_bytes(content)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", content)
    with assert_peak_memory_below(MIB):
        with pytest.raises(EmbeddingFileError, match=cause):
            read_array(tmp_path / "a.npy", EmbeddingFileError)
        with pytest.raises(EmbeddingFileError, match=cause):
            read_member(tmp_path / "a.npz")


def test_unbounded_compression_method_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.npy", encode_header((0,)))
    with pytest.raises(EmbeddingFileError, match="other than deflate"):
        read_member(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore")
def test_bit_flip_in_an_archive_never_changes_the_values(tmp_path):
    path, expected = tmp_path / "a.npz", np.arange(9000, dtype=np.float32)
    write_arrays(path, {"a": expected})
    content = path.read_bytes()
    for offset in (*range(200), *range(len(content) - 100, len(content))):
        corrupt_content = bytearray(content)
        corrupt_content[offset] ^= 1
        path.write_bytes(corrupt_content)
        with suppress(EmbeddingFileError):
            np.testing.assert_array_equal(read_member(path), expected, strict=True)
