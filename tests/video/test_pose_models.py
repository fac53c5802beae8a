import shutil

import numpy as np
import onnx
import pytest
from support import videos

from gaitsdk import Embedder, InvalidArgument, ModelError
from gaitsdk.poses.estimation.model import PoseModel, load_pose_model
from gaitsdk.poses.estimation.networks import Detections, suppress_overlaps


@pytest.mark.parametrize(
    ("contract", "size"),
    [("raw", None), ("raw", (416, 256)), ("end-to-end", (384, 384)), ("rtmo", (416, 416)), ("rtmo", None)],
)
def test_each_contract_returns_image_coordinates(tmp_path, poses, contract, size):
    model = PoseModel(videos.write_pose_network(tmp_path / "pose.onnx", contract, size))
    (pose,) = model(videos.draw_frame(poses[20]))
    assert np.median(np.abs(pose[5:, :2] - poses[20, 5:, :2])) < 0.7
    assert model(videos.draw_frame()).shape == (0, 17, 3)


def test_suppress_overlaps_keeps_best_box_of_each_person():
    boxes = np.float32([[0, 0, 10, 30], [1, 0, 11, 30], [8, 0, 18, 30]])
    kept = suppress_overlaps(Detections(boxes, np.float32([0.5, 0.9, 0.4]), np.zeros((3, 17, 3))))
    np.testing.assert_array_equal(kept.boxes, boxes[1:])


def test_other_models_are_rejected(tmp_path):
    (tmp_path / "text.onnx").write_text("<html>")
    graph = "g (float[1, 3, h, w] x) => (float[1, 3, h, w] y) { y = Relu(x) }"
    onnx.save(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> {graph}'), tmp_path / "a.onnx"
    )
    for path, message in (
        (tmp_path / "absent.onnx", "Cannot read"),
        (tmp_path / "text.onnx", "not an ONNX model"),
        (tmp_path / "a.onnx", "not a supported pose model: its outputs"),
        (Embedder()._model.path, "not a supported pose model: its input"),
    ):
        with pytest.raises(ModelError, match=message):
            PoseModel(path)


def test_fixed_size_network_rejects_other_input_size(tmp_path):
    with pytest.raises(InvalidArgument, match="exported for 64x64"):
        PoseModel(videos.write_pose_network(tmp_path / "pose.onnx", size=(64, 64)), input_size=128)


def test_function_result_is_validated(poses):
    image = videos.draw_frame()
    np.testing.assert_allclose(PoseModel(lambda _: poses[:2, :, :2])(image), poses[:2])
    assert len(PoseModel(lambda _: None)(image)) == len(PoseModel(lambda _: [])(image)) == 0
    with pytest.raises(ModelError, match=r"'python:mine' must return"):
        PoseModel(lambda _: np.ones((2, 4)), name="mine")(image)


def test_missing_model_error_names_recommended_reference():
    with pytest.raises(ModelError, match="pose_model='hf://Xenova/RTMO-t'"):
        load_pose_model(None)


def test_remembered_model_must_be_unchanged(tmp_path, network_path):
    name = PoseModel(shutil.copy(network_path, tmp_path / "pose.onnx")).name
    assert load_pose_model(None, name).name == name
    videos.write_pose_network(tmp_path / "pose.onnx", "end-to-end")
    with pytest.raises(ModelError, match="missing or has changed"):
        load_pose_model(None, name)


def test_only_explicit_reference_is_downloaded(monkeypatch, network_path):
    requests = []

    def download(repository, file_name, revision):
        requests.append((repository, file_name, revision))
        return str(network_path)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    name = PoseModel("hf://owner/pose").name
    PoseModel("hf://owner/pose@v1/small/a.onnx")
    with pytest.raises(ModelError, match="not on this machine"):
        load_pose_model(None, name)
    assert requests == [("owner/pose", "onnx/model.onnx", None), ("owner/pose", "small/a.onnx", "v1")]
