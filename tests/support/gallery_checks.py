"""Looking at galleries from outside, for tests."""

import multiprocessing
import traceback

import pytest


def dump_gallery(gallery):
    """All that a gallery shows, in a form that compares."""

    def dump_samples(samples):
        return [
            (s.id, s.identity, s.embedding.tobytes(), s.time, s.metadata, s.recording, s.labelled_by_user)
            for s in samples
        ]

    return {None: dump_samples(gallery.unsure())} | {
        name: dump_samples(gallery.samples(name)) for name in gallery.identities()
    }


def assert_same_decisions(first, second, probes):
    for decision, other in zip(first.identify_many(probes), second.identify_many(probes), strict=True):
        assert decision[:2] == other[:2]
        assert decision.probability == pytest.approx(other.probability, abs=1e-4)


def enroll_unsure_sample(gallery, first, second, **options):
    """Enroll a sample that lies between two embeddings, so that it is left unsure, and return its id."""
    # This prior keeps it from being new, alone or together with other unsure samples.
    prior = 1 - 1e-12
    for step in range(1000):
        fraction = step / 1000
        probe = (1 - fraction) * first + fraction * second
        if gallery.identify(probe, prior=prior).status == "unsure":
            decision = gallery.enroll(probe, prior=prior, **options)
            assert decision.status == "unsure"
            return decision.sample_id
    raise AssertionError("Nothing between the two is unsure.")


def run_in_child_processes(function, count=1):
    """Run `work(number)` in forked processes at once, and return what each returns."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()

    def run_child(index):
        try:
            results.put((index, function(index), None))
        except BaseException:
            results.put((index, None, traceback.format_exc()))

    children = [context.Process(target=run_child, args=(index,), daemon=True) for index in range(count)]
    for child in children:
        child.start()
    outcomes = sorted(results.get(timeout=120) for _ in children)
    for child in children:
        child.join()
    for _, _, failure in outcomes:
        assert failure is None, failure
    return [result for _, result, _ in outcomes]
