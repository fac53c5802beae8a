import numpy as np
import pytest
from support.anonymous_samples import store_anonymous_samples
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, InvalidArgument, NotFound


def collect_pages(list_page, **options):
    pages = [list_page(**options)]
    while pages[-1].next_cursor:
        pages.append(list_page(**options, cursor=pages[-1].next_cursor))
    return [item for page in pages for item in page.items]


def summarize_queue(gallery):
    groups = gallery.get_review_queue().items
    return [
        (group.likely_identity, [item.identity or item.sample_ids[0] for item in group.items])
        for group in groups
    ]


def test_pages_cover_each_entry_once_in_order(gallery, generator):
    gallery.add(generator.draw([0] * 5), "0", time=[1e9 + 5, 1e9, 1e9, 1e9, 1e9 + 9], source="door")
    timeline = collect_pages(gallery.get_timeline, identity="0", limit=2)
    assert [entry.sample_id for entry in timeline] == [4, 3, 2, 1, 85, 81, 84, 83, 82]
    assert (timeline[-1].source, timeline[-1].labelled_by_user, timeline[-1].has_poses) == (
        "door",
        True,
        False,
    )
    samples = collect_pages(gallery.list_samples, identity="0", limit=4)
    assert [sample.id for sample in samples] == [85, 84, 83, 82, 81, 4, 3, 2, 1]
    identities = collect_pages(gallery.list_identities, limit=7)
    assert [entry.identity for entry in identities] == gallery.identities()[::-1]
    assert (identities[-1].sample_count, identities[-1].first_seen) == (9, 1e9)


def test_timeline_lists_each_sighting_once(gallery, generator):
    stored = gallery.enroll(generator.draw(0), time=1e9)
    first_id = gallery.add_sighting(stored, start=1e9, end=1e9 + 4)
    second_id = gallery.add_sighting(
        gallery.identify(generator.draw(0)), start=1e9 + 9, end=1e9 + 12, source="door"
    )
    entries = collect_pages(gallery.get_timeline, identity="0", limit=5)[4:]
    assert [(entry.sample_id, entry.sighting_id, entry.source) for entry in entries] == [
        (None, second_id, "door"),
        (81, first_id, None),
    ]


def test_erasure_between_pages_skips_no_entry(gallery):
    first = gallery.list_identities(limit=5)
    gallery.remove(first.items[-1].identity)
    assert gallery.list_identities(limit=1, cursor=first.next_cursor).items[0].identity == "14"


def test_search_ignores_letter_case_and_named_identities_lead(gallery, generator):
    gallery.rename("1", "Persone Süß")
    _, (automatic_name,) = store_anonymous_samples(gallery, automatic=[generator.draw([50])])
    assert [entry.identity for entry in gallery.list_identities(search="PERSON").items] == [
        "Persone Süß",
        automatic_name,
    ]
    assert gallery.list_identities(search="süss").total == 1


def test_empty_gallery_has_empty_pages(empty_gallery):
    for page in (
        empty_gallery.list_identities(),
        empty_gallery.list_samples(None),
        empty_gallery.get_review_queue(),
    ):
        assert (page.items, page.next_cursor, page.total) == ((), None, 0)
    assert [advice.kind for advice in empty_gallery.get_advice()] == ["no_identities"]


@pytest.mark.parametrize(
    "options", [{"limit": 0}, {"cursor": "x"}, {"cursor": "nan_1"}, {"cursor": f"1_{2**70}"}]
)
def test_invalid_paging_is_rejected(options):
    with pytest.raises(InvalidArgument, match=next(iter(options))):
        Gallery().list_identities(**options)


def test_queue_groups_items_by_likely_person(gallery, generator):
    unsure_ids, (duplicate, older, newer) = store_anonymous_samples(
        gallery,
        unsure=generator.draw([3, 100, 3, 101, 100, 60]),
        automatic=[generator.draw([7, 7]), generator.draw([60, 60]), generator.draw([60])],
    )
    gallery.reject(unsure_ids[5], newer)
    assert dict((name, members) for name, members in summarize_queue(gallery) if name) == {
        older: [older, newer, unsure_ids[5]],
        "7": [duplicate],
        "3": [unsure_ids[2], unsure_ids[0]],
    }
    strangers = [members for name, members in summarize_queue(gallery) if name is None]
    assert strangers == [[unsure_ids[4], unsure_ids[1]], [unsure_ids[3]]]
    groups = collect_pages(gallery.get_review_queue, limit=2)
    assert sum(len(group.items) for group in groups) == gallery.get_review_queue(limit=2).total == 9


def test_rejection_is_remembered_until_the_user_assigns(store, open_gallery, generator):
    gallery = open_gallery(store)
    generator.fill(gallery, 20)
    sample_id = gallery.enroll(generator.draw(3)).sample_id
    gallery.reject(sample_id, "3")
    gallery.reject(sample_id, "3")
    reopened = open_gallery(store)
    assert reopened.sample(sample_id).identity is None
    (group,) = reopened.get_review_queue().items
    assert "3" not in [candidate.identity for candidate in group.items[0].candidates]
    reopened.resolve()
    assert reopened.sample(sample_id).identity != "3"
    assert reopened._state.attachments.count("rejection") == 1
    reopened.assign(sample_id, "3")
    assert (gallery.sample(sample_id).identity, gallery._state.attachments.count("rejection")) == ("3", 0)


def test_rejecting_every_sample_removes_the_identity(gallery):
    with pytest.raises(NotFound):
        gallery.reject([1, 999], "0")
    gallery.reject([1, 2, 3, 4], "0")
    assert ("0" in gallery, len(gallery.unsure())) == (False, 4)


def test_advice_names_who_needs_walks_and_likely_duplicates():
    generator, gallery = EmbeddingGenerator(40, noise=0.2), Gallery()
    generator.fill(gallery, 20)
    gallery.add(generator.draw([30] * 5), "one recording", recording="monday")
    gallery.add(generator.draw([31] * 2), "two walks")
    gallery.add(generator.draw(np.full(4, 5)), "copy of 5")
    advice = gallery.get_advice()
    assert [entry.identities for entry in advice if entry.kind == "needs_walks"] == [
        ("one recording",),
        ("two walks",),
    ]
    assert ("5", "copy of 5") in [entry.identities for entry in advice if entry.kind == "duplicate"]
