import time
from datetime import timedelta

from support.gallery_checks import dump_gallery, enroll_unsure_sample

from gaitsdk import Retention
from gaitsdk.decisions.engine import DecisionEngine

DAY = 86_400


def get_sample_ids(gallery, name):
    return [sample.id for sample in gallery.samples(name)]


def test_nothing_is_erased_by_default(gallery, generator):
    old = gallery.enroll(generator.draw(3), time=1e9).sample_id
    assert (gallery.apply_retention(), gallery.retention, old in get_sample_ids(gallery, "3")) == (
        [],
        Retention(),
        True,
    )


def test_person_keeps_their_labelled_and_newest_samples(location, open_gallery, generator):
    gallery = open_gallery(location, retention=Retention(max_samples=2))
    generator.fill(gallery, 20)
    added = [
        gallery.enroll(generator.draw(3), time=1e9 + timestamp).sample_id for timestamp in (40, 10, 30, 20)
    ]
    assert get_sample_ids(open_gallery(location) if location else gallery, "3") == [
        13,
        14,
        15,
        16,
        added[0],
        added[2],
    ]


def test_labelled_samples_are_erased_with_include_labelled(location, open_gallery, generator):
    gallery = open_gallery(location, retention=Retention(max_samples=2, include_labelled=True))
    generator.fill(gallery, 20)
    gallery.merge("0", into="1")
    assert (get_sample_ids(gallery, "1"), get_sample_ids(gallery, "2")) == ([7, 8], [11, 12])


def test_max_age_erases_unsure_samples_and_whole_identities_but_not_labelled_ones(
    location, open_gallery, generator, monkeypatch
):
    gallery = open_gallery(location, retention=Retention(max_age=timedelta(days=30)))
    generator.fill(gallery, 20)
    labelled, now = dump_gallery(gallery), time.time()
    expired_ids = [gallery.enroll(generator.draw(identity_index)).sample_id for identity_index in (3, 100)]
    expired_ids.append(enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2)))
    monkeypatch.setattr(time, "time", lambda: now + 29 * DAY)
    assert gallery.apply_retention() == []
    monkeypatch.setattr(time, "time", lambda: now + 31 * DAY)
    assert gallery.apply_retention() == expired_ids
    assert dump_gallery(open_gallery(location) if location else gallery) == labelled


def test_writing_erases_what_has_expired_meanwhile(location, open_gallery, generator, monkeypatch):
    gallery = open_gallery(location, retention=Retention(max_age=DAY))
    generator.fill(gallery, 20)
    gallery.enroll(generator.draw(5), time=time.time() - DAY + 30)
    assert len(get_sample_ids(gallery, "5")) == 5
    time_now, monotonic_now = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: time_now() + 100)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic_now() + 100)
    gallery.enroll(generator.draw(3))
    assert len(get_sample_ids(gallery, "5")) == 4


def test_policy_is_remembered_applied_on_opening_and_shared(store, open_gallery, generator):
    first = open_gallery(store)
    generator.fill(first, 20)
    first.enroll_many(generator.draw([3, 3, 3]))
    open_gallery(store, retention=Retention(max_samples=1)).close()
    assert (len(get_sample_ids(first, "3")), open_gallery(store).retention) == (5, Retention(max_samples=1))
    first.enroll(generator.draw(3))
    assert len(get_sample_ids(first, "3")) == 5
    open_gallery(store, retention=Retention())
    first.enroll(generator.draw(3))
    assert len(get_sample_ids(first, "3")) == 6


def test_identity_at_its_limit_does_not_cause_fit_on_every_enroll(open_gallery, generator, monkeypatch):
    gallery, refit_calls, refit = open_gallery(retention=Retention(max_samples=1)), [], DecisionEngine.refit
    generator.fill(gallery, 100)
    monkeypatch.setattr(
        DecisionEngine, "refit", lambda self, **options: refit_calls.append(refit(self, **options))
    )
    for probe in generator.draw([3] * 100):
        gallery.enroll(probe)
    assert len(refit_calls) <= 3
