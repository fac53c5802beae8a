import json
from types import SimpleNamespace

import numpy as np
import pytest
from support.labelled_embeddings import generate_labelled_embeddings
from support.simulated_walks import simulate_2d_walk, write_casia_b_csv, write_casia_b_tree, write_psymo
from typer.testing import CliRunner

from gaitsdk import Embedder, Gallery, Walk
from gaitsdk.embedding_files import write_embeddings
from gaitsdk.errors import DataSetError, EmbeddingFileError, InvalidArgument
from gaitsdk_train.commands import app
from gaitsdk_train.reproduction import runner, sources
from gaitsdk_train.reproduction.hypothesis_tests import format_hypothesis_table
from gaitsdk_train.reproduction.settings import Part
from gaitsdk_train.reproduction.trials import SET_TRANSFORMER, Trial
from gaitsdk_train.set_transformer.recipe import GalleryMode

TINY_RUN_OPTIONS = "-o out --seeds 2 --draws 1 --steps 2 -k 2 -k 8"
TAKES = {"takes": ("nm-01", "nm-02", "nm-05", "bg-01"), "views": (54, 90)}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(command):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False).output


def record_calls(monkeypatch, module, name):
    calls, original = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args, **kwargs: calls.append(args) or original(*args, **kwargs))
    return calls


def test_every_table_and_figure_is_written(tmp_path):
    for seed, (name, identity_count) in enumerate({"one": 12, "two": 12, "abroad": 4}.items()):
        embedder = "other-0123456789ab" if name == "two" else "net-0123456789ab"
        write_embeddings(
            f"{name}.npz", generate_labelled_embeddings(identity_count, 4, 2, seed=seed, embedder=embedder)
        )
    inputs = "--embeddings lab=one.npz --embeddings lab=two.npz --embeddings far=abroad.npz --test-only far"
    run_command(f"reproduce {inputs} {TINY_RUN_OPTIONS}")
    report = (tmp_path / "out/report.md").read_text(encoding="utf-8")

    assert all(f"## Table {number}:" in report for number in range(1, 6))
    assert all((tmp_path / f"out/figure{n}.png").read_bytes().startswith(b"\x89PNG") for n in range(3, 7))
    assert "| lab | Train | 0.25 | 12 | 52 | 6 | 8 | 36 | 16 |" in report
    assert "| far | Train" not in report
    assert "| lab, net-24 | far, net-24 |" in report
    assert "| lab, other-24 | lab, net-24 |" in report
    assert "| Default model, fine-tuned | 0.5 | too few people |" in report
    assert "## What the paper leaves open" in report
    trials = json.loads((tmp_path / "out/results.json").read_text())["trials"]
    assert {trial["trained"]["data_set"] for trial in trials} == {"lab"}
    for method in ("Default model, untuned", "Logistic regression on distances"):
        assert np.mean([s["roc_auc"] for t in trials if t["method"] == method for s in t["seeds"]]) > 0.9


def test_second_run_recomputes_only_missing_or_stale_results(tmp_path, monkeypatch):
    write_embeddings("walks.npz", generate_labelled_embeddings(10))
    command = f"reproduce --embeddings lab=walks.npz --only figure3 {TINY_RUN_OPTIONS}"
    fits, measures = (
        record_calls(monkeypatch, runner, "fit_set_transformer"),
        record_calls(monkeypatch, runner._TrialRun, "_measure_metrics"),
    )
    run_command(command)
    report = (tmp_path / "out/report.md").read_bytes()
    assert (len(fits), len(measures)) == (6, 12)

    for path in sorted((tmp_path / "out/cache").glob("*.json"))[:5]:
        path.unlink()
    run_command(command)
    assert (len(fits), len(measures)) == (6, 17)
    assert (tmp_path / "out/report.md").read_bytes() == report

    monkeypatch.setattr(runner, "load_default_model", lambda: SimpleNamespace(digest="another"))
    run_command(command)
    assert (len(fits), len(measures)) == (6, 23)
    write_embeddings("walks.npz", generate_labelled_embeddings(10, seed=1))
    run_command(command)
    assert len(fits) == 12


def test_standard_data_set_excludes_backbone_training_identities(tmp_path):
    write_embeddings("walks.npz", generate_labelled_embeddings(84))
    (source,) = sources.gather_sources([], ["CASIA-B:mine=walks.npz"], [], runner.Settings(), tmp_path)
    assert (source.data_set, source.model) == ("casia-b", "mine-24")
    assert np.unique(source.train.data.identity).tolist() == list(range(75, 82))
    assert np.unique(source.test.data.identity).tolist() == [82, 83, 84]


