"""Requests that are generated from the OpenAPI document, valid and invalid, cause no server error."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from gaitsdk import Gallery

requests = pytest.importorskip("requests")
schemathesis = pytest.importorskip("schemathesis")
EXAMPLE_COUNT = int(os.environ.get("GAITSDK_FUZZ_EXAMPLES", 8))


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_generated_requests_cause_no_server_error(create_client, tmp_path, mode):
    # At this dimension, and with the name of the document's example, many requests get past validation.
    with Gallery(tmp_path / "site.gallery") as gallery:
        gallery.add([[1, 0], [1, 0.1], [0, 1], [0.1, 1]], ["ada", "ada", "0", "0"])
    pytest.importorskip("support.videos").write_pose_network(tmp_path / "pose.onnx")
    client = create_client(rate_limit=1e6, pose_model=str(tmp_path / "pose.onnx"))
    schema = schemathesis.openapi.from_dict(client.get("/openapi.json").json())
    status_codes = set()

    def check_case(case):
        request = case.as_transport_kwargs(base_url=str(client.base_url))
        request["headers"] = {**request["headers"], "Authorization": client.headers["Authorization"]}
        response = client.request(**convert_request(request))
        status_codes.add(response.status_code)
        assert response.status_code < 500
        if response.status_code == 200 and response.headers["content-type"] == "application/json":
            case.operation.validate_response(response)

    for result in schema.get_all_operations():
        operation = result.ok()
        if mode.is_negative and not (operation.body or operation.query or operation.path_parameters):
            continue
        options = settings(
            max_examples=EXAMPLE_COUNT, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
        )
        options(given(operation.as_strategy(generation_mode=mode))(check_case))()
    assert status_codes >= ({200, 404, 422} if mode.is_positive else {422})


def convert_request(request):
    """Convert the arguments of `requests` to those of the test client."""
    prepared = requests.Request(**request).prepare()
    headers = {name: str(value).encode("latin-1") for name, value in prepared.headers.items()}
    return {"method": prepared.method, "url": prepared.url, "headers": headers, "content": prepared.body}
