"""Random operations, compared with a simple reference implementation."""

import copy
import random

import numpy as np
import pytest
from support.gallery_checks import assert_same_decisions, dump_gallery

from gaitsdk import Conflict, NotFound
from gaitsdk.stores import sqlite, tables

NAMES = [f"name {number}" for number in range(14)]


class ReferenceGallery:
    def __init__(self):
        self.samples = {}  # id: [identity, vector, time, metadata, recording, labelled]
        self.aliases = {}

    def get_names(self):
        return {sample[0] for sample in self.samples.values()} - {None}

    def find_name(self, name):
        return name if name in self.get_names() else self.aliases.get(name)

    def require_name(self, name):
        if self.find_name(name) is None:
            raise NotFound
        return self.find_name(name)

    def get_sample_ids(self, name):
        return sorted(i for i, sample in self.samples.items() if sample[0] == name)

    def assign_samples(self, ids, name, labelled):
        for i in ids:
            self.samples[i][0] = name
            self.samples[i][5] |= labelled

    def redirect_aliases(self, old, new):
        self.aliases = {alias: new if to == old else to for alias, to in self.aliases.items()}

    def merge(self, source, into, labelled=True):
        source, into = self.require_name(source), self.require_name(into)
        if source != into:
            self.assign_samples(self.get_sample_ids(source), into, labelled)
            self.redirect_aliases(source, into)
            self.aliases[source] = into

    def rename(self, old, new):
        old = self.require_name(old)
        if self.find_name(new) not in (None, old):
            raise Conflict
        self.assign_samples(self.get_sample_ids(old), new, False)
        self.redirect_aliases(old, new)
        if self.aliases.pop(new, None):
            self.aliases[old] = new

    def remove_samples(self, ids=()):
        for i in ids:
            del self.samples[i]
        self.aliases = {alias: to for alias, to in self.aliases.items() if to in self.get_names()}

    def dump_gallery(self):
        return {
            name: [(i, *self.samples[i]) for i in self.get_sample_ids(name)]
            for name in (None, *self.get_names())
        }


def apply_to_both(on_model, on_gallery, *arguments):
    try:
        on_model(*arguments)
    except (NotFound, Conflict) as error:
        with pytest.raises(type(error)):
            on_gallery(*arguments)
    else:
        on_gallery(*arguments)


def apply_random_operation(gallery, model, rng, generator):
    name, other = (rng.choice([*NAMES, *sorted(model.get_names())]) for _ in range(2))
    ids = rng.sample(sorted(model.samples), min(len(model.samples), rng.randint(1, 3)))
    vectors = generator.draw([rng.randrange(25)] * rng.randint(1, 4))
    details = {
        "time": 1.7e9 + rng.random(),
        "metadata": rng.choice([None, {}, {"note": "x" * rng.randrange(20_000)}]),
        "recording": rng.choice([None, "a", "b"]),
    }
    match rng.choice("aaaeeemrsxdvtt"):
        case "a":
            for i, vector in zip(gallery.add(vectors, name, **details), vectors, strict=True):
                model.samples[i] = [model.find_name(name) or name, vector.tobytes(), *details.values(), True]
        case "e":
            decision = gallery.enroll(vectors[0], exclude=rng.choice([(), name]), **details)
            assert decision.sample_id > max(model.samples, default=0)
            model.samples[decision.sample_id] = [
                decision.identity,
                vectors[0].tobytes(),
                *details.values(),
                False,
            ]
            if decision.status == "new":
                linked_ids = [s.id for s in gallery.samples(decision.identity) if s.id != decision.sample_id]
                assert set(linked_ids) <= set(model.get_sample_ids(None))
                model.assign_samples(linked_ids, decision.identity, False)
        case "m":
            apply_to_both(model.merge, gallery.merge, name, other)
        case "r":
            apply_to_both(model.rename, gallery.rename, name, other)
        case "s":
            gallery.assign(ids, name)
            model.assign_samples(ids, model.find_name(name) or name, True)
        case "x":
            gallery.remove_samples(ids)
            model.remove_samples(ids)
        case "d" if model.find_name(name):
            own_ids, erasure = model.get_sample_ids(model.find_name(name)), gallery.remove(name)
            model.remove_samples([*own_ids, *erasure.unsure_sample_ids, *erasure.automatic_sample_ids])
        case "v":
            resolution = gallery.resolve()
            for source, into in resolution.merged.items():
                model.merge(source, into, labelled=False)
            for i, identity in resolution.assigned.items():
                model.assign_samples([i], identity, False)
        case "t":
            before = copy.deepcopy(vars(model))
            try:
                with gallery.transaction():
                    for _ in range(3):
                        apply_random_operation(gallery, model, rng, generator)
                    if rng.random() < 0.5:
                        raise RuntimeError
            except RuntimeError:
                vars(model).update(before)
    model.remove_samples()


@pytest.mark.parametrize("seed", range(3))
def test_random_operations(location, open_gallery, generator, seed, monkeypatch):
    # Small limits, so that tables are compacted and the list of edits is pruned many times.
    monkeypatch.setattr(sqlite, "_MIN_TOMBSTONES_TO_COMPACT", 4)
    monkeypatch.setattr(tables, "_MIN_EDITS_RETAINED", 2)
    rng, model = random.Random(seed), ReferenceGallery()
    writers = [open_gallery(location) for _ in range(3 if location else 1)]
    for _ in range(120):
        gallery = rng.choices(writers, [20, 5, 1][: len(writers)])[0]
        apply_random_operation(gallery, model, rng, generator)
        assert dump_gallery(gallery) == model.dump_gallery()
        assert [name in gallery for name in NAMES] == [model.find_name(name) is not None for name in NAMES]
        actual = gallery.search(generator.draw(0), 10_000).sample_ids
        assert sorted(actual) == sorted(model.samples.keys() - model.get_sample_ids(None))
    for other in [*writers, open_gallery(location)] if location else ():
        assert dump_gallery(other) == model.dump_gallery()
        assert_same_decisions(gallery, other, generator.draw(np.arange(30)))