@pytest.mark.parametrize(
    ("gains", "outcome"),
    [((0.1, 0.12, 0.11), "held"), ((-0.1, -0.12, -0.11), "reversed"), ((0.3, -0.2, 0.1), "not shown")],
)
def test_hypothesis_outcome_depends_on_margin(gains, outcome):
    variable = Trial(SET_TRANSFORMER, None, None)
    fixed = variable._replace(galleries=GalleryMode.FIXED)
    results = {variable: [{"mcc": 0.5 + gain} for gain in gains], fixed: [{"mcc": 0.5}] * 3}
    assert format_hypothesis_table({Part.FIGURE_6: [fixed, variable]}, results).endswith(f"| {outcome} |")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("", InvalidArgument, "nothing to train on"),
        ("--embeddings walks.npz", InvalidArgument, "as NAME=FILE"),
        ("--embeddings lab=absent.npz", EmbeddingFileError, "absent.npz"),
        ("--embeddings lab=few.npz", DataSetError, "'few.npz' has too few people: 5"),
        ("--embeddings kgbd=walks.npz", DataSetError, "too few people after number 100"),
        (
            "--embeddings lab=walks.npz --embeddings lab=walks.npz",
            InvalidArgument,
            "both simulated-24 on lab",
        ),
        ("--embeddings lab=walks.npz --test-only far", InvalidArgument, "No input is named 'far'"),
        ("--embeddings lab=walks.npz -k 0", InvalidArgument, "k must be"),
        (
            "--embeddings lab=walks.npz --embeddings far=few.npz --test-only far",
            DataSetError,
            "'few.npz': test person '1' has embeddings in training too",
        ),
        ("--data few.csv", DataSetError, "'few.csv' has too few people: 2 are held out"),
    ],
)
def test_invalid_input_is_rejected_before_training(arguments, error, message, tmp_path):
    data = generate_labelled_embeddings(10)
    write_embeddings("walks.npz", data)
    write_embeddings("few.npz", data.select(data.identity <= 5))
    write_casia_b_csv(tmp_path / "few.csv", range(71, 77), ("nm-01", "nm-05"), (90,))
    with pytest.raises(error, match=message):
        run_command(f"reproduce {arguments} {TINY_RUN_OPTIONS}")
    assert not (tmp_path / "out").exists()


def test_data_sets_are_embedded_once(tmp_path, monkeypatch):
    write_casia_b_tree(tmp_path / "tree", range(69, 85), ("nm-01", "nm-05"), (54, 90))
    write_psymo(tmp_path / "psymo", range(3), cameras=(90,))
    inputs = "--data tree --data psymo --test-only psymo"
    backbone = "--architecture compact --dimension 16 --backbone-steps 1"
    command = f"reproduce {inputs} --only table2 --only table4 {backbone} {TINY_RUN_OPTIONS}"
    embedded = record_calls(monkeypatch, sources, "embed_data_set")
    run_command(command)
    run_command(command)
    assert [len(walks.identities) for walks, _ in embedded] == [10, 3]
    assert "| casia-b, compact-16 | psymo, compact-16 |" in (tmp_path / "out/report.md").read_text("utf-8")


def test_casia_b_pipeline_produces_working_gallery(tmp_path):
    write_casia_b_csv(tmp_path / "poses.csv", range(1, 13), **TAKES)
    write_casia_b_tree(tmp_path / "tree", range(75, 99), **TAKES)
    short_run_options = "--steps 30 --batch-people 8 --validations 1"
    run_command(f"backbone poses.csv -o backbone.onnx --train 1-12 --dimension 16 {short_run_options}")
    run_command("embed backbone.onnx tree -o unseen.npz")
    run_command("enroller unseen.npz -o enroller.onnx --steps 150 -k 4 --width 16 --learning-rate 0.005")

    def simulate_walk(identity, sequence):
        return Walk(simulate_2d_walk(identity, sequence), fps=25)

    gallery = Gallery(model="enroller.onnx", embedder=Embedder("backbone.onnx"))
    for identity in range(200, 205):
        gallery.add([simulate_walk(identity, sequence) for sequence in range(3)], identity)
    mated = [gallery.identify(simulate_walk(identity, 9)) for identity in range(200, 205)]
    non_mated = [gallery.identify(simulate_walk(identity, 9)) for identity in range(300, 310)]
    assert [decision.candidates[0].identity for decision in mated] == gallery.identities()
    assert np.mean([d.probability for d in mated]) > 0.5 > np.mean([d.probability for d in non_mated])
