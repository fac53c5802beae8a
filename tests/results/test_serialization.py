import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Candidate, Decision, Gallery, Status, to_jsonable

DECISION = Decision(Status.KNOWN, "ada", 0.5, (Candidate("ada", 0.25, 0.125),), 7)
EXPECTED = {
    "status": "known",
    "identity": "ada",
    "probability": 0.5,
    "candidates": [{"identity": "ada", "probability": 0.25, "distance": 0.125}],
    "sample_id": 7,
}


@pytest.fixture(scope="module")
def results():
    generator, gallery = EmbeddingGenerator(10), Gallery()
    generator.fill(gallery, 6)
    probe = generator.draw(0)
    gallery.enroll(probe, metadata={"door": [1, None]})
    return [
        gallery.identify(probe),
        gallery.verify(probe, "0"),
        gallery.search(probe, 2),
        gallery.sample(25),
        gallery.health(),
        gallery.resolve(),
        gallery.remove("5"),
        gallery.get_summary(),
        gallery.list_samples("0"),
    ]


def test_decision_converts_with_field_names_and_stays_a_tuple():
    assert to_jsonable(DECISION) == EXPECTED
    assert type(to_jsonable(DECISION)["status"]) is str
    assert DECISION[:2] == ("known", "ada") and pickle.loads(pickle.dumps(DECISION)) == DECISION


def test_every_result_round_trips_through_json(results):
    documents = to_jsonable(results)
    assert json.loads(json.dumps(documents, allow_nan=False)) == documents
    _, verification, neighbours, sample, health, *_ = documents
    assert verification["decision"]["candidates"][0]["identity"] == "0"
    assert neighbours["sample_ids"][0] == 25
    assert np.array_equal(sample["embedding"], results[3].embedding)
    assert health["separation"] == results[4].separation


def test_unsupported_value_is_rejected():
    with pytest.raises(TypeError, match="contains a set"):
        to_jsonable({"a": {1}})


@pytest.mark.parametrize("is_annotated", [True, False])
def test_fastapi_route_returns_the_same_json(results, is_annotated):
    fastapi, testclient = pytest.importorskip("fastapi"), pytest.importorskip("fastapi.testclient")
    app = fastapi.FastAPI()
    # As inside a route, a sample is created after FastAPI was imported.
    dataclasses.replace(results[3])
    for index, result in enumerate(results[:4] + results[5:8]):
        app.get(f"/{index}", response_model=type(result) if is_annotated else None)(build_route(result))
        assert testclient.TestClient(app).get(f"/{index}").json() == to_jsonable(result)
    if is_annotated:
        assert set(app.openapi()["components"]["schemas"]["Decision"]["properties"]) == set(EXPECTED)


def build_route(result):
    return lambda: result


def test_plain_import_loads_no_web_package():
    script = "import sys, gaitsdk.cli; sys.exit(bool({'fastapi', 'pydantic', 'uvicorn'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
