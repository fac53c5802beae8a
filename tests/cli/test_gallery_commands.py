import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from support import pose_files as files
from support.gallery_checks import dump_gallery, enroll_unsure_sample
from support.pose_files import build_scene, simulate_crossing, simulate_one_walk
from support.simulated_embeddings import EmbeddingGenerator
from typer.testing import CliRunner

from gaitsdk import Embedder, Gallery, Retention
from gaitsdk.cli import app

GALLERY = "people.gallery"


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def run_json_command(*arguments, exit_code=0):
    return json.loads(run_command(*arguments, "--json", exit_code=exit_code).stdout)


def read_gallery(path=GALLERY):
    with Gallery(path, read_only=True) as gallery:
        return dump_gallery(gallery)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def generator():
    """Identities "0" to "19" are in the gallery, and probes.npy holds identity 3 and a non-mated probe."""
    generator, identities = EmbeddingGenerator(200, noise=0.2), np.repeat(np.arange(20), 4)
    np.savez(
        "known.npz",
        embeddings=generator.draw(identities),
        identity=identities,
        recording=np.arange(80),
        embedder="mine",
    )
    np.save("probes.npy", generator.draw([3, 100]))
    assert run_json_command("add", GALLERY, "known.npz") == {
        "sample_ids": list(range(1, 81)),
        "people": 20,
        "identities": {str(identity): 4 for identity in range(20)},
        "refused": 0,
    }
    return generator


def test_identify_matches_the_library_and_stores_nothing(generator, tmp_path):
    before = (tmp_path / GALLERY).read_bytes()
    decisions = run_json_command("identify", GALLERY, "probes.npy", "--target-fpir", 0.02)["decisions"]
    with Gallery(GALLERY, read_only=True) as gallery:
        expected = gallery.identify_many(np.load("probes.npy"), target_fpir=0.02)
    assert [(d["status"], d["identity"], d["probability"]) for d in decisions] == [d[:3] for d in expected]
    assert (decisions[0]["source"], decisions[0]["candidates"][0]["identity"]) == ("probes.npy, row 0", "3")
    assert "1 known" in run_command("identify", GALLERY, "probes.npy", "--require-known", exit_code=7).stdout
    assert (tmp_path / GALLERY).read_bytes() == before


def test_enroll_stores_each_sample(generator):
    known, non_mated = run_json_command("enroll", GALLERY, "probes.npy")["decisions"]
    assert (known["identity"], known["sample_id"], non_mated["sample_id"]) == ("3", 81, 82)
    assert [sample["id"] for sample in run_json_command("list", GALLERY, "3")["samples"]] == [
        13,
        14,
        15,
        16,
        81,
    ]


def test_add_takes_names_from_an_option_or_a_file(generator, tmp_path):
    assert "has no name" in run_command("add", GALLERY, "probes.npy", exit_code=1).stderr
    (tmp_path / "names.txt").write_text("ada\nbob\n")
    np.save("names.npy", [100, 101])
    for option in (["--identity", "cy"], ["--labels", "names.txt"], ["--labels", "names.npy"]):
        run_command("add", GALLERY, "probes.npy", *option)
    assert list(read_gallery())[21:] == ["cy", "ada", "bob", "100", "101"]


def test_list_and_info_report_the_contents(generator):
    with Gallery(GALLERY) as gallery:
        unsure = enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2), metadata={"door": 1})
        gallery.add(generator.draw([3, 3]), "[red]\x1b[2J", time=[1e9, 1e9 + 86_400])
    listing = run_json_command("list", GALLERY)
    assert (len(listing["people"]), listing["unsure"]) == (21, 1)
    assert listing["people"][-1] == {
        "identity": "[red]\x1b[2J",
        "samples": 2,
        "last_seen": 1e9 + 86_400,
        "named_by_user": True,
    }
    assert [(s["id"], s["metadata"]) for s in run_json_command("list", GALLERY, "--unsure")["samples"]] == [
        (unsure, {"door": 1})
    ]
    assert r"[red]\x1b[2J  2        2001-09-10 01:46:40  user" in run_command("list", GALLERY).stdout
    info = run_json_command("info", GALLERY)
    assert [info[key] for key in ("people", "samples", "unsure", "dimension", "embedder")] == [
        21,
        82,
        1,
        64,
        "mine",
    ]
    output = run_command("info", GALLERY).stdout
    assert ("may be one person" in output, "\x1b" in output) == (True, False)


def test_list_and_export_need_no_onnx_runtime(generator):
    script = f"""if True:
        import sys
        from gaitsdk.cli import app
        for arguments in (["list", "{GALLERY}"], ["export", "{GALLERY}", "out.npz"]):
            app(arguments, standalone_mode=False)
        sys.exit("onnxruntime" in sys.modules)
    """
    assert "20 people" in subprocess.check_output([sys.executable, "-c", script], text=True)


