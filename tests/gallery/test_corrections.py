import numpy as np
import pytest
from support.gallery_checks import assert_same_decisions, dump_gallery, enroll_unsure_sample

from gaitsdk import Conflict, NotFound


def test_rename_frees_old_name(gallery, generator):
    gallery.rename("3", "ada")
    assert ("3" in gallery, gallery.identify(generator.draw(3)).identity) == (False, "ada")


def test_rename_onto_name_is_refused_without_merge(gallery):
    with pytest.raises(Conflict, match="merge=True"):
        gallery.rename("3", "4")
    assert len(gallery) == 20
    gallery.rename("3", "4", merge=True)
    assert (len(gallery), len(gallery.samples("4"))) == (19, 8)


def test_merged_name_resolves_to_canonical_identity(gallery, generator):
    gallery.merge("1", into="2")
    gallery.merge("2", into="3")
    gallery.merge("3", into="1")
    (added,) = gallery.add(generator.draw(1), "1")
    assert {sample.identity for sample in gallery.samples("1")} == {gallery.sample(added).identity} == {"3"}
    assert (len(gallery), "1" in gallery, "1" in gallery.identities()) == (18, True, False)
    gallery.rename("3", "1")
    assert gallery.samples("3")[0].identity == "1"


def test_assign_moves_samples_and_removes_emptied_identities(gallery, generator):
    unsure = enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2))
    gallery.assign([1, 2, 3, 4, 5, unsure], "ada")
    assert [(s.id, s.labelled_by_user) for s in gallery.samples("ada")] == [
        (i, True) for i in (1, 2, 3, 4, 5, unsure)
    ]
    assert ("0" in gallery, len(gallery.samples("1")), gallery.unsure()) == (False, 3, [])
    assert gallery.identify(generator.draw(0)).candidates[0].identity == "ada"


def test_correction_of_missing_record_changes_nothing(gallery):
    before = dump_gallery(gallery)
    for correct in (
        lambda: gallery.assign([1, 999], "ada"),
        lambda: gallery.remove_samples([1, 999]),
        lambda: gallery.merge("1", into="eve"),
        lambda: gallery.rename("eve", "ada"),
        lambda: gallery.remove("eve"),
    ):
        with pytest.raises(NotFound):
            correct()
    assert dump_gallery(gallery) == before


def test_remove_erases_aliases_and_unsure_samples(gallery, generator):
    own_sample_id = enroll_unsure_sample(gallery, generator.draw(1), generator.draw(150))
    other_sample_id = enroll_unsure_sample(gallery, generator.draw(8), generator.draw(9))
    gallery.add(generator.draw([1, 1]), "alias")
    gallery.merge("alias", into="1")
    assert gallery.identify(gallery.sample(own_sample_id).embedding).candidates[0].identity == "1"
    removal = gallery.remove("alias")
    assert (removal.identity, len(removal.sample_ids), removal.unsure_sample_ids) == (
        "1",
        6,
        (own_sample_id,),
    )
    assert ("1" in gallery, "alias" in gallery, [s.id for s in gallery.unsure()]) == (
        False,
        False,
        [other_sample_id],
    )
    assert gallery.identify(generator.draw(1)).status != "known"


def test_remove_reports_likely_automatic_duplicates(gallery, generator):
    duplicate_name = gallery.enroll(generator.draw(100)).identity
    gallery.assign([gallery.add(generator.draw(100), "spare")[0] for _ in range(3)], duplicate_name)
    gallery.add(generator.draw([100] * 4), "ada")
    assert gallery.remove("ada").likely_duplicates == (duplicate_name,)
    assert duplicate_name in gallery


def test_after_remove_decisions_are_as_if_person_were_never_added(gallery, open_gallery, generator):
    reference = open_gallery()
    samples = [gallery.sample(i) for i in range(1, 81)]
    reference.add([s.embedding for s in samples], [s.identity for s in samples])
    gallery.add(generator.draw([100] * 40) + 3, "ada")
    gallery.remove("ada")
    assert_same_decisions(gallery, reference, generator.draw(np.arange(40)))


def test_ids_and_automatic_names_are_never_reused(empty_gallery, location, open_gallery, generator):
    first = empty_gallery.enroll(generator.draw(0))
    empty_gallery.remove(first.identity)
    second = (open_gallery(location) if location else empty_gallery).enroll(generator.draw(1))
    assert (second.identity, second.sample_id) == ("person-2", 2)


def test_automatic_name_avoids_user_names(empty_gallery, generator):
    empty_gallery.add(generator.draw([0, 0]), "person-2")
    assert empty_gallery.enroll(generator.draw(1), exclude="person-2").identity == "person-3"


def test_resolve_decides_again_and_remembers_exclusions(gallery, location, open_gallery, generator):
    probe = gallery.sample(
        unrestricted_id := enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2))
    ).embedding
    gallery.add(generator.draw(150), "ada")
    excluded_id = gallery.enroll(probe, exclude="ada").sample_id
    gallery.add(probe + 0.1 * generator.rng.standard_normal((8, 64)), "ada")
    reopened = open_gallery(location) if location else gallery
    assert reopened.resolve().assigned[unrestricted_id] == gallery.sample(unrestricted_id).identity == "ada"
    assert gallery.sample(excluded_id).identity != "ada"


def test_health_counts_and_finds_wrong_label(gallery, generator):
    (wrong,) = gallery.add(generator.draw(3), "4")
    health = gallery.health()
    assert (health.people, health.samples, health.unsure) == (20, 81, 0)
    assert health.likely_mislabelled[0][:3] == (wrong, "4", "3")
