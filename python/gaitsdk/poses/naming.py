"""Deriving the name of each recording's person from its path, where that is unambiguous."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path

from gaitsdk.poses.recordings import Recording


def _parse_words(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Directories whose entries are people.
_PEOPLE_WORDS = _parse_words(
    "people persons subjects participants patients users identities individuals residents staff walkers"
)
# With a number, these name a person: subject01, P3.
_PERSON_WORDS = _parse_words("person subject subj sub participant patient user id individual walker s p")
# Directories that may hold one person's recordings or several people's.
_COLLECTION_WORDS = _parse_words(
    "data dataset datasets gallery known enroll enrollment enrolled train training test val input inputs"
)
# Words that describe a recording, a condition or a tool's output, and so name nobody.
_RECORDING_WORDS = _parse_words(
    "walk walks walking run runs take trial session pass clip clips video videos vid img seq sequence "
    "sample rec recording recordings cam camera view site day exp frame frames label labels prediction "
    "predictions predict track pose poses keypoints landmarks skeleton skeletons json csv npy out output "
    "outputs result results alphapose openpose mmpose mediapipe yolo px front frontal back side left "
    "right normal fast slow bag coat nm bg cl indoor outdoor morning afternoon evening monday tuesday "
    "wednesday thursday friday saturday sunday first second third one two three again a b c"
)
_DATE = re.compile(r"(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d")


class NameSource(StrEnum):
    """Which part of a recording's path names its person."""

    DIRECTORY = "directory"
    """The directory that holds the recording."""
    TOP_DIRECTORY = "top-directory"
    """The first directory below the given one."""
    FILE = "file"
    """The recording's own name, without its suffix."""


def derive_names(recordings: Sequence[Recording], source: NameSource | None = None) -> list[str | None]:
    """Return the name of each recording's person, or None where `source` is needed to tell."""
    if source is not None:
        return [_get_name(recording, source) for recording in recordings]
    names: list[str | None] = [None] * len(recordings)
    nested: dict[int, list[str]] = {}
    entries_by_holder: dict[Path, dict[int, str]] = defaultdict(dict)
    for index, recording in enumerate(recordings):
        if levels := [level for level in _get_levels(recording) if not _describes_recording(level)]:
            nested[index] = levels
        else:
            holder, entry = _find_holder(recording)
            entries_by_holder[holder][index] = _get_stem(entry)
    ambiguous_names = _find_ambiguous_top_levels(list(nested.values()))
    for index, levels in nested.items():
        names[index] = None if levels[0] in ambiguous_names else levels[0]
    roots_with_people = {recordings[index].root for index in nested}
    holders = {holder: _get_absolute_path(holder) for holder in entries_by_holder}
    sibling_counts = Counter(path.parent for path in holders.values())
    for holder, entries in entries_by_holder.items():
        path, stems = holders[holder], list(entries.values())
        # As in people/ada, or where a shell has expanded */*.json.
        is_person = _names_people(path.parent.name) or sibling_counts[path.parent] > 1
        entry_names: Sequence[str | None] = [None] * len(stems)
        if _names_people(path.name):
            entry_names = stems if _are_distinct_people(stems) else entry_names
        elif path.name and not _describes_recording(path.name) and holder not in roots_with_people:
            entry_names = (
                [path.name] * len(stems) if is_person or _are_one_person(stems, path.name) else entry_names
            )
        for index, name in zip(entries, entry_names, strict=True):
            names[index] = name
    return names


def _get_name(recording: Recording, source: NameSource) -> str:
    if source is NameSource.FILE:
        return _get_stem(recording.path)
    levels = _get_levels(recording) if source is NameSource.TOP_DIRECTORY else ()
    return levels[0] if levels else _get_absolute_path(recording.path).parent.name


def _get_absolute_path(path: Path) -> Path:
    """Collapse `..`, but follow no symbolic link, whose own name may be the person's."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def _get_stem(path: Path) -> str:
    return _get_absolute_path(path).name if path.is_dir() else path.stem


def _get_levels(recording: Recording) -> tuple[str, ...]:
    """Return the directories between the given one and the recording."""
    return recording.path.relative_to(recording.root).parts[:-1]


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())


def _describes_recording(name: str) -> bool:
    """A bare number or letter may be a person's id, so it does not."""
    words = set(_split_words(name))
    if _DATE.search(name) and not words - _RECORDING_WORDS - {"t"}:
        return True
    return (
        any(len(word) > 1 for word in words) and words <= _RECORDING_WORDS | _COLLECTION_WORDS | _PEOPLE_WORDS
    )


def _find_holder(recording: Recording) -> tuple[Path, Path]:
    """Return the nearest directory, as far up as the user typed, that could name a person, and its entry."""
    entry = recording.path
    while (
        len(entry.parts) > 2
        and _describes_recording(entry.parent.name)
        and not _names_people(entry.parent.name)
    ):
        entry = entry.parent
    return (entry.parent if entry.name else _get_absolute_path(entry).parent), entry


def _find_ambiguous_top_levels(paths: list[list[str]]) -> set[str]:
    """Return the first levels that could be places, because a deeper level has names that could be people."""
    parents: dict[str, set[str]] = defaultdict(set)
    for top, *deeper_levels in paths:
        for level in deeper_levels:
            words = set(_split_words(level))
            is_person_number = (
                bool(words) and words <= _PERSON_WORDS and not set(_split_words(top)) <= _PERSON_WORDS
            )
            if is_person_number or (
                not re.search(r"\d", level) and len(level) > 1 and top.lower() not in level.lower()
            ):
                parents[level].add(top)
    # A level that every person has, such as "kitchen", is a condition.
    return {top for tops in parents.values() if len(tops) == 1 for top in tops}


def _names_people(directory_name: str) -> bool:
    return not _PEOPLE_WORDS.isdisjoint(_split_words(directory_name))


def _are_distinct_people(stems: list[str]) -> bool:
    """ada_1 and ada_2 are probably one person, and walk1 is nobody."""
    word_lists = [words for words in map(_split_words, set(stems)) if not set(words) <= _PERSON_WORDS]
    has_suffixes = any(len(words) > 1 and words[-1] in _RECORDING_WORDS for words in word_lists)
    is_repeated = len(set(map(tuple, word_lists))) < len(word_lists)
    return not (has_suffixes or is_repeated or any(map(_describes_recording, stems)))


def _are_one_person(stems: list[str], directory_name: str) -> bool:
    """Return whether the stems differ only in what describes a recording, or share a subject."""
    leading_tokens = {re.split(r"[\W_]", stem)[0].lstrip("0").lower() for stem in stems}
    remainders = {
        tuple(word for word in _split_words(stem) if word not in _RECORDING_WORDS) for stem in stems
    }
    return (
        len(set(stems)) == 1
        or (len(leading_tokens) == 1 and not leading_tokens <= _PERSON_WORDS)
        or (len(remainders) == 1 and _PERSON_WORDS.isdisjoint(remainders.pop()))
        or all(directory_name.lower() in stem.lower() for stem in stems)
    )
