"""`Retention.max_unsure_samples` and `Retention.max_automatic_identities`."""

from contextlib import suppress

import pytest
from support.gallery_checks import enroll_unsure_sample
from support.interrupt_trials import TIME, RollbackRequest, dump_samples

from gaitsdk import InvalidArgument, Retention


@pytest.fixture
def enroll_new(generator):
    """Return a function that enrolls simulated identity `index` as new, at `TIME + offset`."""

    def enroll_identity(gallery, index, offset):
        decision = gallery.enroll(generator.draw(index), time=TIME + offset, exclude=gallery.identities())
        assert decision.status == "new"
        return decision

    return enroll_identity


@pytest.fixture
def enroll_unsure(generator):
    return lambda gallery, offset: enroll_unsure_sample(
        gallery, generator.draw(0), generator.draw(150), time=TIME + offset
    )


def test_max_unsure_samples_erases_oldest(location, open_gallery, generator, enroll_unsure):
    gallery = open_gallery(location, retention=Retention(max_unsure_samples=3))
    generator.fill(gallery, 20)
    labelled_rows, assigned_id = dump_samples(gallery), enroll_unsure(gallery, 0)
    gallery.assign(assigned_id, "ada")
    for offset in (5, 1, 2, 6, 7):
        enroll_unsure(gallery, offset)
        assert len(gallery.unsure()) <= 3
    assert [sample.time - TIME for sample in gallery.unsure()] == [5, 6, 7]
    assert dump_samples(gallery)[3:-1] == labelled_rows
    assert gallery.sample(assigned_id).identity == "ada"
    if location:
        assert dump_samples(open_gallery(location)) == dump_samples(gallery)
        assert open_gallery(location).retention == Retention(max_unsure_samples=3)


def test_max_automatic_identities_erases_least_recently_seen(location, open_gallery, generator, enroll_new):
    gallery = open_gallery(location, retention=Retention(max_automatic_identities=2))
    generator.fill(gallery, 20)
    first, second = enroll_new(gallery, 100, 0), enroll_new(gallery, 101, 1)
    assert gallery.enroll(generator.draw(100), time=TIME + 2).identity == first.identity
    third = enroll_new(gallery, 102, 3)
    assert second.identity not in gallery
    assert gallery.identities() == [*map(str, range(20)), first.identity, third.identity]
    if location:
        assert dump_samples(open_gallery(location)) == dump_samples(gallery)
        assert open_gallery(location).retention == Retention(max_automatic_identities=2)


@pytest.mark.parametrize("correction", ["rename", "add", "assign", "merge"])
def test_max_automatic_identities_keeps_what_user_labelled(correction, open_gallery, generator, enroll_new):
    gallery = open_gallery(retention=Retention(max_automatic_identities=1))
    gallery.add(generator.draw(0), "bob", time=TIME)
    gallery.add(generator.draw(1), "person-50", time=TIME)
    decision = enroll_new(gallery, 100, 0)
    if correction == "rename":
        gallery.rename(decision.identity, "ada")
    elif correction == "add":
        gallery.add(generator.draw(100), decision.identity, time=TIME)
    elif correction == "assign":
        gallery.assign(decision.sample_id, decision.identity)
    else:
        gallery.merge("bob", into=decision.identity)
    protected_rows = dump_samples(gallery)
    last = [enroll_new(gallery, 100 + offset, offset) for offset in (1, 2, 3)][-1]
    assert [row for row in dump_samples(gallery) if row[0] != last.sample_id] == protected_rows


def test_limits_apply_to_existing_gallery(store, open_gallery, generator, enroll_new, enroll_unsure):
    unlimited = open_gallery(store)
    generator.fill(unlimited, 20)
    names = [enroll_new(unlimited, 100 + offset, offset).identity for offset in range(4)]
    unsure_ids = [enroll_unsure(unlimited, offset) for offset in range(3)]
    limited = open_gallery(store, retention=Retention(max_unsure_samples=1, max_automatic_identities=2))
    for gallery in (limited, unlimited):
        assert gallery.identities()[20:] == names[2:]
        assert [sample.id for sample in gallery.unsure()] == unsure_ids[2:]


def test_rollback_restores_erased_identity(open_gallery, enroll_new):
    gallery = open_gallery(retention=Retention(max_automatic_identities=2))
    names = [enroll_new(gallery, offset, offset).identity for offset in range(2)]
    with suppress(RollbackRequest), gallery.transaction():
        enroll_new(gallery, 2, 2)
        assert names[0] not in gallery
        raise RollbackRequest
    assert gallery.identities() == names
    last = enroll_new(gallery, 3, 3)
    assert gallery.identities() == [names[1], last.identity]


@pytest.mark.parametrize("parameter", ["max_unsure_samples", "max_automatic_identities"])
@pytest.mark.parametrize("value", [-1, 1.5, "3"])
def test_invalid_limit_is_refused(parameter, value):
    with pytest.raises(InvalidArgument, match=parameter):
        Retention(**{parameter: value})
