import logging
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest
from support.gallery_checks import dump_gallery
from support.http_server import TOKEN
from support.postgres_server import wait_until

from gaitsdk import Embedder, Gallery, Retention, StoreUnavailable, to_jsonable
from gaitsdk.server import app
from gaitsdk.walkers import simulate_walks

JPEG = b"\xff\xd8\xff image"


def post(client, path, status_code=200, key=None, **body):
    response = client.post(
        f"/v1/{path}", json=to_jsonable(body), headers={"Idempotency-Key": key} if key else {}
    )
    assert response.status_code == status_code, response.text
    return response.json()


def get(client, path, **parameters):
    return client.get(f"/v1/{path}", params=parameters).raise_for_status().json()


def test_read_routes_return_what_the_library_does(client, gallery, generator):
    probes = generator.draw([3, 3, 100])
    options = {"exclude": ["4"], "target_fpir": 0.05, "prior": 0.9, "source": "door"}
    assert post(client, "identify", embedding=probes[0], **options) == to_jsonable(
        gallery.identify(probes[0], **options)
    )
    assert post(client, "identify/batch", embeddings=probes)["decisions"] == to_jsonable(
        gallery.identify_many(probes)
    )
    assert post(client, "identify/group", embeddings=probes[:2]) == to_jsonable(
        gallery.identify_group(probes[:2])
    )
    assert post(client, "verify", embedding=probes[0], identity="3") == to_jsonable(
        gallery.verify(probes[0], "3")
    )
    verifications = post(client, "verify/batch", embeddings=probes, identity="3")["verifications"]
    assert [verification["match"] for verification in verifications] == [True, True, False]
    assert post(client, "search", embedding=probes[0], k=3) == to_jsonable(gallery.search(probes[0], 3))
    assert get(client, "samples/5") == to_jsonable(gallery.sample(5))
    assert get(client, "health")["health"] == to_jsonable(gallery.health())
    assert get(client, "gallery")["sample_count"] == 80


def test_write_routes_store_every_field(client, gallery, generator):
    fields = {"metadata": {"note": ["é", None]}, "recording": "monday", "source": "door"}
    added = post(
        client, "add", embedding=generator.draw(30), identity="a/b ?", time="2001-09-09T01:46:40Z", **fields
    )
    assert added == {"sample_ids": [81]}
    (sample,) = get(client, "samples", identity="a/b ?")["items"]
    assert sample | fields | {"time": 1e9, "labelled_by_user": True} == sample
    assert post(
        client, "add/batch", embeddings=generator.draw([31, 32]), identities=["x", "y"], source=["a", None]
    ) == {"sample_ids": [82, 83]}
    assert post(client, "enroll", embedding=generator.draw(3), **fields)["sample_id"] == 84
    decisions = post(client, "enroll/batch", embeddings=generator.draw([4, 5]))["decisions"]
    assert [decision["identity"] for decision in decisions] == ["4", "5"]
    assert post(client, "enroll/group", embeddings=generator.draw([6, 6]))["identity"] == "6"
    assert (gallery.sample(84).source, gallery.sample(82).source, len(gallery.samples("6"))) == (
        "door",
        "a",
        6,
    )


def test_corrections_and_erasure(client, gallery):
    conflict = post(client, "rename", 409, old="1", new="2")
    assert conflict["error"] == "Conflict" and 'Pass "merge": true' in conflict["message"]
    post(client, "rename", old="1", new="ada")
    post(client, "merge", source="2", into="ada")
    post(client, "assign", sample_ids=[1], identity="ada")
    post(client, "reject", sample_ids=[2], identity="0")
    assert get(client, "review")["items"][0]["items"][0]["sample_ids"] == [2]
    post(client, "remove/samples", sample_ids=[2])
    assert post(client, "resolve") == {"assigned": {}, "created": [], "merged": {}}
    plan = post(client, "remove", identity="ada", dry_run=True)
    assert (len(plan["sample_ids"]), "ada" in gallery) == (9, True)
    assert (post(client, "remove", identity="ada"), "ada" in gallery) == (plan, False)
    assert post(client, "remove", 404, identity="ada")["error"] == "NotFound"


def test_idempotency_key_is_shared_by_workers(client, create_client, gallery, generator):
    probe = generator.draw(3)
    first = post(client, "enroll", key="a", embedding=probe)
    assert post(create_client(), "enroll", key="a", embedding=probe) == first
    post(client, "enroll", 409, key="a", embedding=generator.draw(3))
    assert [post(client, "remove/samples", key="b", sample_ids=[1]) for _ in range(2)] == [{}, {}]
    assert gallery.get_summary().sample_count == 80


def test_first_stored_walk_selects_the_default_embedder_in_every_worker(create_client, tmp_path):
    first, second = create_client(keep_poses=True), create_client()
    walks = [
        {"keypoints": walk.keypoints, "fps": walk.fps}
        for walk in simulate_walks(1, 3, seconds=4, views=[45])[0]
    ]
    assert post(first, "identify", walk=walks[0])["status"] == "new"
    assert get(first, "gallery")["embedder"] is None
    post(first, "add/batch", walks=walks[:2], identities="ada")
    assert post(second, "identify", walk=walks[2])["candidates"][0]["identity"] == "ada"
    assert get(second, "gallery")["embedder"] == Embedder().name
    assert get(second, "timeline", identity="ada")["items"][0]["has_poses"]
    assert "same shape" in post(second, "identify", 422, walk={"keypoints": [[[1, 2]], []]})["message"]
    short_walk = {"keypoints": walks[0]["keypoints"][:5]}
    assert post(second, "enroll", 422, walk=short_walk)["error"] == "UnusableWalk"


