from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from support.labelled_embeddings import generate_labelled_embeddings
from typer.testing import CliRunner

from gaitsdk import Gallery, cli
from gaitsdk.decisions.models import load_model
from gaitsdk.embedding_files import write_embeddings
from gaitsdk.errors import DataSetError, EmbeddingFileError, InvalidArgument, ModelError
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.protocol import measure_gallery, select_unseen_identities
from gaitsdk_train.commands import app
from gaitsdk_train.decision_model import training
from gaitsdk_train.set_transformer import EnrollerRecipe, Pairing, split_enroller_identities, train_enroller
from gaitsdk_train.set_transformer.calibration import CalibratedEnroller
from gaitsdk_train.set_transformer.contexts import ScenarioGallery, generate_training_scenarios
from gaitsdk_train.set_transformer.network import SetTransformer
from gaitsdk_train.set_transformer.training import fit_set_transformer

SMALL_RECIPE = EnrollerRecipe(k=4, width=16, steps=5)
EMBEDDINGS = generate_labelled_embeddings(100, recordings=4, views=2)


def build_example_context(k, identity_count=6):
    cohort = Cohort(generate_labelled_embeddings(identity_count), "recording")
    scenario = cohort.scenarios.build(0.5)
    return ScenarioGallery(cohort, scenario).build_context(scenario.probes, k)[0]


def create_untrained_network(pairing, k):
    torch.manual_seed(0)
    return SetTransformer(24, replace(SMALL_RECIPE, pairing=pairing, k=k)).eval()


def run_enroller(*arguments):
    return CliRunner().invoke(app, ["enroller", *map(str, arguments)], catch_exceptions=False).output


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    path = tmp_path_factory.mktemp("enroller") / "paper.onnx"
    recipe = replace(SMALL_RECIPE, width=32, steps=250, learning_rate=3e-3)
    return train_enroller(EMBEDDINGS, path, recipe, split_enroller_identities(EMBEDDINGS, test="81-100"))


@pytest.mark.parametrize("pairing", Pairing)
def test_only_per_instance_pairing_depends_on_neighbour_order(pairing):
    network, context = create_untrained_network(pairing, 5), build_example_context(5)
    reversed_context = {name: value if name == "probe" else value.flip(1) for name, value in context.items()}
    same = torch.allclose(network(**context), network(**reversed_context), atol=1e-6)
    assert same == (pairing != Pairing.PER_INSTANCE)


@pytest.mark.parametrize("pairing", Pairing)
def test_only_per_identity_pairing_depends_on_identity_codes(pairing):
    network, context = create_untrained_network(pairing, 5), build_example_context(5)
    same_identity = context | {"codes": torch.zeros_like(context["codes"])}
    assert torch.equal(network(**context), network(**same_identity)) == (pairing != Pairing.PER_IDENTITY)


@pytest.mark.parametrize("pairing", Pairing)
def test_missing_neighbours_are_ignored(pairing):
    network, context = create_untrained_network(pairing, 12), build_example_context(12)
    missing = context["codes"] < 0
    assert missing.any()
    filler = {name: context[name].masked_fill(missing[..., None], 3.0) for name in ("neighbours", "means")}
    assert torch.allclose(network(**context), network(**context | filler), atol=1e-6)


@pytest.mark.parametrize(("dropout", "noise"), [(0, 0), (0.3, 0), (0, 0.3)])
def test_dropout_and_noise_act_only_in_training(dropout, noise):
    network, context = (
        SetTransformer(24, replace(SMALL_RECIPE, dropout=dropout, noise=noise)),
        build_example_context(4),
    )
    assert torch.equal(network(**context), network(**context)) == (dropout == noise == 0)
    assert torch.equal(network.eval()(**context), network(**context))


def test_candidate_odds_sum_to_network_odds():
    network, context = create_untrained_network(Pairing.PER_IDENTITY, 12), build_example_context(12)
    model = CalibratedEnroller(network)
    model.sharing.data = torch.tensor([5.0, 5, 1])
    logits = model(**context)[:, :4]
    assert torch.allclose(logits.logsumexp(dim=1), network(**context), atol=1e-5)


@pytest.mark.parametrize(("galleries", "distinct"), [("fixed", 3), ("variable", 9)])
def test_fixed_galleries_repeat_and_variable_ones_do_not(galleries, distinct):
    scenarios = generate_training_scenarios(
        Cohort(EMBEDDINGS, "walk"), replace(SMALL_RECIPE, galleries=galleries)
    )
    assert len({scenario.gallery.tobytes() for scenario in islice(scenarios, 9)}) == distinct


