import tracemalloc

import numpy as np
import pytest
from support.pose_files import simulate_crossing

from gaitsdk import Embedder, Gallery, InvalidArgument, LiveTracks
from gaitsdk.live.evidence import FpirBudget
from gaitsdk.walkers import simulate_walks

FPS, ENROLLED, LABELLED = 30, 12, 6
STRANGER = ENROLLED


def sort_by_typicality(people):
    """The first few people's last walk is most like their others, so tests can count on their being named."""
    embeddings = np.array([Embedder().embed_many(walks) for walks in people])
    similarity = (embeddings[:, :-1].mean(axis=1) * embeddings[:, -1]).sum(axis=1)
    return [people[row] for row in np.argsort(-similarity)]


PEOPLE = sort_by_typicality(simulate_walks(16, LABELLED + 1, seconds=12, fps=FPS, views=[45], seed=3))


@pytest.fixture(scope="module")
def embeddings():
    return [Embedder().embed_many(walks[:LABELLED]) for walks in PEOPLE[:ENROLLED]]


@pytest.fixture
def gallery(embeddings):
    gallery = Gallery(embedder=Embedder())
    for name, person_walks in enumerate(embeddings):
        gallery.add(person_walks, name)
    return gallery


def get_probe_poses(person, x=500):
    keypoints = PEOPLE[person][LABELLED].keypoints
    return simulate_crossing(keypoints, x, x)


def feed_tracks(live, tracks, start=0.0, frames=None):
    """Each track's name after each frame."""
    names = {track: [] for track in tracks}
    for frame in range(min(map(len, tracks.values()))) if frames is None else frames:
        now = [keypoints[frame] for keypoints in tracks.values()]
        for track, decision in live.update_many(tracks, now, start + frame / FPS).items():
            names[track].append(decision and decision.identity)
    return names


def count_samples(gallery):
    return sum(len(gallery.samples(name)) for name in gallery.identities()) + len(gallery.unsure())


def test_default_identifies_only_mated_tracks_and_stores_nothing(gallery):
    with LiveTracks(gallery) as live:
        names = feed_tracks(
            live, {person: get_probe_poses(person, 300 * person) for person in range(len(PEOPLE))}
        )
    assert all(set(names[person]) <= {None, str(person)} for person in range(ENROLLED))
    assert sum(names[person][5 * FPS] is not None for person in range(ENROLLED)) >= 5
    assert not any(any(names[person]) for person in range(ENROLLED, len(PEOPLE)))
    assert (count_samples(gallery), len(live)) == (ENROLLED * LABELLED, 0)


@pytest.mark.parametrize("rate", [5, 12])
def test_identification_tolerates_low_and_uneven_frame_rates(gallery, rate):
    jitter = np.random.default_rng(0).uniform(-0.4, 0.4, 11 * rate)
    frames = ((np.arange(11 * rate) + 0.5 + jitter) * FPS / rate).astype(int)
    names = feed_tracks(
        LiveTracks(gallery), {p: get_probe_poses(p, 300 * p) for p in range(ENROLLED)}, frames=frames
    )
    assert all(set(names[person]) <= {None, str(person)} for person in names)
    assert sum(map(any, names.values())) >= 2


def test_fpir_budget_is_bounded_on_an_endless_track():
    budget = FpirBudget(0.01)
    rates = [budget.allocate(is_final=False) for _ in range(20_000)]
    assert sum(rate or 0 for rate in rates) < 0.006
    assert any(rates[2000:])
    assert 0.007 < budget.allocate(is_final=True) < 0.0075


@pytest.mark.parametrize(("store", "samples"), [("known", 1), ("everyone", 2)])
def test_store_adds_one_sample_per_track(gallery, store, samples):
    ended = {}
    with LiveTracks(gallery, store=store, on_end=ended.__setitem__) as live:
        feed_tracks(live, {"a": get_probe_poses(0), "b": get_probe_poses(STRANGER, 1500)})
    assert count_samples(gallery) == ENROLLED * LABELLED + samples
    assert gallery.sample(ended["a"].sample_id).identity == "0"
    assert ended["b"].status != "known"
    assert (ended["b"].sample_id is None) == (store == "known")


def test_concurrent_identical_tracks_create_two_identities():
    gallery = Gallery(embedder=Embedder())
    with LiveTracks(gallery, store="everyone") as live:
        names = feed_tracks(live, {1: get_probe_poses(0), 2: get_probe_poses(0, 1500)})
    assert (len(gallery), count_samples(gallery)) == (2, 2)
    assert set(names[1]) & set(names[2]) == {None}