def test_walks_need_the_embedder_that_filled_the_gallery(client):
    error = post(client, "identify", 422, walk={"keypoints": simulate_walks(1, 1)[0][0].keypoints})
    assert "--embedder" in error["message"]


def test_sightings_are_paged_and_served_with_their_media(client, gallery, generator):
    walk = simulate_walks(1, 1)[0][0]
    stored = gallery.enroll(generator.draw(3))
    ids = [
        gallery.add_sighting(
            stored, start=1e9 + index, end=1e9 + index + 0.5, source="door", poses=walk, thumbnail=JPEG
        )
        for index in range(3)
    ]
    first = get(client, "sightings", identity="3", source="door", limit=2)
    second = get(client, "sightings", limit=2, cursor=first["next_cursor"])
    assert ([item["id"] for item in first["items"] + second["items"]], second["next_cursor"]) == (
        ids[::-1],
        None,
    )
    for since in (1e9 + 2, "2001-09-09T01:46:42Z"):
        assert len(get(client, "sightings", since=since)["items"]) == 1
    for path in (f"sightings/{ids[0]}", "samples/81"):
        np.testing.assert_allclose(get(client, f"{path}/poses")["keypoints"], walk.keypoints, atol=0.006)
        assert client.get(f"/v1/{path}/thumbnail").content == JPEG
    post(client, "remove/sightings", sighting_ids=ids)
    assert client.get("/v1/samples/81/thumbnail").status_code == 404


@pytest.mark.parametrize("path", ["identify", "enroll"])
def test_invalid_body_names_its_cause_and_changes_nothing(client, gallery, path):
    before, vector = dump_gallery(gallery), ", ".join(["0.123456"] * 63)
    for content, cause in {
        "{": "JSON",
        "{}": 'either "embedding" or "walk"',
        f'{{"embedding": [{vector}]}}': "dimension 63",
        f'{{"embedding": [{vector}, "a"]}}': "body.embedding.63",
        f'{{"embedding": [{vector}, 1e300]}}': "inf",
        f'{{"embedding": [{vector}, 1], "fpir": 0.1}}': "body.fpir",
    }.items():
        response = client.post(f"/v1/{path}", content=content)
        assert (response.status_code, cause in response.json()["message"]) == (422, True), response.text
        assert "0.123456" not in response.text
    assert dump_gallery(gallery) == before


def test_form_content_type_is_read_as_json(client, generator):
    """`curl -d` sends this type unless it is told otherwise."""
    content = f'{{"embedding": {generator.draw(3).tolist()}}}'
    for path in ("identify", "enroll"):
        response = client.post(
            f"/v1/{path}", content=content, headers={"Content-Type": "application/x-www-form-urlencoded"}
        )
        assert response.json()["identity"] == "3"


def test_metadata_with_a_lone_surrogate_is_served(client, gallery, generator):
    gallery.add(generator.draw(0), "0", metadata={"file": "\udcff"})
    assert get(client, "timeline", identity="0")["items"][0]["metadata"] == {"file": "\udcff"}


def test_store_errors_have_their_status_codes(gallery, create_client, monkeypatch, tmp_path):
    post(create_client(read_only=True), "rename", 403, old="1", new="ada")
    monkeypatch.setitem(Gallery.__init__.__kwdefaults__, "timeout", 0.01)
    client = create_client()
    with closing(sqlite3.connect(tmp_path / "site.gallery")) as database:
        database.execute("BEGIN IMMEDIATE")
        assert post(client, "rename", 503, old="1", new="ada")["error"] == "StoreUnavailable"


def test_metrics_and_readiness(client, generator, monkeypatch):
    post(client, "identify", embedding=generator.draw(3))
    client.get("/v1/samples/999")
    lines = client.get("/metrics").text.splitlines()
    assert {
        'gaitsdk_request_duration_seconds_count{code="200",route="/v1/identify"} 1.0',
        'gaitsdk_request_duration_seconds_count{code="404",route="/v1/samples/{sample_id}"} 1.0',
        'gaitsdk_decisions_total{status="known"} 1.0',
        "gaitsdk_samples 80.0",
    } <= set(lines)

    def fail(_):
        raise StoreUnavailable("The server at a private address did not answer.")

    assert client.get("/ready").json() == {"ready": True}
    monkeypatch.setattr(Gallery, "get_summary", fail)
    assert (client.get("/ready").status_code, client.get("/ready").json()) == (503, {"ready": False})
    assert "gaitsdk_ready 0.0" in client.get("/metrics").text


def test_log_has_no_token_name_or_embedding(client, generator, caplog):
    caplog.set_level(logging.DEBUG, "gaitsdk")
    probe = generator.draw(30)
    post(client, "add", embedding=probe, identity="Lovelace")
    post(client, "add", 422, embedding=probe[:5], identity="Lovelace")
    get(client, "timeline", identity="Lovelace")
    client.get(f"/Lovelace?token={TOKEN}")
    post(client, "remove", identity="Lovelace")
    log = "\n".join(record.getMessage() for record in caplog.records if record.name.startswith("gaitsdk"))
    assert "/v1/timeline 200" in log and "/v1/remove succeeded" in log
    assert not any(secret in log for secret in (TOKEN, "Lovelace", str(probe[0])[:6]))


def test_idle_server_applies_the_retention_policy(create_client, generator, monkeypatch, tmp_path):
    monkeypatch.setattr(app, "_RETENTION_INTERVAL_SECONDS", 0.02)
    Gallery(tmp_path / "site.gallery", retention=Retention(max_age=1000, include_labelled=True)).close()
    client = create_client()
    post(client, "add", embedding=generator.draw(0), identity="ada", time=time.time() - 999)
    wait_until(lambda: get(client, "gallery")["sample_count"] == 0)
