import pytest
from support import videos

from gaitsdk.poses.estimation.model import PoseModel


@pytest.fixture(scope="session")
def network_path(tmp_path_factory):
    return videos.write_pose_network(tmp_path_factory.mktemp("network") / "pose.onnx")


@pytest.fixture(scope="session")
def model(network_path):
    return PoseModel(network_path)


@pytest.fixture(scope="session")
def poses():
    return videos.simulate_pass()


@pytest.fixture(scope="session")
def frames(poses):
    """A second of empty footage, a pass of three seconds, and another empty second."""
    return videos.draw_frames(1, poses, 1)


@pytest.fixture(scope="session")
def video_path(tmp_path_factory, frames):
    def set_creation_time(container, _):
        container.metadata["creation_time"] = "2024-05-01T12:00:00Z"

    return videos.write_video(
        tmp_path_factory.mktemp("video") / "walk.mp4", frames, configure=set_creation_time
    )
