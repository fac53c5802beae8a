"""Splitting a data set's identities into training, validation and test sets."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gaitsdk.errors import DataSetError
from gaitsdk_train.datasets.data_set import DataSet, Layout, get_natural_sort_key

# The highest identity number in the training set. The values for CASIA-B and PsyMo are the paper's.
MAX_TRAINING_IDENTITY = {Layout.CASIA_B: 74, Layout.PSYMO: 250, Layout.KGBD: 100}
_VALIDATION_FRACTION = 0.1
_TEST_FRACTION = 0.2
_MIN_IDENTITY_COUNT = 2
_RANGE_PATTERN = re.compile(r"(\d+)(?:\s*[-\u2013]\s*(\d+))?")

IdentitySelection = str | Sequence[str]


@dataclass(frozen=True)
class Split:
    """Disjoint lists of training, validation and test identities."""

    train: list[str]
    validation: list[str]
    test: list[str]


@dataclass(frozen=True)
class _Partition:
    TRAIN_SET: list[str]
    TEST_SET: list[str]


def select_identities(identities: Sequence[str], selection: IdentitySelection, source: object) -> list[str]:
    """Return the members of `identities` that `selection` names, in their original order.

    Args:
        identities: The available names.
        selection: A list of names, or text such as `1-74,80,ada`. Numbers match regardless of zero padding.
        source: The file to name in error messages.

    Raises:
        DataSetError: An item matches no identity.
    """
    selected, known = set(), set(identities)
    for item in filter(
        None, map(str.strip, selection.split(",") if isinstance(selection, str) else map(str, selection))
    ):
        matches = [item] if item in known else []
        if not matches and (match := _RANGE_PATTERN.fullmatch(item)):
            first, last = int(match[1]), int(match[2] or match[1])
            matches = [
                identity for identity in identities if identity.isdecimal() and first <= int(identity) <= last
            ]
        if not matches:
            raise DataSetError(
                f"{str(source)!r} has no identity named {item!r}. "
                f"Its identities range from {identities[0]!r} to {identities[-1]!r}."
            )
        selected.update(matches)
    return [identity for identity in identities if identity in selected]


def read_partition(path: Path) -> tuple[list[str], list[str]]:
    """Return the training and test identities of an OpenGait or FastPoseGait JSON file.

    Raises:
        DataSetError: The file is missing, or lacks `TRAIN_SET` or `TEST_SET`.
    """
    try:
        partition = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=_Partition)
    except OSError as error:
        raise DataSetError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DataSetError(f"{str(path)!r} must list names under TRAIN_SET and TEST_SET ({error}).") from None
    return partition.TRAIN_SET, partition.TEST_SET


def get_standard_split(identities: Sequence[str], layout: Layout) -> tuple[list[str], list[str]]:
    """Return the standard training and test identities of CASIA-B, PsyMo or KGBD, in natural order.

    Raises:
        DataSetError: `layout` has no standard split, or a name is not a number.
    """
    if layout not in MAX_TRAINING_IDENTITY or not all(identity.isdecimal() for identity in identities):
        raise DataSetError("Only the numbered people of CASIA-B, PsyMo and KGBD have a standard split.")
    ordered = sorted(set(identities), key=get_natural_sort_key)
    train_count = sum(int(identity) <= MAX_TRAINING_IDENTITY[layout] for identity in ordered)
    return ordered[:train_count], ordered[train_count:]


def split_data_set(
    data: DataSet,
    train: IdentitySelection | None = None,
    validation: IdentitySelection | None = None,
    test: IdentitySelection | None = None,
) -> Split:
    """Complete and validate a split of a data set's identities.

    Args:
        data: The data set.
        train: The training identities. The default is all that are not in another part.
        validation: The validation identities. The default is the last tenth of the training identities.
        test: The test identities. The default is all but `train` if that is given, or else the data set's
            standard test set, or else the last fifth.

    Returns:
        The three disjoint lists.

    Raises:
        DataSetError: Parts overlap or are too small, or a test walk duplicates a training walk.
    """
    identities, source = data.identities, str(data.path)
    train_identities, validation_identities, test_identities = (
        None if selection is None else select_identities(identities, selection, source)
        for selection in (train, validation, test)
    )
    for part, name in ((train_identities, "training"), (validation_identities, "validation")):
        if overlap := [identity for identity in test_identities or () if identity in (part or ())]:
            raise DataSetError(
                f"{source!r}: person {overlap[0]!r} is among both the test and the {name} people "
                f"({len(overlap)} in all). A test must be on people who are not in the training data."
            )
    unassigned = _exclude_identities(identities, validation_identities or [])
    if test_identities is None:
        test_identities = (
            _select_default_test_identities(unassigned, data.layout)
            if train_identities is None
            else _exclude_identities(unassigned, train_identities)
        )
    train_identities = _exclude_identities(
        unassigned if train_identities is None else train_identities,
        [*test_identities, *(validation_identities or [])],
    )
    if validation_identities is None:
        validation_identities = train_identities[
            -max(round(_VALIDATION_FRACTION * len(train_identities)), _MIN_IDENTITY_COUNT) :
        ]
        train_identities = _exclude_identities(train_identities, validation_identities)
    split = Split(train_identities, validation_identities, test_identities)
    _check_split_sizes(data, split)
    _check_duplicate_walks(data, split)
    return split


def _select_default_test_identities(identities: list[str], layout: Layout) -> list[str]:
    if layout in MAX_TRAINING_IDENTITY and all(identity.isdecimal() for identity in identities):
        return get_standard_split(identities, layout)[1]
    return identities[-max(round(_TEST_FRACTION * len(identities)), _MIN_IDENTITY_COUNT) :]


def _check_split_sizes(data: DataSet, split: Split) -> None:
    parts = {
        "training": split.train,
        "validation": split.validation,
        **({"test": split.test} if split.test else {}),
    }
    if min(map(len, parts.values())) < _MIN_IDENTITY_COUNT:
        counts = ", ".join(f"{len(identities)} for {name}" for name, identities in parts.items())
        raise DataSetError(
            f"{str(data.path)!r} has too few people: of {len(data.identities)}, there are {counts}. "
            f"Each part needs at least {_MIN_IDENTITY_COUNT}. Add people, or choose another split."
        )
    recordings = Counter(identity for identity, _ in {(walk.identity, walk.recording) for walk in data.walks})
    for name, identities in parts.items():
        if name != "training" and max(recordings[identity] for identity in identities) < 2:
            raise DataSetError(
                f"{str(data.path)!r}: none of the {name} people has two recordings, so recognition cannot "
                "be measured. Add recordings, or choose other people."
            )


def _check_duplicate_walks(data: DataSet, split: Split) -> None:
    training_walks = {
        walk.fingerprint: walk for walk in data.select_identities(split.train + split.validation).walks
    }
    for walk in data.select_identities(split.test).walks:
        if original := training_walks.get(walk.fingerprint):
            raise DataSetError(
                f"{walk.source!r}, of test person {walk.identity!r}, is the same walk as "
                f"{original.source!r}, which is in the training data. Remove one of them."
            )


def _exclude_identities(identities: list[str], excluded_identities: Sequence[str]) -> list[str]:
    excluded = set(excluded_identities)
    return [identity for identity in identities if identity not in excluded]
