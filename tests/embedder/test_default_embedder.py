import hashlib
import pickle
from pathlib import Path

import numpy as np
import pytest
from support.pose_files import simulate_crossing, simulate_one_walk

import gaitsdk
from gaitsdk import Embedder, Gallery, InvalidArgument, ModelError, UnusableWalk, Walk, _core
from gaitsdk.embedder import SHIPPED
from gaitsdk.poses.gait_features import compute_gait_features
from gaitsdk.poses.skeleton import MIRRORED_JOINTS
from gaitsdk.walkers import PoseEstimator, simulate_walks

KEYPOINTS = simulate_one_walk(seconds=3)
FROZEN = Path(__file__).parents[1] / "data" / "shipped_embedders.npz"


@pytest.fixture(scope="module")
def embedder():
    return Embedder()


def compute_similarity(embedder, keypoints, fps=25):
    return embedder.embed(Walk(keypoints, fps)) @ embedder.embed(Walk(KEYPOINTS))


def replace_keypoints(index, value):
    keypoints = KEYPOINTS.copy()
    keypoints[index] = value
    return keypoints


@pytest.mark.parametrize("name", SHIPPED)
def test_bundled_embedder_matches_frozen_outputs(name):
    """Galleries hold its embeddings. If this fails, ship the change under a new name."""
    path = Path(gaitsdk.__file__).parent / "models" / f"{name}.onnx"
    with np.load(FROZEN) as frozen:
        assert hashlib.sha256(path.read_bytes()).hexdigest() == frozen[f"{name} sha256"]
        found = Embedder(name).embed_many(map(Walk, frozen["simulated keypoints"]))
        np.testing.assert_allclose(found, frozen[name], atol=1e-3)
    assert Embedder(name).name == name
    assert path.stat().st_size < 8e6


@pytest.mark.parametrize(("zoom", "shift", "confidence"), [(0.001, 0.2, 1), (4, -3000, 1), (1, 0, 6)])
def test_embedding_is_invariant_to_scale_offset_and_confidence_scale(embedder, zoom, shift, confidence):
    assert compute_similarity(embedder, KEYPOINTS * [zoom, zoom, confidence] + [shift, shift, 0]) > 0.9999


def test_embedding_is_stable_across_frame_rates(embedder):
    fast = simulate_one_walk(seconds=3, fps=120)
    embeddings = embedder.embed_many(Walk(fast[::step], 120 / step) for step in (2, 4, 5, 12, 24))
    assert (embeddings @ embeddings[0]).min() > 0.75


def test_embedding_tolerates_estimator_errors(embedder):
    assert compute_similarity(embedder, replace_keypoints(np.s_[20:28], 0)) > 0.9
    assert (
        compute_similarity(embedder, replace_keypoints(np.s_[20:24], KEYPOINTS[20:24][:, MIRRORED_JOINTS]))
        > 0.97
    )
    assert compute_similarity(embedder, replace_keypoints(np.s_[:8, 13:], [5, 5, 0.1])) > 0.9
    assert compute_similarity(embedder, KEYPOINTS[..., :2]) > 0.9


def test_embedding_ignores_standing_frames(embedder):
    assert compute_similarity(embedder, np.concatenate([KEYPOINTS[[0] * 150], KEYPOINTS])) > 0.999


