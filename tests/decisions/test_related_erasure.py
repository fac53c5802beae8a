"""What `remove` erases besides the identity."""

import numpy as np
import pytest
from support.gallery_checks import dump_gallery
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery


def list_sample_ids(gallery):
    return {s.id for name in gallery.identities() for s in gallery.samples(name)} | {
        s.id for s in gallery.unsure()
    }


def test_remove_erases_most_of_a_person_and_no_named_identity():
    generator, gallery = EmbeddingGenerator(20, noise=1.2), Gallery()
    generator.fill(gallery, 20)
    labels = generator.rng.permutation(np.repeat(np.arange(20), 20))
    owners = {
        d.sample_id: label
        for d, label in zip(gallery.enroll_many(generator.draw(labels)), labels, strict=True)
    }
    named_ids = {sample.id for name in range(1, 20) for sample in gallery.samples(name)}
    before, dump = list_sample_ids(gallery), dump_gallery(gallery)

    preview = gallery.remove(0, dry_run=True)
    assert dump_gallery(gallery) == dump
    assert gallery.remove(0) == preview
    remaining = list_sample_ids(gallery)
    assert before - remaining == {
        *preview.sample_ids,
        *preview.unsure_sample_ids,
        *preview.automatic_sample_ids,
    }
    assert named_ids <= remaining
    assert sum(owners.get(sample_id) == 0 for sample_id in remaining) <= 3
    assert sum(owners.get(sample_id, 0) != 0 for sample_id in before - remaining) <= len(labels) / 3


@pytest.mark.parametrize("action", ["none", "rename", "assign"])
def test_duplicate_is_erased_unless_the_user_has_touched_it(action, tmp_path):
    generator, gallery, other = EmbeddingGenerator(21), Gallery(), Gallery()
    generator.fill(gallery, 20)
    other.enroll_group(generator.draw([0] * 3))
    other.export(tmp_path / "other.npz")
    sample_ids = gallery.import_from(tmp_path / "other.npz")
    name, stranger = gallery.sample(sample_ids[0]).identity, gallery.enroll(generator.draw(20)).identity
    if action == "rename":
        gallery.rename(name, name := "ada")
    elif action == "assign":
        gallery.assign(sample_ids[0], name)
    removal = gallery.remove(0)
    assert stranger in gallery
    assert (name in gallery) == (action != "none")
    assert removal.automatic_identities == ((name,) if action == "none" else ())
    assert removal.automatic_sample_ids == (tuple(sample_ids) if action == "none" else ())
    assert removal.likely_duplicates == ((name,) if action == "assign" else ())


def test_samples_that_cannot_be_the_person_stay():
    generator, gallery = EmbeddingGenerator(20), Gallery()
    generator.fill(gallery, 20)
    twin = gallery.enroll(generator.draw(0), exclude=0)
    gallery.remove(0)
    assert twin.sample_id in list_sample_ids(gallery)


def test_removal_from_a_self_filled_gallery_keeps_other_people():
    generator, gallery = EmbeddingGenerator(30), Gallery()
    names = [d.identity for d in gallery.enroll_many(generator.draw(np.tile(np.arange(30), 4)))[-30:]]
    gallery.remove(names[0])
    assert sum(name in gallery for name in names[1:]) >= 27


def test_dry_run_needs_no_write_access(tmp_path):
    with Gallery(tmp_path / "site.gallery") as gallery:
        sample_ids = gallery.add([[1, 2], [2, 1]], "ada")
    with Gallery(tmp_path / "site.gallery", read_only=True) as gallery:
        assert gallery.remove("ada", dry_run=True).sample_ids == tuple(sample_ids)
