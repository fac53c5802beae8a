"""Random sequences of operations on the core, compared with a NumPy reference model."""

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import _core

SEARCH_METHODS = {
    "scan": {},
    "clusters": {"max_scanned_samples": 0, "max_scanned_identities": 0},
    "graph": {"max_scanned_samples": 0, "max_scanned_identities": 0, "max_scanned_clusters": 0},
}


@pytest.fixture(params=_core.list_simd_variants())
def simd_variant(request):
    _core.use_simd_variant(request.param)
    yield request.param
    _core.use_simd_variant(_core.list_simd_variants()[0])


def normalize(vectors):
    vectors = np.asarray(vectors, float)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def add_samples(core, ids, identities, vectors):
    zeros = np.zeros(len(ids))
    core.add(vectors, (ids, identities, zeros + 1, zeros, zeros, zeros))


def compute_tokens_and_candidates(core, probes, excluded=()):
    tokens = np.empty((len(probes), _core.TOKEN_COUNT, _core.FEATURE_COUNT), np.float32)
    return tokens, core.write_tokens(probes, excluded, tokens).get_identity_ids()


TOKENS = np.empty((1, _core.TOKEN_COUNT, _core.FEATURE_COUNT), np.float32)


class ReferenceModel:
    def __init__(self):
        self.vectors, self.identities = {}, {}

    def find_nearest(self, probe, k):
        ids = [i for i, identity in self.identities.items() if identity]
        return sorted((1 - normalize(self.vectors[i]) @ normalize(probe), i) for i in ids)[:k]

    def compute_mean(self, identity):
        return normalize(
            [self.vectors[i] for i, assigned in self.identities.items() if assigned == identity]
        ).mean(axis=0)


def apply_random_operation(rng, generator, core, model, next_id):
    selected_ids = [i for i in model.identities if rng.random() < 0.08]
    action = rng.choice(["add", "move", "remove", "refit"], p=[0.5, 0.2, 0.2, 0.1])
    if action == "add":
        identities = rng.integers(40, size=rng.integers(1, 20))
        ids = next_id + np.arange(len(identities))
        vectors = generator.draw(identities) * np.float32(10.0 ** rng.integers(-6, 6))
        add_samples(core, ids, identities, vectors)
        model.vectors.update(zip(ids.tolist(), vectors, strict=True))
        model.identities.update(zip(ids.tolist(), identities.tolist(), strict=True))
    elif action == "move":
        identities = rng.integers(40, size=len(selected_ids)).tolist()
        core.move(selected_ids, identities, [False] * len(selected_ids))
        model.identities.update(zip(selected_ids, identities, strict=True))
    elif action == "remove":
        core.remove(selected_ids)
        for sample in selected_ids:
            del model.identities[sample]
    else:
        core.refit()


@pytest.mark.parametrize("method", SEARCH_METHODS)
@pytest.mark.parametrize("dimension", [3, 70, 128])
def test_random_operations(simd_variant, method, dimension):
    rng, generator = np.random.default_rng(dimension), EmbeddingGenerator(40, dimension)
    core, model, hits = _core.Core(dimension, **SEARCH_METHODS[method]), ReferenceModel(), []
    for step in range(50):
        apply_random_operation(rng, generator, core, model, next_id=1 + 20 * step)
        ids = sorted(model.identities)
        assert core.get_sample_ids().tolist() == ids
        assert core.get_columns(ids)[1].tolist() == [model.identities[i] for i in ids]
        assert np.array_equal(
            core.get_vectors(ids), np.reshape([model.vectors[i] for i in ids], (-1, dimension))
        )

        probe = generator.draw(rng.integers(40))
        expected, (actual, distances) = model.find_nearest(probe, 8), core.search(probe, 8)
        assert distances == pytest.approx(
            [1 - normalize(model.vectors[i]) @ normalize(probe) for i in actual], abs=1e-5
        )
        assert len(actual) == len(expected)
        hits += [distance <= expected[-1][0] + 1e-5 for distance in distances]

        context, shortlists = core.build_neighbour_context(probe, (), 8)
        neighbour_identities = [model.identities[i] for i in actual]
        distinct = list(dict.fromkeys(neighbour_identities))
        assert shortlists.get_identity_ids()[0].tolist() == (distinct + [0] * 8)[:8]
        assert (
            context["codes"][0].tolist() == ([distinct.index(p) for p in neighbour_identities] + [-1] * 8)[:8]
        )
        for rank, sample in enumerate(actual):
            assert np.allclose(context["neighbours"][0, rank], normalize(model.vectors[sample]), atol=1e-6)
            assert np.allclose(
                context["means"][0, rank], model.compute_mean(neighbour_identities[rank]), atol=1e-6
            )
    assert core.get_search_method() == method
    assert np.mean(hits) >= (1 if method == "scan" else 0.95)


