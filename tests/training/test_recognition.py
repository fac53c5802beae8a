from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError
from gaitsdk_train.recognition import cross_view_accuracy

VIEWS = ("0", "90", "180")


def generate_noisy_set(sequences):
    rows = list(product(range(6), sequences, VIEWS))
    identity, sequence, view = map(np.array, zip(*rows, strict=True))
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(6, 4))[identity] + rng.normal(size=(len(rows), 4))
    recording = np.array([f"{row[0]}-{row[1]}" for row in rows])
    return EmbeddingSet(embeddings, identity, recording, view, sequence.astype("U2"))


def compute_reference_rank1(data, probes, gallery):
    unit = data.embeddings / np.linalg.norm(data.embeddings, axis=1, keepdims=True)
    hits = []
    for probe in np.flatnonzero(probes):
        others = np.flatnonzero(gallery(probe) & (data.recording != data.recording[probe]))
        nearest = min(others, key=lambda other: np.linalg.norm(unit[other] - unit[probe]))
        hits.append(data.identity[nearest] == data.identity[probe])
    return np.mean(hits)


def average_over_view_pairs(data, probes, is_gallery):
    return np.mean(
        [
            compute_reference_rank1(
                data, probes & (data.view == a), lambda _, b=b: is_gallery & (data.view == b)
            )
            for a, b in permutations(VIEWS, 2)
        ]
    )


def test_casia_b_gallery_is_first_four_normal_walks():
    data = generate_noisy_set(["nm-01", "nm-04", "nm-05", "nm-06", "bg-01", "cl-02"])
    is_gallery = np.array([name[-5:] in ("nm-01", "nm-04") for name in data.recording])
    expected = {
        c: average_over_view_pairs(data, ~is_gallery & (data.condition == c), is_gallery)
        for c in ("bg", "cl", "nm")
    }
    result = cross_view_accuracy(data)
    assert result.by_condition == pytest.approx(expected)
    assert result.rank1 == pytest.approx(np.mean(list(expected.values())))
    assert (result.identity_count, result.probe_count) == (6, 72)


def test_accuracy_excludes_probe_recording_and_view():
    data = replace(generate_noisy_set("abc"), condition=None)
    all_rows = np.ones(len(data), bool)
    result = cross_view_accuracy(data)
    assert 0.2 < result.rank1 < 0.9
    assert result.rank1 == pytest.approx(average_over_view_pairs(data, all_rows, all_rows))
    assert result.pooled_rank1 == pytest.approx(
        compute_reference_rank1(data, all_rows, lambda p: data.view != data.view[p])
    )


def test_accuracy_without_views_uses_all_other_recordings():
    data = replace(generate_noisy_set("abc"), condition=None, view=None)
    all_rows = np.ones(len(data), bool)
    result = cross_view_accuracy(data)
    assert (
        result.rank1
        == result.pooled_rank1
        == pytest.approx(compute_reference_rank1(data, all_rows, lambda _: all_rows))
    )


def test_accuracy_requires_two_recordings():
    with pytest.raises(DataSetError, match="two recordings"):
        cross_view_accuracy(generate_noisy_set("a"))
