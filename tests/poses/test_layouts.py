"""Every skeleton, orientation and container gives the reference embedding, or a refusal with the cause."""

import itertools

import numpy as np
import pytest
from support import pose_containers as containers
from support.pose_containers import CONTAINER_WRITERS, JOINT_ORDERS, NAMED_WRITERS, ORIENTATIONS
from support.pose_files import simulate_one_walk

from gaitsdk import Embedder, InvalidArgument, PoseFileError, UnusableWalk, Walk, read_walks
from gaitsdk.poses.anatomy import check_anatomy
from gaitsdk.poses.skeleton import JOINT_NAMES
from gaitsdk.poses.skeletons import SKELETONS, convert_keypoints, normalize_joint_name, validate_skeleton
from gaitsdk.walkers import PoseEstimator, simulate_walks

WALKS = [simulate_one_walk(seed, 1.4, view=45 * seed) for seed in range(8)]
EMBEDDER = Embedder()
# The table's first skeleton of each size, and the one that can replace it without loss.
UNAMBIGUOUS_SKELETONS = JOINT_ORDERS.keys() - {"h36m", "posetrack"}


def embed_source(source, **arguments):
    return EMBEDDER.embed(read_walks(source, **arguments)[0])


def check_combination(directory, container, skeleton, orientation, keypoints):
    """Follow each refusal's advice, and compare the final embedding with the reference."""
    poses, expected = containers.convert_from_coco(keypoints, JOINT_ORDERS[skeleton])
    directory.mkdir()
    source = CONTAINER_WRITERS[container](
        directory, containers.apply_orientation(poses, orientation), JOINT_ORDERS[skeleton]
    )
    known_values = {"skeleton": skeleton, "orientation": orientation, "last_column": "confidence"}
    arguments = {"orientation": orientation} if (container, orientation) == ("trc", "upside-down") else {}
    for _ in range(len(known_values) + 1):
        try:
            embedding = embed_source(source, **arguments)
            break
        except PoseFileError as error:
            assert error.parameter in known_values.keys() - arguments.keys(), error
            arguments[error.parameter] = known_values[error.parameter]
            assert error.parameter == "last_column" or repr(arguments[error.parameter]) in str(error)
    if container == "trc":
        expected[..., 2] = expected[..., 2] > 0
    assert embedding @ EMBEDDER.embed(Walk(expected)) > 0.999
    assert ("skeleton" in arguments) == (
        skeleton not in UNAMBIGUOUS_SKELETONS and container not in NAMED_WRITERS
    )


@pytest.mark.parametrize("container", CONTAINER_WRITERS)
def test_container_gives_reference_embedding_or_names_the_argument(container, tmp_path):
    """Each container takes four of the skeleton and orientation pairs, so that together they cover all."""
    pairs = np.random.default_rng(0).permutation(list(itertools.product(JOINT_ORDERS, ORIENTATIONS))).tolist()
    start = 3 * list(CONTAINER_WRITERS).index(container)
    for index, pair in enumerate([("coco", "upright"), *(pairs * 2)[start : start + 3]]):
        check_combination(tmp_path / str(index), container, *pair, WALKS[(start + index) % len(WALKS)])


@pytest.mark.parametrize("skeleton", JOINT_ORDERS)
def test_skeleton_is_read_or_named_in_every_orientation(skeleton, tmp_path):
    assert JOINT_ORDERS.keys() == SKELETONS.keys()
    for orientation, keypoints in zip(ORIENTATIONS, WALKS, strict=False):
        check_combination(tmp_path / orientation, "alphapose", skeleton, orientation, keypoints)


@pytest.mark.parametrize("skeleton", JOINT_ORDERS)
def test_shuffled_joints_are_refused_unless_named(skeleton, tmp_path):
    rng = np.random.default_rng(1)
    for keypoints in WALKS:
        names = rng.permutation(JOINT_ORDERS[skeleton]).tolist()
        poses, expected = containers.convert_from_coco(keypoints, names)
        with pytest.raises(
            (PoseFileError, UnusableWalk), match=r"joint order|out of view|sideways|upside down"
        ):
            embed_source(poses, fps=25, last_column="confidence")
    reference = EMBEDDER.embed(Walk(expected))
    assert embed_source(poses, skeleton=names, last_column="confidence") @ reference > 0.999
    assert embed_source(NAMED_WRITERS["csv-named"](tmp_path, poses, names)) @ reference > 0.999


