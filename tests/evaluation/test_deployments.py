from dataclasses import replace

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.evaluation import deployments
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.deployments import Deployment, list_deployments, run_deployment


@pytest.fixture(autouse=True)
def reduce_probe_count(monkeypatch):
    monkeypatch.setattr(deployments, "_PROBE_COUNT", 100)


def generate_data(identity_count=40, noise=0.3):
    """Four recordings of each identity, each seen from two views."""
    labels = np.repeat(np.arange(identity_count), 8)
    indices = np.arange(len(labels))
    embeddings = EmbeddingGenerator(identity_count, noise=noise).draw(labels)
    return EmbeddingSet(embeddings, labels, recording=indices // 2, view=indices % 2)


def compute_tpir(outcomes):
    is_identified = (outcomes.decisions.status == "known") & (outcomes.decisions.rank == 1)
    return is_identified[outcomes.is_mated].mean()


def test_deployments_fit_cohort_size_and_views():
    cohort = Cohort(replace(generate_data(6), view=None), "recording")
    names = [deployment.format_name() for deployment in list_deployments(cohort)]
    assert names == ["1 x 1 samples", "2 x 3 samples", "3 x 5 samples", "3 x 5 samples, groups of 3"]
    assert list_deployments(Cohort(generate_data(), "recording"))[-1] == Deployment(20, 5, 1, True)


@pytest.mark.parametrize(
    "deployment", [Deployment(5, 3), Deployment(5, 3, 3), Deployment(5, 3, 1, True)], ids=str
)
def test_probes_share_no_recording_or_held_out_source_with_gallery(deployment, monkeypatch):
    data, probe_counts = generate_data(), []
    rows_by_vector = {vector.tobytes(): row for row, vector in enumerate(data.embeddings)}
    method_name = "identify_group" if deployment.group_size > 1 else "identify"
    identify = getattr(Gallery, method_name)

    def check_probe(gallery, embeddings, **options):
        samples = [sample for name in gallery.identities() for sample in gallery.samples(name)]
        stored = [rows_by_vector[sample.embedding.tobytes()] for sample in samples]
        probe = [rows_by_vector[vector.tobytes()] for vector in embeddings]
        assert (len(gallery), len(stored), len(set(data.identity[probe]))) == (5, 15, 1)
        assert not set(data.recording[stored]) & set(data.recording[probe])
        assert not (deployment.holds_out_source and set(data.view[stored]) & set(data.view[probe]))
        probe_counts.append(len(probe))
        return identify(gallery, embeddings, **options)

    monkeypatch.setattr(Gallery, method_name, check_probe)
    outcomes = run_deployment(Cohort(data, "recording"), deployment, None, None)
    assert probe_counts == [deployment.group_size] * len(outcomes.is_mated)
    assert compute_tpir(outcomes) > 0.7


def test_groups_identify_more_than_single_samples():
    cohort = Cohort(generate_data(noise=0.9), "recording")
    single, group = (run_deployment(cohort, Deployment(20, 4, size), None, None) for size in (1, 3))
    assert compute_tpir(group) > compute_tpir(single) + 0.1


def test_deployment_without_enough_samples_is_omitted():
    data = generate_data(10)
    cohort = Cohort(data.select(np.arange(len(data)) % 8 < 3), "walk")
    assert run_deployment(cohort, Deployment(5, 5, group_size=3), None, None) is None