def test_correction_commands_change_the_gallery(generator):
    assert "--merge" in run_command("rename", GALLERY, "1", "2", exit_code=5).stderr
    run_command("rename", GALLERY, "1", "ada")
    run_command("merge", GALLERY, "2", "3", "--into", "ada")
    run_command("assign", GALLERY, 1, 2, "--to", "bob")
    assert run_json_command("resolve", GALLERY) == {"assigned": {}, "created": [], "merged": {}, "unsure": 0}
    before = read_gallery()
    assert (len(before["ada"]), len(before["bob"])) == (12, 2)
    assert "no identity named 'eve'" in run_command("remove", GALLERY, "ada", "eve", exit_code=4).stderr
    run_command("remove", GALLERY, exit_code=2)
    assert read_gallery() == before
    (removal,) = run_json_command("remove", GALLERY, "3", "--sample", 1)["removed"]
    assert (removal["identity"], len(removal["sample_ids"]), len(read_gallery()["bob"])) == ("ada", 12, 1)


def test_export_and_import_round_trip(generator):
    with Gallery(GALLERY, target_fpir=0.02, retention=Retention(max_samples=9)) as gallery:
        enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2), metadata={"door": "Süd"})
        gallery.merge("1", into="2")
    run_command("export", GALLERY, "all.npz")
    assert "--overwrite" in run_command("export", GALLERY, "all.npz", exit_code=5).stderr
    run_command("import", "copy.gallery", "all.npz")
    assert (read_gallery("copy.gallery"), run_json_command("info", "copy.gallery")) == (
        read_gallery(),
        run_json_command("info", GALLERY),
    )
    assert run_json_command("list", "copy.gallery", "1") == run_json_command("list", GALLERY, "2")
    assert "--merge" in run_command("import", "copy.gallery", GALLERY, exit_code=5).stderr
    assert run_json_command("import", "copy.gallery", GALLERY, "--merge")["sample_ids"] == []


@pytest.mark.parametrize(
    "command",
    [
        "identify x.npy",
        "list",
        "info",
        "rename a b",
        "merge a --into b",
        "assign 1 --to a",
        "resolve",
        "remove a",
        "export x.npz",
    ],
)
def test_wrong_path_creates_no_gallery(command, tmp_path):
    name, *rest = command.split()
    assert "no gallery at 'peple.gallery'" in run_command(name, "peple.gallery", *rest, exit_code=4).stderr
    assert not list(tmp_path.iterdir())


def test_invalid_file_changes_and_creates_no_gallery(generator, tmp_path):
    before = read_gallery()
    np.save("nan.npy", [generator.draw(0), generator.draw(1) * np.nan])
    np.save("short.npy", np.ones(5))
    np.save("pickled.npy", np.array([{}]))
    np.savez("other.npz", embeddings=generator.draw([0]), embedder="other")
    (tmp_path / "truncated.npy").write_bytes((tmp_path / "probes.npy").read_bytes()[:-9])
    for name, message in {
        "nan.npy": "'nan.npy': Row 1",
        "short.npy": "dimension 5",
        "pickled.npy": "not an .npy of plain values",
        "truncated.npy": "damaged",
        "other.npz": "embedder 'mine'",
        "missing.csv": "Cannot read",
    }.items():
        for gallery in (GALLERY, "new.gallery"):
            assert message in run_command("enroll", gallery, "known.npz", name, exit_code=1).stderr
    run_command("import", "new.gallery", "known.npz", exit_code=1)
    assert (read_gallery(), (tmp_path / "new.gallery").exists()) == (before, False)


def test_locked_gallery_exits_with_6(generator, monkeypatch):
    monkeypatch.setitem(Gallery.__init__.__kwdefaults__, "timeout", 0.01)
    with closing(sqlite3.connect(GALLERY)) as database:
        database.execute("BEGIN IMMEDIATE")
        assert "locked" in run_command("rename", GALLERY, "1", "ada", exit_code=6).stderr


def test_gallery_commands_accept_pose_files(tmp_path):
    ada, bob = (
        simulate_crossing(simulate_one_walk(1, 3, view=270), 300, 1300),
        simulate_crossing(simulate_one_walk(2, view=90), 1250, 400),
    )
    for name, scene in {
        "people/ada": build_scene(ada),
        "people/bob": build_scene(bob),
        "door": build_scene(ada) + build_scene(bob),
    }.items():
        (tmp_path / name).mkdir(parents=True)
        files.write_alphapose(tmp_path / name, scene)
    (tmp_path / "people" / "ada" / "broken.json").write_text("[")
    assert run_json_command("add", GALLERY, "people", exit_code=3)["refused"] == 1
    assert (list(read_gallery())[1:], run_json_command("info", GALLERY)["embedder"]) == (
        ["ada", "bob"],
        Embedder().name,
    )
    decisions = run_json_command("identify", GALLERY, "door", "--everyone")["decisions"]
    assert sorted(decision["candidates"][0]["identity"] for decision in decisions) == ["ada", "bob"]
    # Concurrent walks exclude each other, so the second walk in a new gallery is new too.
    assert [
        d["status"] for d in run_json_command("enroll", "new.gallery", "door", "--everyone")["decisions"]
    ] == [
        "new",
        "new",
    ]
    Gallery("unnamed.gallery").add(np.ones(Embedder().dimension), "ada")
    assert "Pass --embedder" in run_command("enroll", "unnamed.gallery", "door", exit_code=1).stderr