def fit_reference_metric(vectors, identities):
    """The centre and the inverse covariance that docs/decision-model.md describes."""
    groups = [normalize(vectors[identities == identity]) for identity in np.unique(identities)]
    means = np.array([group.mean(axis=0) for group in groups])
    overall_mean = means.mean(axis=0)
    # With two samples each, the contrasts do not depend on the samples' order.
    contrasts = np.array([(first - second) / 2**0.5 for first, second in groups])
    lengths, offsets = (contrasts**2).sum(axis=1), means - overall_mean
    total = (lengths.sum() + 2 * (offsets**2).sum()) / (len(vectors) - 1)
    weights = 0.8 / total + 4 / (lengths.mean() + lengths)
    scatter = contrasts.T * weights @ contrasts + 1.6 / total * offsets.T @ offsets
    shrinkage_weight = 1 - (offsets**2).sum(axis=1).mean() / (len(means) - 1) / (overall_mean @ overall_mean)
    return means, max(shrinkage_weight, 0) * overall_mean, np.linalg.inv(np.eye(len(overall_mean)) + scatter)


@pytest.mark.parametrize("dimension", [20, 150], ids=["dense", "low rank"])
def test_candidates_are_nearest_in_the_fitted_metric(simd_variant, dimension):
    generator, identities = EmbeddingGenerator(40, dimension, noise=0.8), np.repeat(np.arange(1, 31), 2)
    vectors, probes = generator.draw(identities) + 1, generator.draw(np.arange(40)) + 1
    core = _core.Core(dimension)
    add_samples(core, np.arange(1, 61), identities, vectors)
    core.refit()
    means, centre, inverse = fit_reference_metric(vectors, identities)
    root = np.linalg.cholesky(inverse)
    cosines = normalize((normalize(probes) - centre) @ root) @ normalize((means - centre) @ root).T
    assert np.array_equal(compute_tokens_and_candidates(core, probes)[1], 1 + np.argsort(-cosines)[:, :6])


def test_variants_give_the_same_tokens(simd_variant):
    def compute_tokens():
        generator, identities = EmbeddingGenerator(30), np.repeat(np.arange(1, 21), 5)
        core = _core.Core(64)
        add_samples(core, np.arange(1, 101), identities, generator.draw(identities))
        core.refit()
        return compute_tokens_and_candidates(core, generator.draw(np.arange(30)))[0]

    actual = compute_tokens()
    _core.use_simd_variant("portable")
    assert np.allclose(actual, compute_tokens(), atol=1e-3)


def test_mean_is_exact_after_additions_and_removals():
    generator, core = EmbeddingGenerator(2), _core.Core(64)
    add_samples(core, np.arange(1, 41), np.ones(40), generator.draw(np.zeros(40, int)))
    before = core.get_mean(1)
    for _ in range(200):
        add_samples(core, np.arange(100, 150), np.ones(50), generator.draw(np.ones(50, int)))
        core.remove(np.arange(100, 150))
    assert np.array_equal(core.get_mean(1), before)


def measure_recall(core, ids, vectors, probes):
    expected = ids[np.argsort(-normalize(probes) @ normalize(vectors).T)[:, :10]]
    return np.mean(
        [
            np.isin(expected_ids, core.search(probe, 10)[0])
            for probe, expected_ids in zip(probes, expected, strict=True)
        ]
    )


