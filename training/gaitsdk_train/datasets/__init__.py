"""Labelled walks from the files that data sets are released as."""

from gaitsdk_train.datasets.data_set import DataSet, LabelledWalk, Layout, Walk3D
from gaitsdk_train.datasets.reading import read_data_set
from gaitsdk_train.datasets.splits import (
    Split,
    get_standard_split,
    read_partition,
    select_identities,
    split_data_set,
)

__all__ = [
    "DataSet",
    "LabelledWalk",
    "Layout",
    "Split",
    "Walk3D",
    "get_standard_split",
    "read_data_set",
    "read_partition",
    "select_identities",
    "split_data_set",
]
