"""Recall and exactness of the index on distributions that stress its projection, codes and clusters."""

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, _core


def normalize(vectors):
    vectors = np.asarray(vectors, float)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def build_columns(ids):
    zeros = np.zeros(len(ids))
    return ids, ids, zeros + 1, zeros, zeros, zeros


def fill_core(vectors, batch_size=10**6, **limits):
    core = _core.Core(vectors.shape[1], **limits)
    for first in range(0, len(vectors), batch_size):
        batch = vectors[first : first + batch_size]
        core.add(batch, build_columns(first + 1 + np.arange(len(batch))))
    return core


def measure_recall(core, probes, k=10):
    """A result counts if it is as near as the k-th nearest sample, so ties do not matter."""
    distances = 1 - normalize(probes) @ normalize(core.get_vectors(core.get_sample_ids())).T
    limits = np.partition(distances, k - 1)[:, k - 1] + 5e-7
    return np.mean([core.search(probe, k)[1] <= limit for probe, limit in zip(probes, limits, strict=True)])


def draw_embeddings(kind, count):
    rng = np.random.default_rng(0)
    low_rank = EmbeddingGenerator(count, 96, rank=20).draw(np.arange(count))
    noise = rng.standard_normal((count, 96), np.float32)
    match kind:
        case "low rank":
            return low_rank
        case "full rank":
            return noise
        case "narrow cone":
            return low_rank + 30
        case "distant domains":
            return low_rank + 20 * noise[rng.integers(4, size=count)]
        case "outliers":
            return np.where(rng.random((count, 1)) < 0.01, noise, low_rank)
        case "sparse":
            return np.float32(noise > 1.5) + np.eye(96, dtype=np.float32)[rng.integers(96, size=count)]


KINDS = ["low rank", "full rank", "narrow cone", "distant domains", "outliers", "sparse"]


@pytest.mark.parametrize("kind", KINDS)
def test_small_gallery_search_is_exact(kind):
    vectors = draw_embeddings(kind, 2100)
    core = fill_core(vectors[:2000], batch_size=300)
    assert core.get_search_method() == "scan"
    assert measure_recall(core, vectors[1950:]) == 1


@pytest.mark.parametrize("batch_size", [200, 8000])
@pytest.mark.parametrize("kind", KINDS)
def test_large_gallery_recall(kind, batch_size):
    vectors = draw_embeddings(kind, 8100)
    core = fill_core(vectors[:8000], batch_size)
    assert core.get_search_method() == "clusters"
    assert measure_recall(core, vectors[8000:]) >= 0.95


def test_recall_during_and_after_a_change_of_subspace():
    first, second = (EmbeddingGenerator(4100, 96, 12, seed=seed).draw(np.arange(4100)) for seed in (1, 2))
    core = fill_core(first[:4000], max_scanned_samples=1000)
    for start in range(0, 4000, 50):
        core.add(second[start : start + 50], build_columns(4001 + start + np.arange(50)))
        if start in (600, 3950):
            assert measure_recall(core, first[4000:]) >= 0.95
            assert measure_recall(core, second[4000:]) >= 0.95


@pytest.mark.parametrize("k", [1, 200, 5999, 10**9])
def test_search_returns_k_distinct_samples_in_order(k):
    vectors = draw_embeddings("low rank", 6000)
    ids, distances = fill_core(vectors).search(vectors[7], k)
    assert len(set(ids.tolist())) == min(k, 6000)
    assert ids[0] == 8
    assert (np.diff(distances) >= 0).all()


def test_duplicates_added_one_at_a_time_keep_clusters_bounded():
    vectors = np.concatenate([draw_embeddings("low rank", 1000), np.ones((3000, 96), np.float32)])
    core = fill_core(vectors, batch_size=1, max_scanned_samples=500)
    assert core.search(vectors[-1], 5)[1].max() < 1e-6
    assert measure_recall(core, vectors[:100]) >= 0.95
    # The saved index has eight bytes for each sample, identity and cluster.
    assert len(core.serialize_index()) < 8 * 8000 * 1.1


def test_saved_index_holds_only_ids_and_counts():
    saved = fill_core(draw_embeddings("low rank", 5000)).serialize_index()
    assert np.frombuffer(saved[8:], np.uint64).max() <= 5000


def test_index_of_the_previous_layout_is_rebuilt():
    vectors, core = draw_embeddings("low rank", 5000), _core.Core(96)
    cache_version = core.serialize_index()[:4]
    one_cluster = b"\1" + np.r_[1, 5000, 1:5001, 0].astype("<u8").tobytes()
    assert not core.load(vectors, build_columns(1 + np.arange(5000)), cache_version + one_cluster)
    assert measure_recall(core, vectors[:100]) >= 0.95


def test_default_identify_equals_the_general_path_on_a_large_gallery():
    generator, gallery = EmbeddingGenerator(5100), Gallery()
    generator.fill(gallery, 5000, each=1)
    probes = generator.draw(np.arange(4900, 5100))
    decisions = [gallery.identify(probe) for probe in probes]
    assert decisions == [gallery.identify(probe, target_fpir=gallery.target_fpir) for probe in probes]
    best_identities = [int(decision.candidates[0].identity) for decision in decisions[:100]]
    assert np.mean(best_identities == np.arange(4900, 5000)) >= 0.98