@pytest.mark.parametrize("single_identity", [True, False])
def test_duplicate_vectors_do_not_reduce_recall(single_identity):
    generator, identities = EmbeddingGenerator(1501), np.repeat(np.arange(1, 1501), 2)
    core = _core.Core(64, max_scanned_clusters=10)
    duplicates, vectors = np.tile(generator.draw(0), (3000, 1)), generator.draw(identities)
    add_samples(
        core,
        np.arange(1, 3001),
        np.full(3000, 5000) + (0 if single_identity else np.arange(3000)),
        duplicates,
    )
    add_samples(core, np.arange(3001, 6001), identities, vectors)
    assert core.get_search_method() == "graph"
    assert np.mean([core.search(vector, 1)[1][0] < 1e-5 for vector in vectors[::10]]) >= 0.99
    assert core.search(duplicates[0], 50)[1].max() < 1e-5


def test_recall_after_ten_full_replacements():
    generator, core, size = (
        EmbeddingGenerator(5500),
        _core.Core(64, max_scanned_samples=100, max_scanned_clusters=10),
        500,
    )
    for first in range(0, 11 * size, 25):
        if first >= size:
            core.remove(np.arange(3 * (first - size), 3 * (first - size + 25)) + 1)
        identities = np.repeat(np.arange(first, first + 25), 3)
        add_samples(
            core, np.arange(3 * first, 3 * first + 75) + 1, identities + 1, generator.draw(identities)
        )
        if first == size:
            index_size = len(core.serialize_index())
    ids = core.get_sample_ids()
    assert measure_recall(core, ids, core.get_vectors(ids), generator.draw(np.arange(4900, 5100))) >= 0.95
    assert len(core.serialize_index()) < 1.5 * index_size


def test_recall_with_large_common_offset():
    generator, identities = EmbeddingGenerator(700), np.repeat(np.arange(1, 601), 8)
    core, ids, vectors = _core.Core(64), np.arange(1, 4801), generator.draw(identities) + 40
    add_samples(core, ids, identities, vectors)
    assert core.get_search_method() == "clusters"
    assert measure_recall(core, ids, vectors, generator.draw(np.arange(500, 700)) + 40) >= 0.95


@pytest.mark.parametrize(
    "call",
    [
        lambda core, row: core.add(row, ([1], [1], [1], [0], [0], [0])),
        lambda core, row: core.add(row, ([2, 3], [1], [1], [0], [0], [0])),
        lambda core, row: core.add(row, ([2],)),
        lambda core, row: core.add(row * np.nan, ([2], [1], [1], [0], [0], [0])),
        lambda core, row: core.add(row.astype(float), ([2], [1], [1], [0], [0], [0])),
        lambda core, row: core.search(row[:3], 1),
        lambda core, row: core.search(row * 0, 1),
        lambda core, row: core.search(None, 1),
        lambda core, row: core.search(row, -1),
        lambda core, row: core.move([1], [], []),
        lambda core, row: core.move([1, 1], [2, 3], [0, 0]),
        lambda core, row: core.remove([1, 9]),
        lambda core, row: core.get_vectors([9]),
        lambda core, row: core.get_mean(0),
        lambda core, row: core.write_tokens(row, (), row),
        lambda core, row: core.write_tokens(row, (), TOKENS, _core.ProbeOptions(group_sizes=[2])),
        lambda core, row: core.write_tokens(row, (), TOKENS, _core.ProbeOptions(weights=[1, 1])),
        lambda core, row: core.write_tokens(row, (), TOKENS, _core.ProbeOptions(excluded_samples=[9])),
        lambda core, row: core.compute_identity_tokens([9]),
        lambda core, row: core.build_neighbour_context(row, (), 0),
        lambda core, row: core.load(row, ([2], [1], [1], [0], [0], [0]), b""),
        lambda core, row: _core.Core(1),
        lambda core, row: _core.Core(10**9),
        lambda core, row: _core.find_unusable_row(row, 0),
        lambda core, row: _core.use_simd_variant("unknown"),
    ],
)
def test_invalid_arguments_raise_and_modify_nothing(call):
    core, row = _core.Core(4), np.ones(4, np.float32)
    add_samples(core, [1], [1], row)
    with pytest.raises((TypeError, ValueError, IndexError)):
        call(core, row)
    assert core.get_counts() == (1, 1, 0)
    assert core.search(row, 5)[0].tolist() == [1]