@pytest.mark.parametrize(
    ("skeleton", "orientation", "remedy"),
    [
        ("h36m", "upright", "skeleton='h36m'"),
        ("posetrack", "upright", "skeleton='posetrack'"),
        ("coco", "clockwise", "orientation='clockwise'"),
        ("coco", "swapped-xy", "'swapped-xy'"),
    ],
)
def test_walk_from_raw_keypoints_is_checked_too(skeleton, orientation, remedy):
    poses, _ = containers.convert_from_coco(WALKS[1], JOINT_ORDERS[skeleton])
    walk = Walk(containers.apply_orientation(poses, orientation))
    with pytest.raises(UnusableWalk, match=remedy):
        check_anatomy(walk)
    with pytest.raises(UnusableWalk):
        EMBEDDER.embed(walk)


@pytest.mark.parametrize("left_joint", [5, 7, 13, 15])
def test_one_pair_with_swapped_sides_is_refused(left_joint):
    order = [*range(left_joint), left_joint + 1, left_joint, *range(left_joint + 2, 17)]
    with pytest.raises(UnusableWalk, match=r"limbs are crossed|right_elbow"):
        embed_source(simulate_one_walk(view=20)[:, order], fps=25)


def test_arguments_that_contradict_the_body_are_refused():
    for arguments, message in [
        ({"skeleton": "h36m"}, "skeleton='coco'"),
        ({"skeleton": "mpii"}, "17 joints, but skeleton has 16"),
        ({"orientation": "y-up"}, "already upright"),
    ]:
        with pytest.raises(PoseFileError, match=message):
            read_walks(WALKS[0], **arguments)
    for arguments in ({"skeleton": "kinect"}, {"skeleton": JOINT_NAMES[:-1]}, {"orientation": "left"}):
        with pytest.raises(InvalidArgument, match=next(iter(arguments))):
            read_walks(WALKS[0], **arguments)


def test_swapped_normalized_axes_take_the_aspect_ratio_on_the_width():
    movenet = (WALKS[1] / [1920, 1080, 1])[..., [1, 0, 2]]
    (walk,) = read_walks(movenet, orientation="swapped-xy", aspect_ratio=16 / 9)
    np.testing.assert_allclose(walk.keypoints * [1080, 1080, 1], WALKS[1], rtol=1e-4)


@pytest.mark.parametrize(
    "name", ["LHip", "left hip", "hip_l", "Hip-Left", "PoseLandmark.LEFT_HIP", "leftHip"]
)
def test_joint_name_spellings(name):
    assert normalize_joint_name(name) == "left_hip"


def test_convert_keypoints_accepts_every_skeleton():
    for skeleton, names in JOINT_ORDERS.items():
        poses, expected = containers.convert_from_coco(WALKS[0], names)
        np.testing.assert_allclose(convert_keypoints(poses, validate_skeleton(skeleton)), expected, atol=1e-3)


def test_simulated_estimators_pass_the_anatomy_check():
    rng = np.random.default_rng(0)
    people = [
        p for _ in range(25) for p in simulate_walks(6, 1, estimator=PoseEstimator(diversity=1), seed=rng)
    ]
    assert [check_anatomy(walk) for (walk,) in people] == [None] * 150


@pytest.mark.parametrize("name", ["kth_yolo", "kth_mediapipe"])
def test_checks_refuse_no_real_walk_that_has_features(name, data_dir):
    from gaitsdk.poses.gait_features import compute_gait_features

    with np.load(data_dir / "poses" / f"{name}.npz") as arrays:
        passes = np.split(arrays["keypoints"], arrays["offsets"][1:-1])
    refused_counts = []
    for process in (
        lambda keypoints: compute_gait_features(Walk(keypoints)),
        lambda keypoints: (compute_gait_features(walk := read_walks(keypoints)[0]), check_anatomy(walk)),
    ):
        refused_counts.append(0)
        for keypoints in passes:
            try:
                process(keypoints)
            except (PoseFileError, UnusableWalk):
                refused_counts[-1] += 1
    assert refused_counts[1] <= refused_counts[0] <= 5
