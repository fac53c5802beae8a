import time
from types import SimpleNamespace

import pytest
from support.gallery_checks import dump_gallery, run_in_child_processes

from gaitsdk import Conflict, Gallery, InvalidArgument, NotFound
from gaitsdk.gallery import idempotency


def count_keys(gallery):
    return gallery._state.attachments.count("request")


def test_repeated_key_returns_the_first_result_and_writes_nothing(gallery, generator):
    probe = generator.draw(3)
    first = gallery.run_once("key", lambda: gallery.enroll(probe), request=b"a")
    before = dump_gallery(gallery)
    assert (first["identity"], first["sample_id"]) == ("3", 81)
    assert gallery.run_once("key", lambda: gallery.enroll(probe), request=b"a") == first
    with pytest.raises(Conflict, match="another request"):
        gallery.run_once("key", lambda: gallery.enroll(probe), request=b"b")
    assert dump_gallery(gallery) == before


def test_failed_write_stores_neither_its_changes_nor_its_key(gallery, generator):
    with pytest.raises(NotFound):
        gallery.run_once("key", lambda: [gallery.add(generator.draw(30), "ada"), gallery.remove("eve")])
    assert ("ada" in gallery, count_keys(gallery)) == (False, 0)
    assert len(gallery.run_once("key", lambda: gallery.add(generator.draw(30), "ada"))) == 1


def test_processes_that_race_on_the_same_keys_write_once(store, generator):
    probes = generator.draw(list(range(10)))
    Gallery(store).close()

    def add_all(_):
        with Gallery(store) as gallery:
            return [gallery.run_once(f"key {i}", lambda i=i: gallery.add(probes[i], i)) for i in range(10)]

    assert run_in_child_processes(add_all, 3) == [[[i] for i in range(1, 11)]] * 3


def test_stored_results_keep_no_erased_name(sqlite, generator):
    with Gallery(sqlite) as gallery:
        generator.fill(gallery, 20)
        gallery.rename("3", "Ada Lovelace")
        probe = generator.draw(3)
        assert gallery.run_once("a", lambda: gallery.enroll(probe))["identity"] == "Ada Lovelace"
        removal = gallery.run_once("b", lambda: gallery.remove("Ada Lovelace"), request=b"Ada Lovelace")
        assert removal["identity"] == "Ada Lovelace"
        # A late retry must not store the erased person again.
        assert gallery.run_once("a", lambda: gallery.enroll(probe))["identity"] == "(erased)"
        assert gallery.run_once("b", list, request=b"Ada Lovelace") == removal | {"identity": "(erased)"}
        assert gallery.get_summary().sample_count == 76
    assert b"Lovelace" not in sqlite.read_bytes()


def test_names_in_dict_keys_are_replayed(gallery):
    gallery.merge("1", "2")
    assert gallery.run_once("key", lambda: {"1": "2", 55: "2"}) == {"1": "2", "55": "2"}
    gallery.rename("2", "ada")
    assert gallery.run_once("key", list) == {"1": "ada", "55": "ada"}


def test_keys_expire_and_are_bounded(gallery, monkeypatch):
    gallery.run_once("old", lambda: 1)
    tomorrow = time.time() + idempotency.KEY_LIFETIME_SECONDS + 1
    monkeypatch.setattr(idempotency, "time", SimpleNamespace(time=lambda: tomorrow))
    assert (gallery.run_once("old", lambda: 2), count_keys(gallery)) == (2, 1)
    monkeypatch.setattr(idempotency, "MAX_KEY_COUNT", 3)
    for index in range(5):
        gallery.run_once(f"key {index}", lambda: 3)
    assert (count_keys(gallery), gallery.run_once("key 4", lambda: 4)) == (3, 3)


@pytest.mark.parametrize("key", ["", "k" * 256, None])
def test_invalid_key_is_rejected(key):
    with pytest.raises(InvalidArgument, match="idempotency key"):
        Gallery().run_once(key, list)
