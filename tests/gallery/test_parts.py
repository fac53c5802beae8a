import pickle

import numpy as np
import pytest

from gaitsdk import Gallery, InvalidArgument, InvalidEmbedding

EMBEDDINGS = np.random.default_rng(0).normal(size=(3, 32, 4)).astype(np.float32)


def test_gallery_dimension_identifies_one_part_based_embedding():
    gallery = Gallery()
    gallery.add(EMBEDDINGS[:2], ["ada", "bo"])
    assert gallery.add(EMBEDDINGS[2], "cy") == [3]
    assert gallery.dimension == 128
    assert gallery.identify(EMBEDDINGS[1]).candidates[0].identity == "bo"


def test_parts_identifies_one_embedding_in_an_empty_gallery(tmp_path):
    with Gallery(tmp_path / "g", parts=4) as gallery, pickle.loads(pickle.dumps(gallery)) as copy:
        assert copy.add(EMBEDDINGS[0], "ada") == [1]
        assert gallery.add(EMBEDDINGS.reshape(3, -1), "bo") == [2, 3, 4]


@pytest.mark.parametrize(
    ("parts", "shape", "message"),
    [
        (None, (3, 4, 32), "parts=4"),
        (None, (60, 17, 3), "read_walks"),
        (4, (4, 32), "4 embeddings or the 4 parts of one"),
        (5, (3, 32, 4), "parts is 5"),
    ],
)
def test_ambiguous_shape_is_refused(parts, shape, message):
    with pytest.raises(InvalidEmbedding, match=message):
        Gallery(parts=parts).add(np.ones(shape), "ada")
    with pytest.raises(InvalidArgument, match="parts"):
        Gallery(parts=0)


def test_largest_opengait_embedding_fits():
    gallery, embeddings = Gallery(), np.random.default_rng(0).normal(size=(4, 256, 62))
    gallery.add(embeddings, ["ada", "ada", "bo", "bo"])
    assert gallery.search(embeddings[2], k=1)[0].tolist() == [3]


def test_object_column_of_arrays_is_stacked():
    """This is what a pandas column of arrays converts to."""
    column = np.empty(3, object)
    column[:] = list(EMBEDDINGS[..., 0])
    gallery = Gallery()
    assert gallery.add(column, np.array(["ada", "bo", "cy"], object)) == [1, 2, 3]
    assert gallery.dimension == 32
