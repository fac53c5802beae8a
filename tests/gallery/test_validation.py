import array
import re

import numpy as np
import pytest
from support.gallery_checks import dump_gallery
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, InvalidArgument, InvalidEmbedding, InvalidName, ModelError, Retention

# Whole numbers, which every type below holds exactly.
ROWS = (10 * EmbeddingGenerator(2).draw([0, 1])).astype(int).astype(np.float32)


def make_read_only(values):
    values = values.copy()
    values.flags.writeable = False
    return values


def make_tensor(values, dtype="float32", **options):
    torch = pytest.importorskip("torch")
    return torch.tensor(values, dtype=getattr(torch, dtype), **options)


ARRAY_CONVERTERS = {
    "float64": lambda v: v.astype(np.float64),
    "float16": lambda v: v.astype(np.float16),
    "int8": lambda v: v.astype(np.int8),
    "big-endian": lambda v: v.astype(">f4"),
    "strided": lambda v: np.repeat(v, 2, axis=-1)[..., ::2],
    "fortran": np.asfortranarray,
    "unaligned": lambda v: np.frombuffer(b"\0" + v.tobytes(), np.float32, offset=1).reshape(v.shape),
    "read-only": make_read_only,
    "list": lambda v: v.tolist(),
    "tuple": tuple,
    "buffer": lambda v: array.array("f", v) if v.ndim == 1 else memoryview(v),
    "tensor": make_tensor,
    "tensor with a gradient": lambda v: make_tensor(v, requires_grad=True),
    "bfloat16 tensor": lambda v: make_tensor(v, "bfloat16"),
}


def make_vector_with(value):
    vector = ROWS[0].astype(float)
    vector[5] = value
    return vector


BAD_EMBEDDINGS = {
    "nan at position 5": make_vector_with(np.nan).astype(np.float32),
    "holds inf": make_vector_with(np.inf),
    "holds -inf": make_vector_with(-1e300),
    "all zeros": np.zeros(64, np.float32),
    "outside 1e-18": ROWS[0] * np.float32(1e-30),
    "dimension 63, but this gallery holds 64": ROWS[0, 1:],
    "shape (1, 1, 1, 64)": ROWS[:1, None, None],
    "shape ()": 1.0,
    "real numbers, not 'ada'": "ada",
    "real numbers, not None": None,
    "real numbers, not array": ROWS[0].astype(complex),
    "real numbers, not masked": np.ma.masked_less(ROWS[0], 0),
    "all of one length": [[1, 2], [3]],
}


def list_embedding_calls(gallery):
    return [
        gallery.identify,
        gallery.identify_many,
        gallery.enroll,
        gallery.enroll_many,
        gallery.search,
        lambda embedding: gallery.verify(embedding, "0"),
        lambda embedding: gallery.add(embedding, "eve"),
    ]


@pytest.mark.parametrize("convert", ARRAY_CONVERTERS.values(), ids=ARRAY_CONVERTERS)
def test_every_kind_of_array_works(convert):
    gallery = Gallery()
    assert gallery.add(convert(ROWS), np.array([3, 4])) == [1, 2]
    assert gallery.samples("4")[0].embedding.tobytes() == ROWS[1].tobytes()
    expected = gallery.identify(ROWS[0])
    assert gallery.identify(convert(ROWS[0])) == gallery.identify(convert(ROWS[:1])) == expected
    assert gallery.search(convert(ROWS[1]), 1).sample_ids == [2]
    assert gallery.sample(gallery.enroll(convert(ROWS[1])).sample_id).embedding.tobytes() == ROWS[1].tobytes()


def test_invalid_embedding_is_named_and_changes_nothing(gallery, location, open_gallery):
    before = dump_gallery(gallery)
    for message, embedding in BAD_EMBEDDINGS.items():
        for call in list_embedding_calls(gallery):
            with pytest.raises(InvalidEmbedding, match=re.escape(message)):
                call(embedding)
    assert dump_gallery(gallery) == dump_gallery(open_gallery(location) if location else gallery) == before


