import subprocess
import sys

import pytest

from gaitsdk import Embedder
from gaitsdk.errors import InvalidArgument
from gaitsdk.inference import onnxruntime

CPU = "CPUExecutionProvider"
TELEMETRY_CHECK = """
import os
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
calls = []
onnxruntime.disable_telemetry_events = lambda: calls.append("disabled")
import gaitsdk.inference
assert calls == ["disabled"]
"""


def test_import_disables_telemetry_through_the_api():
    subprocess.run([sys.executable, "-c", TELEMETRY_CHECK], check=True)


@pytest.mark.parametrize(
    ("providers", "expected"),
    [
        ([(CPU, {"use_arena": "0"})], [(CPU, {"use_arena": "0"})]),
        ([[CPU, {}]], [(CPU, {})]),
        (CPU, [(CPU, {})]),
    ],
)
def test_embedder_passes_provider_options_to_the_session(monkeypatch, capsys, providers, expected):
    create_session, received = onnxruntime.InferenceSession, []
    monkeypatch.setattr(
        onnxruntime,
        "InferenceSession",
        lambda *arguments: received.append(arguments[2]) or create_session(*arguments),
    )
    assert Embedder(providers=providers).dimension > 0
    assert received == [expected]
    assert capsys.readouterr().out == ""  # ONNX Runtime prints when it falls back to other providers.


@pytest.mark.parametrize("providers", [None, [3], [(CPU, "fast")], {CPU: {}}])
def test_embedder_rejects_malformed_providers(providers):
    with pytest.raises(InvalidArgument, match="providers holds"):
        Embedder(providers=providers)