def test_concurrent_tracks_never_share_identity(gallery):
    live = LiveTracks(gallery)
    together = feed_tracks(live, {1: get_probe_poses(0), 2: get_probe_poses(0, 1500)}, frames=range(150))
    alone = feed_tracks(live, {2: get_probe_poses(0, 1500)}, frames=range(150, 360))
    assert together[1][-1] == "0"
    assert "0" not in together[2] + alone[2]


def test_new_track_id_is_reidentified(gallery):
    live = LiveTracks(gallery)
    assert feed_tracks(live, {1: get_probe_poses(0)}, frames=range(150))[1][-1] == "0"
    assert feed_tracks(live, {2: get_probe_poses(0)}, frames=range(150, 330))[2][-1] == "0"


def test_id_jump_revokes_identity_immediately(gallery):
    live = LiveTracks(gallery)
    before = feed_tracks(live, {1: get_probe_poses(0), 2: get_probe_poses(1, 1500)}, frames=range(150))
    after = feed_tracks(live, {2: get_probe_poses(0), 1: get_probe_poses(1, 1500)}, frames=range(150, 360))
    assert (before[1][-1], before[2][-1]) == ("0", "1")
    assert (set(after[1]), set(after[2])) == ({None, "1"}, {None, "0"})


def test_id_swap_revokes_identity_within_one_window(gallery):
    live = LiveTracks(gallery)
    feed_tracks(live, {1: get_probe_poses(0), 2: get_probe_poses(1)}, frames=range(120))
    after = feed_tracks(live, {2: get_probe_poses(0), 1: get_probe_poses(1)}, frames=range(120, 360))
    assert "0" not in after[1][100:]
    assert after[1][-1] == "1"
    assert after[2][-1] in ("0", None)


def test_reused_id_resets_track_but_outlier_does_not(gallery):
    live, glitchy = LiveTracks(gallery), get_probe_poses(0)
    glitchy[140, :, 0] += 1000
    assert feed_tracks(live, {1: glitchy}, frames=range(150))[1][139:142] == ["0", None, "0"]
    assert not any(feed_tracks(live, {1: get_probe_poses(STRANGER)}, start=8.0)[1])


def test_low_confidence_joints_do_not_end_track(gallery):
    leaving = get_probe_poses(0)
    leaving[130:, 11:] = leaving[130:, 5:6] * [1, 1, 0.05]
    assert set(feed_tracks(LiveTracks(gallery), {1: leaving}, frames=range(160))[1][129:]) == {"0"}


def test_a_short_track_is_decided_when_it_ends(gallery):
    live = LiveTracks(gallery)
    feed_tracks(live, {1: get_probe_poses(0)}, frames=range(55))
    assert live.decision(1) is None
    assert live.end(1).candidates[0].identity == "0"


def test_refusal_explains_missing_decision(gallery):
    live = LiveTracks(gallery)
    feed_tracks(live, {1: get_probe_poses(0)[[60] * 90]})
    assert live.decision(1) is None
    assert "standing still" in live.refusal(1)


def test_memory_is_bounded(gallery):
    live, walk, sizes = LiveTracks(gallery, most_tracks=20), get_probe_poses(STRANGER), []
    tracemalloc.start()
    for lap in range(8):
        for frame, pose in enumerate(walk):
            live.update_many([0, (lap, frame)], [pose, pose], 12 * lap + frame / FPS)
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(live) == 20
    assert sizes[-1] < sizes[5] + 15_000


def test_invalid_arguments_are_rejected(gallery):
    live, pose = LiveTracks(gallery), get_probe_poses(0)[0]
    for call, cause in [
        (lambda: live.update(1, pose[:5], 0), "shape"),
        (lambda: live.update(1, pose, float("nan")), "time"),
        (lambda: live.update(None, pose, 0), "track id"),
        (lambda: live.update_many([1, 1], [pose, pose], 0), "its own track id"),
        (lambda: LiveTracks(gallery, store="all"), "store"),
        (lambda: LiveTracks(Gallery(embedder="mine-v2")), "embedder="),
    ]:
        with pytest.raises(InvalidArgument, match=cause):
            call()
    assert live.update_many([], [], 0) == {}
    assert len(live) == 0
