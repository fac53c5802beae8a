import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.evaluation.scenarios import ScenarioBuilder, split_identities

# The walk count of each held-out identity. The paper's counts imply that a few are missing.
WALKS = {
    "casia-b": [110] * 10 + [108] + [110] * 39,
    "psymo": [48] * 3 + [47] + [48] * 10 + [46] + [48] * 46,
}
TABLE_1 = [
    ("psymo", "train", 0.25, (370, 1643, 31, 42, 1115, 528)),
    ("psymo", "test", 0.25, (168, 744, 14, 19, 504, 240)),
    ("psymo", "train", 0.5, (502, 1511, 21, 42, 503, 1008)),
    ("psymo", "test", 0.5, (216, 696, 9, 19, 216, 480)),
    ("psymo", "train", 0.75, (359, 1654, 10, 42, 120, 1534)),
    ("psymo", "test", 0.75, (144, 768, 4, 19, 48, 720)),
    ("casia-b", "train", 0.25, (702, 3146, 26, 35, 2156, 990)),
    ("casia-b", "test", 0.25, (297, 1353, 11, 15, 913, 440)),
    ("casia-b", "train", 0.5, (934, 2914, 17, 35, 934, 1980)),
    ("casia-b", "test", 0.5, (385, 1265, 7, 15, 385, 880)),
    ("casia-b", "train", 0.75, (656, 3192, 8, 35, 224, 2968)),
    ("casia-b", "test", 0.75, (246, 1404, 3, 15, 84, 1320)),
]


@pytest.mark.parametrize(("data_set", "part", "ratio", "expected"), TABLE_1)
def test_counts_match_table_1_of_the_paper(data_set, part, ratio, expected):
    walks = split_identities(WALKS[data_set])[part == "test"]
    builder = ScenarioBuilder(np.repeat([f"person {n}" for n in range(len(walks))], walks))
    assert builder.count_rows(builder.build(ratio)) == expected
    assert builder.count_rows(builder.draw(ratio, 1)[0]) == expected


@given(st.integers(0, 1000), st.floats(0.01, 0.99), st.integers(2, 12))
def test_recording_is_never_both_stored_and_a_probe(seed, ratio, people):
    rng = np.random.default_rng(seed)
    identity = np.r_[0, 0, 1, rng.integers(people, size=60)]
    recording = np.r_[0, 1, 0, rng.integers(4, size=60)]
    for scenario in ScenarioBuilder(identity, recording).draw(ratio, 3, seed):
        stored, probed = (
            set(zip(identity[rows], recording[rows], strict=True))
            for rows in (scenario.gallery, scenario.probes)
        )
        assert not stored & probed
        assert sorted([*scenario.gallery, *scenario.probes]) == list(range(len(identity)))
        assert (scenario.enrolled == np.isin(identity[scenario.probes], identity[scenario.gallery])).all()
        assert set(identity[scenario.gallery]) == set(identity[scenario.probes[scenario.enrolled]])
        assert 0 < scenario.enrolled.mean() < 1


def test_draw_enrolls_identities_equally_often_and_is_seeded():
    identity = np.repeat(np.arange(12), 8)
    builder = ScenarioBuilder(identity)
    scenarios = builder.draw(0.75, 8, seed=3)
    assert (np.bincount(np.concatenate([np.unique(identity[s.gallery]) for s in scenarios])) == 2).all()
    assert np.array_equal(builder.draw(0.75, 1, seed=3)[0].gallery, scenarios[0].gallery)
    assert not np.array_equal(builder.draw(0.75, 1, seed=4)[0].gallery, scenarios[0].gallery)


def test_identity_with_one_recording_is_never_enrolled():
    builder = ScenarioBuilder(list("aabbccdd"), [1, 1, 1, 2, 1, 2, 1, 1])
    assert set(builder.identity_indices[builder.build(0.25).gallery]) == {1, 2}


def test_subsampling_keeps_the_mated_fraction():
    full = ScenarioBuilder(np.repeat(np.arange(40), 50)).build(0.75)
    subsampled = full.subsample_probes(200)
    assert len(subsampled.probes) == pytest.approx(200, abs=2)
    assert subsampled.enrolled.mean() == pytest.approx(full.enrolled.mean(), abs=0.01)
    assert set(subsampled.probes[subsampled.enrolled]) <= set(full.probes[full.enrolled])


def test_saved_scenarios_load_only_for_the_same_rows(tmp_path):
    identity, recording, path = np.repeat(list("abcdef"), 8), np.tile([0, 1], 24), tmp_path / "saved.npz"
    builder = ScenarioBuilder(identity)
    scenarios = builder.draw(0.5, 3)
    builder.save(path, scenarios)
    for saved, loaded in zip(scenarios, ScenarioBuilder(identity).load(path), strict=True):
        assert all(np.array_equal(value, vars(loaded)[name]) for name, value in vars(saved).items())
    with pytest.raises(DataSetError, match=r"saved\.npz' was saved for other rows"):
        ScenarioBuilder(np.roll(identity, 1)).load(path)
    with pytest.raises(DataSetError, match="both stored and a probe"):
        ScenarioBuilder(identity, recording).load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(DataSetError, match="is damaged"):
        builder.load(path)


@pytest.mark.parametrize(
    ("identity", "recording", "ratio", "error", "message"),
    [
        ("aabb", None, 1, InvalidArgument, "between 0 and 1"),
        ("aabb", None, float("nan"), InvalidArgument, "between 0 and 1"),
        ("aaaa", None, 0.5, DataSetError, "needs two identities"),
        ("abcd", None, 0.5, DataSetError, "two walks"),
        ("aabb", [1, 1, 2, 2], 0.5, DataSetError, "two recordings.*split by walk"),
        ("aabb", [1, 2], 0.5, InvalidArgument, "length 4, but recording has 2"),
        ("", None, 0.5, InvalidArgument, "one for each row"),
    ],
)
def test_build_rejects_impossible_scenarios(identity, recording, ratio, error, message):
    with pytest.raises(error, match=message):
        ScenarioBuilder(list(identity), recording).build(ratio)