def test_seed_determines_weights():
    cohort = Cohort(generate_labelled_embeddings(8), "recording")
    first, again, other = (
        fit_set_transformer(cohort, replace(SMALL_RECIPE, seed=seed)).codes for seed in (1, 1, 2)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_exported_model_is_calibrated_on_unseen_identities(trained):
    unseen = select_unseen_identities(trained, EMBEDDINGS, "the generator")
    assert set(unseen.identity) == set(range(81, 101))
    metrics = measure_gallery(Cohort(unseen, "recording"), trained)
    assert metrics["roc_auc"] > 0.93
    assert metrics["calibration_error"] < 0.06
    assert metrics["returning_named"] > 0.4
    assert metrics["strangers_known"] < 0.03
    assert metrics["returning_misnamed"] < 0.01
    assert metrics["returning_new"] < 0.1


def test_gallery_loads_model_and_rejects_other_embedder(trained):
    gallery = Gallery(model=trained)
    assert gallery.enroll(EMBEDDINGS.embeddings[-1]).status == "new"
    again = gallery.identify(EMBEDDINGS.embeddings[-1])
    assert again.probability > 0.5
    assert len(again.candidates) == 1
    with pytest.raises(ModelError, match="trained for the embedder 'simulated'"):
        Gallery(model=trained, embedder="another")


def test_evaluate_rejects_training_identities(trained, tmp_path):
    write_embeddings(tmp_path / "seen.npz", EMBEDDINGS.select(EMBEDDINGS.identity <= 82))
    arguments = ["evaluate", str(tmp_path / "seen.npz"), "--model", str(trained)]
    with pytest.raises(DataSetError, match=r"seen\.npz' has 2 identities besides the 80 on which"):
        CliRunner().invoke(cli.app, arguments, catch_exceptions=False)


@pytest.mark.parametrize(("pairing", "k"), [("additive", 1), ("per-instance", 20)])
def test_command_exports_any_pairing_and_k(pairing, k, tmp_path):
    source, model = tmp_path / "walks.npz", tmp_path / "model.onnx"
    write_embeddings(source, generate_labelled_embeddings(12))
    settings = f"--pairing {pairing} -k {k} --steps 3 --gallery-mode fixed --ratio 0.5 --test 9-12"
    output = run_enroller(source, "-o", model, *settings.split())
    assert "trained on 4 people, calibrated on 4" in output
    assert "Test of this model: MCC" in output
    recipe = load_model(model).onnx.metadata["recipe"]
    assert [recipe[name] for name in ("pairing", "k", "galleries", "ratios")] == [pairing, k, "fixed", [0.5]]


def test_command_fine_tunes_default_model(tmp_path):
    source, model = tmp_path / "walks.npz", tmp_path / "model.onnx"
    write_embeddings(source, generate_labelled_embeddings(14))
    assert "The loss on held-out people" in run_enroller(source, "-o", model, "--fine-tune", "--galleries", 8)
    metadata = load_model(model).onnx.metadata
    assert (metadata["context"], metadata["embedder"]) == ("geometry", "simulated")


def test_command_forwards_settings_to_simulator(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        training, "train_simulated", lambda *args, **kwargs: calls.append((args, kwargs)) or 0.5
    )
    assert "loss of 0.500" in run_enroller(
        "--simulated", "-o", tmp_path / "m.onnx", "--seed", 3, "--galleries", 9
    )
    assert calls == [((tmp_path / "m.onnx", 3), {"galleries": 9})]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("absent.npz", EmbeddingFileError, "absent.npz"),
        ("cut.npz", EmbeddingFileError, "'cut.npz' is damaged"),
        ("walks.npz --train 1-7", DataSetError, "'walks.npz' has too few people.*3 for training"),
        ("walks.npz --train 1-10 --test 10-14", DataSetError, "'10' is among both the training and the test"),
        ("walks.npz --calibration 1-5 --test 5-9", DataSetError, "both the calibration and the test"),
        ("walks.npz --test 90-99", DataSetError, "no identity named '90-99'"),
        ("single.npz", DataSetError, "people of 'single.npz' has two recordings"),
        ("walks.npz --fine-tune --train 1-9", DataSetError, "'walks.npz': Fine-tuning needs"),
        ("walks.npz -k 0", InvalidArgument, "k must be from 1"),
        ("walks.npz --dropout nan", InvalidArgument, "dropout must be"),
        ("walks.npz --heads 3", InvalidArgument, "multiple of heads"),
        ("walks.npz --fine-tune -k 4", InvalidArgument, "Only the paper's model has the setting 'k'"),
        ("walks.npz --galleries 4", InvalidArgument, "requires --fine-tune"),
        ("walks.npz --simulated", InvalidArgument, "reads no embeddings"),
        ("", InvalidArgument, "Pass an embeddings file"),
    ],
)
def test_invalid_input_is_rejected_before_training(arguments, error, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(SetTransformer, "forward", lambda *_, **__: pytest.fail("Training started."))
    write_embeddings("walks.npz", generate_labelled_embeddings(14))
    write_embeddings("single.npz", generate_labelled_embeddings(14, recordings=1))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "walks.npz").read_bytes()[:900])
    with pytest.raises(error, match=message):
        run_enroller(*arguments.split(), "-o", "model.onnx")
    assert not (tmp_path / "model.onnx").exists()


def test_identical_embeddings_yield_no_false_positives(tmp_path):
    data = generate_labelled_embeddings(10)
    data = replace(data, embeddings=np.ones_like(data.embeddings))
    metrics = measure_gallery(
        Cohort(data, "recording"), train_enroller(data, tmp_path / "model.onnx", SMALL_RECIPE)
    )
    assert metrics["strangers_known"] == 0
