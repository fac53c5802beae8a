"""What `add` stores for files of each kind."""

import json
import unicodedata

import numpy as np
import pytest
from support import pose_containers as containers
from support import pose_files as files
from support.pose_files import build_scene, simulate_crossing, simulate_one_walk
from typer.testing import CliRunner

from gaitsdk import BackgroundModel, Embedder, Gallery, Walk
from gaitsdk.cli import app
from gaitsdk.embedding_files.kinds import detect_input_kind
from gaitsdk.poses.skeleton import JOINT_NAMES

WALKS = {
    name: simulate_crossing(simulate_one_walk(seed, 2), 300 + 500 * seed, 400 + 500 * seed).astype(float)
    for seed, name in enumerate(("ada", "bo", "cy"))
}
ADA = WALKS["ada"]
VECTORS = np.random.default_rng(0).normal(size=(4, 8)).round(4)
NAMES = ["ada", "ada", "bo", "bo"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_add(*arguments, command="add"):
    return CliRunner().invoke(app, [command, "g.gallery", *map(str, arguments)], catch_exceptions=False)


def read_stored():
    with Gallery("g.gallery", read_only=True) as gallery:
        return {name: np.array([s.embedding for s in gallery.samples(name)]) for name in gallery.identities()}


def assert_stored_walks(expected):
    stored = read_stored()
    assert stored.keys() == expected.keys()
    for name, walks in expected.items():
        np.testing.assert_allclose(stored[name], Embedder().embed_many(map(Walk, walks)), atol=2e-3)


def assert_refused(result, *fragments):
    assert result.exit_code == 1
    assert all(fragment in " ".join(result.stderr.split()) for fragment in fragments), result.stderr


@pytest.mark.parametrize("container", sorted(containers.CONTAINER_WRITERS.keys() - {"in-memory"}))
def test_every_pose_container_is_detected_as_poses(container, tmp_path):
    assert detect_input_kind(containers.CONTAINER_WRITERS[container](tmp_path, ADA, JOINT_NAMES)) == "poses"


@pytest.mark.parametrize("dimension", [32, 34, 48, 51, 99, 128])
def test_embeddings_as_wide_as_a_pose_are_detected_as_embeddings(dimension, tmp_path):
    rng = np.random.default_rng(0)
    embeddings = np.abs(
        rng.normal(size=(10, dimension)).repeat(8, axis=0) + 0.1 * rng.normal(size=(80, dimension))
    )
    np.savetxt("e.txt", embeddings)
    for path in (containers.write_npy(tmp_path, embeddings), tmp_path / "e.txt"):
        assert detect_input_kind(path) == "embeddings"


@pytest.mark.parametrize("container", ["npy-flat", "csv-suffixed", "deeplabcut"])
def test_add_embeds_rows_of_poses_as_one_walk(container, tmp_path):
    assert (
        run_add(
            containers.CONTAINER_WRITERS[container](tmp_path, ADA, JOINT_NAMES), "--identity", "ada"
        ).exit_code
        == 0
    )
    assert_stored_walks({"ada": [ADA]})


def test_rows_that_could_be_either_need_kind(tmp_path):
    shuffled = simulate_one_walk()[:, np.random.default_rng(0).permutation(17)]
    path = containers.write_npy(tmp_path, containers.flatten(shuffled))
    assert_refused(run_add(path, "--identity", "ada"), "pose", "embedding", "--kind")
    assert run_add(path, "--identity", "ada", "--kind", "embeddings").exit_code == 0
    assert read_stored()["ada"].shape == (60, 51)


def test_refusals_name_the_option_that_fixes_them(tmp_path):
    poses, expected = containers.convert_from_coco(ADA, containers.JOINT_ORDERS["h36m"])
    arguments = [
        containers.write_npy(tmp_path, containers.apply_orientation(poses, "clockwise")),
        "--identity",
        "ada",
    ]
    for option in (["--skeleton", "h36m"], ["--orientation", "clockwise"]):
        assert_refused(run_add(*arguments), " ".join(option))
        arguments += option
    assert run_add(*arguments).exit_code == 0
    assert_stored_walks({"ada": [expected]})
    assert_refused(
        run_add(containers.write_npy(tmp_path, simulate_one_walk(fps=60)), "--identity", "bo"), "--fps"
    )


@pytest.mark.parametrize("layout", ["{}/walk0/results.json", "{}/frames", "{}.json", "{}"])
def test_add_names_people_by_the_level_below_the_directory(layout, tmp_path):
    for name, poses in WALKS.items():
        (destination := tmp_path / "people" / layout.format(name)).parent.mkdir(parents=True, exist_ok=True)
        container = "alphapose" if layout.endswith(".json") else "openpose"
        containers.CONTAINER_WRITERS[container](tmp_path, poses, JOINT_NAMES).rename(destination)
    assert "ada (1), bo (1), cy (1)" in run_add("people").stdout
    assert_stored_walks({name: [poses] for name, poses in WALKS.items()})


def test_ambiguous_paths_store_nothing_until_resolved(tmp_path):
    (tmp_path / "office").mkdir()
    for name, poses in WALKS.items():
        np.save(f"office/{name}.npy", poses)
    assert_refused(run_add("office"), "--identity", "--name-from")
    assert not (tmp_path / "g.gallery").exists()
    assert json.loads(run_add("office", "--name-from", "file", "--json").stdout)[
        "identities"
    ] == dict.fromkeys(WALKS, 1)


def test_add_everyone_takes_consecutive_walks_but_not_concurrent_ones(tmp_path):
    together, _ = files.write_alphapose(tmp_path, build_scene(ADA) + build_scene(WALKS["cy"]))
    assert_refused(run_add(together, "--identity", "ada", "--everyone"), "in view together")
    path = containers.write_npy(tmp_path, np.concatenate([ADA, np.zeros((250, 17, 3)), ADA]))
    assert_refused(run_add(path, "--everyone"), "--identity")
    assert run_add(path, "--identity", "ada", "--everyone").exit_code == 0
    assert_stored_walks({"ada": [ADA, ADA]})


@pytest.mark.parametrize("command", ["add", "enroll"])
def test_source_and_poses_reach_the_gallery(command, tmp_path):
    path, names = containers.write_npy(tmp_path, ADA), ["--identity", "ada"] * (command == "add")
    assert run_add(path, *names, "--source", "north door", "--keep-poses", command=command).exit_code == 0
    assert run_add(path, *names, command=command).exit_code == 0
    with Gallery("g.gallery") as gallery:
        assert [gallery.sample(i).source for i in (1, 2)] == ["north door", None]
        assert [len(gallery.get_poses(i)) for i in (1, 2)] == [len(ADA)] * 2


def test_source_column_and_background_reach_the_gallery(tmp_path):
    rows = [["name", "Source", *range(8)], ["ada", "hall", *VECTORS[0]], ["bo", "", *VECTORS[2]]]
    BackgroundModel.fit(np.random.default_rng(0).normal(size=(200, 8)), np.arange(200) // 4).save("b.npz")
    assert (
        run_add(containers.write_rows(tmp_path, rows), "--source", "door", "--background", "b.npz").exit_code
        == 0
    )
    with Gallery("g.gallery") as gallery:
        assert [gallery.sample(i).source for i in (1, 2)] == ["hall", "door"]
        assert gallery.background is not None


def test_lookalike_names_in_one_file_are_one_person(tmp_path):
    names = ["Zoë", unicodedata.normalize("NFD", "Zoë"), "Ada Moss", "Ada\N{NO-BREAK SPACE}Moss"]
    rows = [["name", *range(8)], *([name, *vector] for name, vector in zip(names, VECTORS, strict=True))]
    assert "Zoë (2), Ada Moss (2)" in run_add(containers.write_rows(tmp_path, rows)).stdout
    assert {name: len(rows) for name, rows in read_stored().items()} == {"Zoë": 2, "Ada Moss": 2}


@pytest.mark.parametrize(("shape", "options"), [((2, 256, 16), []), ((256, 16), ["--parts", 16])])
def test_part_based_array_is_flattened(shape, options, tmp_path):
    path = containers.write_npy(tmp_path, np.random.default_rng(0).normal(size=shape))
    assert run_add(path, "--identity", "ada", *options).exit_code == 0
    assert read_stored()["ada"].shape == (np.prod(shape) // 4096, 4096)


def test_group_and_prior_match_the_library(tmp_path):
    with Gallery("g.gallery") as gallery:
        gallery.add(VECTORS, NAMES)
        probes = VECTORS[:2] + 0.3
        expected = gallery.identify_group(probes, source="door", prior=0.9)
        expected_rows = gallery.identify_many(probes, source="door", prior=0.9)
    arguments = [containers.write_npy(tmp_path, probes), "--source", "door", "--prior", 0.9, "--json"]
    for command, options, decisions in [
        ("identify", [], expected_rows),
        ("identify", ["--group"], [expected]),
        ("enroll", ["--group"], [expected]),
    ]:
        actual = json.loads(run_add(*arguments, *options, command=command).stdout)["decisions"]
        assert [d["probability"] for d in actual] == pytest.approx(
            [d.probability for d in decisions], abs=1e-5
        )