def test_invalid_first_embedding_does_not_fix_dimension(empty_gallery):
    for embedding in ([np.nan, 1.0], [0, 0, 0], [1.0], np.ones(16385)):
        for call in (
            empty_gallery.identify,
            empty_gallery.enroll,
            empty_gallery.search,
            lambda e: empty_gallery.add(e, "ada"),
        ):
            with pytest.raises(InvalidEmbedding):
                call(embedding)
    assert (empty_gallery.dimension, len(empty_gallery)) == (None, 0)


def test_batch_with_one_invalid_row_names_it_and_changes_nothing(gallery, generator):
    before, rows, names = dump_gallery(gallery), generator.draw([50, 51, 52]), ["a", "b", "c"]
    for error, message, arguments in [
        (InvalidName, "Row 1 of identities", {"identities": ["a", " ", "c"]}),
        (InvalidArgument, "identities has length 2, but embeddings has 3 rows", {"identities": names[:2]}),
        (InvalidArgument, "no order", {"identities": set(names)}),
        (InvalidArgument, "Row 2 of time", {"time": [1e9, 2e9, np.nan]}),
        (InvalidArgument, "Row 0 of metadata", {"metadata": [{"x": object()}, None, None]}),
        (InvalidArgument, "1 MiB", {"metadata": {"x": "x" * 2**20}}),
        (InvalidArgument, "Row 1 of recording", {"recording": ["r", "", None]}),
    ]:
        with pytest.raises(error, match=message):
            gallery.add(rows, **{"identities": names} | arguments)
    rows[2, 9] = np.nan
    for call in (gallery.enroll_many, gallery.identify_many, lambda rows: gallery.add(rows, names)):
        with pytest.raises(InvalidEmbedding, match="Row 2"):
            call(rows)
    assert dump_gallery(gallery) == before


def test_invalid_name_is_refused(gallery):
    for name in ("", " \t", None, 1.5, True, b"ada", "a\0b", "\ud800", "x" * 1025):
        for call in (lambda n: gallery.add(ROWS[0], n), lambda n: gallery.rename("0", n), gallery.remove):
            with pytest.raises(InvalidName):
                call(name)


def test_several_embeddings_are_rejected_where_one_is_expected(gallery):
    with pytest.raises(InvalidEmbedding, match="enroll_many"):
        gallery.enroll(ROWS)


def test_callers_array_is_not_kept(gallery, location, open_gallery):
    rows = ROWS.copy()
    with gallery.transaction():
        ids = gallery.add(rows, "ada")
        rows[:] = 0
    gallery.sample(ids[0]).embedding[:] = 0
    assert (open_gallery(location) if location else gallery).sample(ids[0]).embedding.tobytes() == ROWS[
        0
    ].tobytes()


@pytest.mark.parametrize(
    "options",
    [
        {"target_fpir": 0},
        {"target_fpir": 1},
        {"target_fpir": "0.01"},
        {"embedder": ""},
        {"embedder": 3},
        {"model": 3},
        {"retention": 30},
        {"timeout": -1},
        {"max_staleness": np.nan},
    ],
    ids=str,
)
def test_invalid_setting_makes_no_file(sqlite, options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        Gallery(sqlite, **options)
    assert not sqlite.exists()


@pytest.mark.parametrize("options", [{"max_age": 0}, {"max_age": "1d"}, {"max_samples": 0}], ids=str)
def test_invalid_retention_is_refused(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        Retention(**options)


def test_missing_corrupt_or_foreign_model_makes_no_file(sqlite, tmp_path):
    from gaitsdk.decisions.models import DEFAULT_MODEL_PATH

    (tmp_path / "cut.onnx").write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:1000])
    for path in (
        tmp_path / "missing.onnx",
        tmp_path / "cut.onnx",
        DEFAULT_MODEL_PATH.with_name("gaitsdk-walk-1.onnx"),
    ):
        with pytest.raises(ModelError, match=path.name):
            Gallery(sqlite, model=path)
    assert not sqlite.exists()


@pytest.mark.parametrize(
    "location",
    [
        "",
        ":memory:",
        3,
        "mysql://ada:hunter2@host/db",
        "host=here password=hunter2",
        "postgresql:/a:hunter2@b",
    ],
)
def test_invalid_location_is_refused_without_being_quoted(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidArgument) as caught:
        Gallery(location)
    assert "hunter2" not in str(caught.value)
    assert not list(tmp_path.iterdir())