@pytest.mark.parametrize(
    ("keypoints", "reason"),
    [
        (KEYPOINTS[:1], "too short"),
        (KEYPOINTS[:20], "too short"),
        (KEYPOINTS * 0, "too short"),
        (
            KEYPOINTS[[9] * 75] + np.random.default_rng(0).normal(size=(75, 17, 3)) * [1, 1, 0],
            "standing still",
        ),
        (simulate_crossing(KEYPOINTS[[9] * 75], 100, 900), "standing still"),
        (np.ones((75, 17, 3)), "standing still"),
        (replace_keypoints(np.s_[:, 13:], np.nan), "legs are out of view"),
        (replace_keypoints(np.s_[:, 15:, 2], 0.05), "legs are out of view"),
        (replace_keypoints(np.s_[:, :7], 0), "shoulders are out of view"),
        (KEYPOINTS * [1, -1, 1], "upside down"),
        (np.random.default_rng(0).random((75, 17, 2)) * 500, "Check the joint order"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal_names_cause(embedder, keypoints, reason):
    with pytest.raises(UnusableWalk, match=reason):
        embedder.embed(Walk(keypoints))


@pytest.mark.parametrize("frames", [0, 1, 2, 40])
@pytest.mark.parametrize("fps", [1, 25, 1e6])
def test_core_handles_non_finite_keypoints(frames, fps):
    values = np.array([np.nan, np.inf, -np.inf, 3e38, -1, 0, 1e-44, 1, 1, 1], np.float32)
    keypoints = np.random.default_rng(frames).choice(values, (frames, 17, 3))
    assert _core.compute_gait_features(keypoints, fps)[0].shape == (0, _core.GAIT_FEATURE_COUNT)
    assert _core.correct_flips(keypoints, fps).shape == keypoints.shape
    assert _core.find_visible_joints(keypoints).shape == (frames, 17)
    for arguments in ((keypoints[:, :5], fps), (keypoints, 0.0), (keypoints, np.nan)):
        with pytest.raises(TypeError):
            _core.compute_gait_features(*arguments)


def test_batches_agree_with_single_walks(embedder):
    walks = [Walk(simulate_one_walk(seed, seconds=2 + seed)) for seed in range(12)]
    np.testing.assert_allclose(embedder.embed_many(walks), [embedder.embed(w) for w in walks], atol=1e-5)
    assert embedder.embed_many([]).shape == (0, embedder.dimension)
    with pytest.raises(UnusableWalk, match="Walk 1: "):
        embedder.embed_many([walks[0], Walk(KEYPOINTS[:3])])


def test_is_default_tells_an_omitted_model_from_a_named_one(embedder):
    assert embedder.is_default and embedder.name == SHIPPED[-1]
    assert not Embedder(SHIPPED[-1]).is_default


def test_bundled_embedders_have_distinct_dimensions_and_their_own_backgrounds():
    embedders = [Embedder(name) for name in SHIPPED]
    assert len({embedder.dimension for embedder in embedders}) == len(SHIPPED)
    for embedder in embedders:
        assert (embedder.background.embedder, embedder.background.dimension) == (
            embedder.name,
            embedder.dimension,
        )


def test_quality_falls_with_degradation_and_rises_with_duration(embedder):
    def compute_mean_quality(seconds, degradation):
        estimator = PoseEstimator(degradation=(degradation, degradation))
        walks = [walk for (walk,) in simulate_walks(12, 1, seconds=seconds, views=[60], estimator=estimator)]
        embeddings, qualities = embedder.embed_with_quality(walks)
        np.testing.assert_array_equal(embeddings, embedder.embed_many(walks))
        assert ((qualities > 0) & (qualities <= 1)).all()
        return qualities.mean()

    assert compute_mean_quality(3, 1.2) < compute_mean_quality(3, 0) < 0.6 * compute_mean_quality(12, 0)
    assert Embedder(SHIPPED[0]).embed_with_quality([Walk(KEYPOINTS)])[1].tolist() == [1]


@pytest.mark.parametrize(
    ("fps", "expected_frames"), [(5, [0, -1, -1, -1, -1, 1]), (60, [0, 2, 5, 7, 10, 12])]
)
def test_time_grid_holds_the_nearest_frames_unchanged(fps, expected_frames):
    keypoints = simulate_one_walk(seconds=3, fps=fps)
    (sequence,) = compute_gait_features(Walk(keypoints, fps)).keypoints
    np.testing.assert_array_equal(
        sequence[:6], np.concatenate([keypoints, 0 * keypoints[:1]])[expected_frames]
    )
    assert not sequence[76:].any()


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_embedder_rejects_invalid_arguments(embedder):
    with pytest.raises(InvalidArgument, match="Expected a Walk"):
        embedder.embed(KEYPOINTS)
    with pytest.raises(ModelError, match="Upgrade gaitsdk"):
        Embedder("gaitsdk-walk-999")
    with pytest.raises(ModelError, match="NoSuchProvider"):
        Embedder(providers=["NoSuchProvider"])


def test_embedder_survives_pickling(embedder):
    assert compute_similarity(pickle.loads(pickle.dumps(embedder)), KEYPOINTS) > 0.9999


def test_gallery_identifies_simulated_people_across_views(embedder):
    estimator = PoseEstimator(degradation=(1, 1), diversity=1)
    people = simulate_walks(20, 12, estimator=estimator, variability=0.5, seed=1234)
    gallery = Gallery(embedder=embedder)
    for name, walks in enumerate(people):
        gallery.add(walks[:8], name)
    right = [
        decision.candidates[0].identity == str(name)
        for name, walks in enumerate(people)
        for decision in gallery.identify_many(walks[8:])
    ]
    assert np.mean(right) > 0.7
