"""Detecting a data set's layout and reading it."""

import os
from functools import partial
from pathlib import Path

from gaitsdk.errors import DataSetError
from gaitsdk.poses import read_walks
from gaitsdk.poses.walk import validate_fps
from gaitsdk_train.datasets.casia_b import check_casia_b_labels, is_casia_b, read_casia_b
from gaitsdk_train.datasets.data_set import DataSet, Layout, list_visible_entries
from gaitsdk_train.datasets.directories import read_directories
from gaitsdk_train.datasets.psymo import find_psymo_files, read_psymo
from gaitsdk_train.datasets.walks_3d import KGBD_FILE_PATTERN, read_kgbd, read_packed_walks

_READERS = {
    Layout.CASIA_B: read_casia_b,
    Layout.PSYMO: read_psymo,
    Layout.KGBD: read_kgbd,
    Layout.NPZ: read_packed_walks,
}


def read_data_set(
    path: str | os.PathLike[str],
    layout: Layout | None = None,
    fps: float | None = None,
    *,
    aspect_ratio: float | None = None,
    last_column: str | None = None,
) -> DataSet:
    """Read and validate every walk of a data set.

    Args:
        path: The data set's root directory or file.
        layout: The file layout. The default is detected from the file names.
        fps: The frame rate. The default is the layout's standard rate.
        aspect_ratio: As in `read_walks`, for the `folders` layout.
        last_column: As in `read_walks`, for the `folders` layout.

    Returns:
        The labelled walks.

    Raises:
        DataSetError: The path is missing, contains no walks, has a malformed file, or is another data set
            that is stored like CASIA-B.
        PoseFileError: A pose file is corrupt or ambiguous.
    """
    root = Path(path)
    if not root.exists():
        raise DataSetError(f"There is no data set at {str(root)!r}. Check the path.")
    is_detected = layout is None
    layout = _detect_layout(root) if layout is None else Layout(layout)
    fps = None if fps is None else validate_fps(fps)
    read_file = partial(read_walks, fps=fps, aspect_ratio=aspect_ratio, last_column=last_column)
    try:
        walks = read_directories(root, read_file) if layout == Layout.FOLDERS else _READERS[layout](root, fps)
    except OSError as error:
        raise DataSetError(f"Cannot read {str(error.filename or root)!r}: {error.strerror}.") from None
    if not walks:
        raise DataSetError(
            f"{str(root)!r} contains no walks in the {layout} layout. Pass the data set's root directory, "
            "or a directory with a subdirectory of pose files for each person."
        )
    if is_detected and layout == Layout.CASIA_B:
        check_casia_b_labels(walks)
    return DataSet(root, layout, tuple(walks))


def _detect_layout(path: Path) -> Layout:
    if path.is_file():
        return Layout.NPZ if path.suffix.lower() == ".npz" else Layout.CASIA_B
    if is_casia_b(path):
        return Layout.CASIA_B
    if find_psymo_files(path):
        return Layout.PSYMO
    return Layout.KGBD if list_visible_entries(path, KGBD_FILE_PATTERN) else Layout.FOLDERS
