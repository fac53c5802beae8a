import itertools

from support.fuzz_pose_files import run_fuzz_trials


def test_corrupt_files_raise_only_gaitsdk_errors(tmp_path):
    seen = set(itertools.islice(run_fuzz_trials(tmp_path, seed=0), 800))
    assert seen >= {"embedded", "read", "PoseFileError", "EmbeddingFileError", "UnusableWalk"}
