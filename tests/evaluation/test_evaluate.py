import json
import re
from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from support.labelled_embeddings import generate_labelled_embeddings
from typer.testing import CliRunner

from gaitsdk.cli import app
from gaitsdk.embedding_files import write_embeddings
from gaitsdk.errors import DataSetError, EmbeddingFileError, GaitError, InvalidArgument, ModelError
from gaitsdk.evaluation.cohort import Cohort

pytest.importorskip("sklearn")
pytest.importorskip("matplotlib")
protocol = import_module("gaitsdk.evaluation.protocol")

DISTANCES = "Logistic regression on distances"


@pytest.fixture(autouse=True)
def reduce_resample_count(monkeypatch, tmp_path):
    monkeypatch.setattr(protocol, "RESAMPLE_COUNT", 60)
    monkeypatch.chdir(tmp_path)


def run_evaluate(*arguments):
    return CliRunner().invoke(app, ["evaluate", *arguments], catch_exceptions=False).output


def evaluate_data(data, split="recording", scenario_count=4):
    cohort = Cohort(data, split)
    return protocol.evaluate(cohort, cohort.scenarios.draw(0.5, scenario_count))


def test_table_json_and_html_report_the_same_result(tmp_path):
    data = generate_labelled_embeddings(16)
    write_embeddings("R&D's.npz", replace(data, identity=np.char.add("Secret ", data.identity.astype(str))))
    printed = run_evaluate("R&D's.npz", "--json", "out.json", "--html", "out.html", "--target-fpir", "0.05")
    text, html = (tmp_path / "out.json").read_text(), (tmp_path / "out.html").read_text()
    result = json.loads(text)

    assert len(result["metrics"]) == 6
    assert result["setup"]["people"] == 16
    gallery_metrics = result["metrics"]["Gallery"]
    assert (
        gallery_metrics["roc_auc"]["low"]
        <= gallery_metrics["roc_auc"]["value"]
        <= gallery_metrics["roc_auc"]["high"]
    )
    assert min(gallery_metrics["roc_auc"]["value"], result["metrics"][DISTANCES]["roc_auc"]["value"]) > 0.9
    # An FPIR of 0.001 needs more non-mated probes than there are.
    assert {name for name in gallery_metrics if "fnir" in name} == {
        "fnir_at_0.1",
        "fnir_at_0.05",
        "fnir_at_0.01",
    }
    for kind in ("returning", "strangers"):
        rates = [rate["value"] for name, rate in result["decisions"].items() if name.startswith(kind)]
        assert sum(rates) == pytest.approx(1)
    assert all(f"{gallery_metrics['mcc']['value']:.3f}" in output for output in (printed, html))
    assert "R&amp;D&#x27;s.npz" in html
    assert re.findall(r'<img alt="(\w+)" src="data:', html) == ["DET", "CMC", "Reliability"]
    assert not re.search("<script|https?:|href=", html)
    assert "Secret" not in printed + text + html


def test_saved_scenarios_repeat_an_evaluation():
    write_embeddings("walks.npz", generate_labelled_embeddings(6))
    first = run_evaluate("walks.npz", "--seed", "5", "--ratio", "0.4", "--save-scenarios", "saved.npz")
    assert run_evaluate("walks.npz", "--scenarios", "saved.npz") == first


def test_random_embeddings_score_no_better_than_chance():
    result = evaluate_data(generate_labelled_embeddings(30, noise=1000)).metrics
    assert all(metrics["roc_auc"].value < 0.58 for metrics in result.values())


def test_split_by_recording_prevents_leakage_from_duplicates():
    data = generate_labelled_embeddings(20, recordings=4, views=1, noise=1000)
    copied = data.select(np.repeat(np.arange(len(data)), 5))
    by_walk, by_recording = (
        evaluate_data(copied, split).metrics[DISTANCES] for split in ("walk", "recording")
    )
    assert by_walk["roc_auc"].value > 0.95
    assert by_recording["roc_auc"].value < 0.65


def test_repeated_probes_do_not_narrow_the_intervals():
    cohort = Cohort(generate_labelled_embeddings(16, noise=0.8), "recording")
    scenarios = cohort.scenarios.draw(0.5, 2)
    once, repeated = (protocol.evaluate(cohort, scenarios * n).metrics["Gallery"]["roc_auc"] for n in (1, 5))
    assert once.high - once.low > 0.02
    assert repeated == pytest.approx(once)


def test_regressions_are_omitted_with_one_mated_identity():
    data = generate_labelled_embeddings(5)
    result = evaluate_data(data.select((data.identity == 1) | (data.recording == 0)))
    assert len(result.metrics) == 3


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("absent.npz", EmbeddingFileError, "absent.npz"),
        ("few.npz", DataSetError, "'few.npz' has 3 identities"),
        ("single.npz", DataSetError, "No identity in 'single.npz' has two recordings"),
        ("walks.npz --model absent.onnx", ModelError, "absent.onnx"),
        ("walks.npz --target-fpir 5", InvalidArgument, "target_fpir"),
        ("walks.npz --ratio 0", InvalidArgument, "between 0 and 1"),
        ("walks.npz --html walks.npz", InvalidArgument, r"ends in \.html"),
        ("walks.npz --save-scenarios walks.npz", InvalidArgument, "exists"),
        ("walks.npz --scenarios few.npz", DataSetError, "no array named 'roles'"),
    ],
)
def test_invalid_input_is_reported_and_nothing_is_written(arguments, error, message, tmp_path):
    for name, size in {"walks": (6, 2), "few": (3, 2), "single": (6, 1)}.items():
        write_embeddings(f"{name}.npz", generate_labelled_embeddings(*size))
    with pytest.raises(error, match=message):
        run_evaluate(*arguments.split(), "--json", "out.json")
    assert not (tmp_path / "out.json").exists()


def test_missing_extra_is_reported(monkeypatch):
    monkeypatch.setattr(import_module("gaitsdk.cli.evaluate"), "find_spec", lambda name: None)
    with pytest.raises(GaitError, match=r"needs the \[eval\] extra \(scikit-learn, matplotlib"):
        run_evaluate("walks.npz")
