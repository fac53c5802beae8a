import numpy as np
import pytest
from typer.testing import CliRunner

from gaitsdk import Embedder, Gallery, InvalidArgument, Walk
from gaitsdk.errors import DataSetError
from gaitsdk.walkers import PoseEstimator, simulate_walks
from gaitsdk_train.adaptation import adapt_embedder
from gaitsdk_train.adaptation.cross_validation import Comparison
from gaitsdk_train.commands import app

SESSION_COUNT, ADAPTATION_PEOPLE_COUNT = 4, 10


def simulate_biased_site(people_count):
    """In each session the estimator marks everyone's joints at other offsets."""
    rng = np.random.default_rng(0)
    offsets = rng.normal(0, 0.03, (SESSION_COUNT, 17, 3)) * [1, 1, 0]
    offsets[:, :5] = offsets[:, :1]
    people = simulate_walks(
        people_count, 2 * SESSION_COUNT, seconds=2, views=[70], estimator=PoseEstimator(mistakes=0)
    )
    for person, walks in enumerate(people):
        for take, walk in enumerate(walks):
            # A fixed camera, whose image of a person grows with their number.
            keypoints = walk.keypoints.copy()
            keypoints[..., :2] -= keypoints[:, 15:, :2].mean(axis=(0, 1))
            keypoints[..., :2] /= np.ptp(keypoints[..., 1], axis=1).mean()
            size = 200 + 6 * (7 * person % 20) + rng.normal(0, 3)
            walks[take] = Walk((keypoints + offsets[take // 2]) * [size, size, 1] + [600, 500, 0])
    return people


def write_walks(directory, people):
    for person, walks in enumerate(people):
        (directory / str(person)).mkdir(parents=True)
        for take, walk in enumerate(walks):
            np.save(directory / str(person) / f"{take}.npy", walk.keypoints)
    return directory


def run_adapt(*arguments):
    return CliRunner().invoke(app, ["adapt", *map(str, arguments)], catch_exceptions=False).output


def count_errors(embedder, people):
    gallery = Gallery(embedder=embedder)
    for person, walks in enumerate(people):
        gallery.add(walks[:2], person)
    return sum(
        decision.candidates[0].identity != str(person)
        for person, walks in enumerate(people)
        for decision in gallery.identify_many(walks[2:])
    )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The other people of the site, the adapted embedder, and the command's output."""
    directory, people = tmp_path_factory.mktemp("site"), simulate_biased_site(20)
    write_walks(directory / "walks", people[:ADAPTATION_PEOPLE_COUNT])
    output = run_adapt(directory / "walks", "-o", directory / "site.onnx")
    return people[ADAPTATION_PEOPLE_COUNT:], Embedder(directory / "site.onnx"), output


def test_adapting_reduces_errors_on_other_people(site):
    people, adapted, output = site
    assert count_errors(adapted, people) < 0.5 * count_errors(Embedder(), people)
    assert "80 walks of 10 people" in output and "with apparent height" in output and adapted.name in output


def test_adapted_embeddings_cannot_meet_bundled_ones(site):
    people, adapted, _ = site
    assert adapted.name != Embedder().name and adapted.background.embedder == adapted.name
    with pytest.raises(ValueError, match=str(adapted.dimension)):
        Gallery(embedder=Embedder()).add(adapted.embed(people[0][0]), "ada")


def test_a_zoomed_camera_disables_the_height_cue(site):
    people, adapted, _ = site
    walk = people[0][0]
    assert adapted.embed(walk)[-2] != 0
    assert adapted.embed(Walk(walk.keypoints * [0.3, 0.3, 1]))[-2] == 0


def test_five_people_suffice_and_a_moving_camera_gets_no_cues(tmp_path, monkeypatch):
    monkeypatch.setattr(Comparison, "is_improvement", True)
    people = simulate_biased_site(5)
    output = run_adapt(
        write_walks(tmp_path / "walks", people), "-o", tmp_path / "site.onnx", "--moving-camera"
    )
    adapted = Embedder(tmp_path / "site.onnx")
    assert "height" not in output and adapted.background.embedder == adapted.name != Embedder().name
    assert not adapted.embed(people[0][0])[-2:].any()


def test_adapting_that_does_not_help_writes_the_bundled_embedder(tmp_path):
    people = simulate_walks(5, 4, views=[45], estimator=PoseEstimator(mistakes=0))
    output = run_adapt(write_walks(tmp_path / "walks", people), "-o", tmp_path / "site.onnx")
    assert "does not help" in output
    written, bundled = Embedder(tmp_path / "site.onnx"), Embedder()
    assert written.name == bundled.name
    np.testing.assert_array_equal(written.embed(people[0][0]), bundled.embed(people[0][0]))


def test_a_flat_directory_is_read_as_unlabelled_tracks(tmp_path):
    tracks = [walk for (walk,) in simulate_walks(22, 1, views=[45], estimator=PoseEstimator(mistakes=0))]
    output = run_adapt(write_walks(tmp_path, [tracks]) / "0", "-o", tmp_path / "site.onnx")
    assert "22 tracks" in output
    assert Embedder(tmp_path / "site.onnx").embed(tracks[0]).any()


@pytest.mark.parametrize(
    ("identities", "error", "message"),
    [
        (list("aabbccddef"), DataSetError, "at least 5 people .* only 4 of 6"),
        (None, DataSetError, "at least 20 tracks .* of 10"),
        (["a"], InvalidArgument, "identities has length 1"),
    ],
)
def test_too_little_data_is_refused_and_nothing_is_written(tmp_path, identities, error, message):
    with pytest.raises(error, match=message):
        adapt_embedder(simulate_walks(1, 10)[0], tmp_path / "site.onnx", identities)
    assert not list(tmp_path.iterdir())
