"""A small gallery that uses every table, and single-bit flips of its file."""

import time
import zlib
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gaitsdk import Gallery, Retention, StoreError, check_gallery, repair_gallery
from gaitsdk.state.records import Attachment, ChangeSet
from gaitsdk.stores import StoreOptions, open_store

PAGE_SIZE = 8192
DIMENSION = 16
ERASED_NAME = "erased-identity"
START_TIME = 1_700_000_000


class GalleryDump(NamedTuple):
    samples: dict
    identities: list
    settings: object
    attachments: dict
    next_ids: tuple
    aliases: list


def create_gallery(location, sample_count=96):
    """Store simulated samples with merges, moves, a rename, details, erasures and attachments."""
    generator = np.random.default_rng(0)
    labels = np.arange(sample_count) % 12
    vectors = generator.normal(size=(12, DIMENSION))[labels]
    vectors += 0.1 * generator.normal(size=vectors.shape)
    retention = Retention(max_samples=10_000)
    with Gallery(location, embedder="simulated", target_fpir=0.02, retention=retention) as gallery:
        gallery.add(
            vectors,
            [f"identity-{label}" if label else ERASED_NAME for label in labels],
            time=START_TIME + np.arange(sample_count) / 2,
            metadata=[{"door": "Tür", "index": i} if i % 3 == 0 else None for i in range(sample_count)],
            recording=[f"recording-{i // 24}" if i % 2 else None for i in range(sample_count)],
            source=[f"camera-{i % 2}" if i % 5 else None for i in range(sample_count)],
        )
        gallery.enroll(vectors[5], time=START_TIME, exclude="identity-5")
    with open_store(location, StoreOptions()) as store:
        payloads = {
            1: generator.bytes(200),
            2: generator.bytes(200).center(9000, b"\0"),
            4: ERASED_NAME.encode(),
        }
        checksums = {key: zlib.crc32(payload) for key, payload in payloads.items()}
        attachments = [
            Attachment(1, "poses", START_TIME, sample_id=2, payload_checksum=checksums[1]),
            Attachment(2, "thumbnail", START_TIME, sample_id=3, payload_checksum=checksums[2]),
            Attachment(3, "thumbnail", START_TIME + 0.5, parent_id=1, header=b"\x80"),
            Attachment(4, "poses", START_TIME, sample_id=1, payload_checksum=checksums[4]),
        ]
        store.lock(time.monotonic() + 10)
        store.write_change(ChangeSet(attachments=attachments, payloads=payloads))
        store.commit()
    with Gallery(location) as gallery:
        gallery.merge("identity-1", "identity-2")
        gallery.assign([4, 16], "identity-6")
        gallery.assign([4], "identity-7")
        gallery.rename("identity-8", "Zoë")
        gallery.remove(ERASED_NAME)
        gallery.remove_samples([10])


def dump_gallery(location):
    """Return what `Gallery` shows, with the attachments, aliases and ids that the store holds."""
    with Gallery(location, create=False) as gallery:
        names = gallery.identities()
        samples = {
            s.id: (
                s.identity,
                s.embedding.tobytes(),
                s.time,
                s.metadata,
                s.recording,
                s.source,
                s.labelled_by_user,
            )
            for s in [*gallery.unsure(), *(sample for name in names for sample in gallery.samples(name))]
        }
        settings = (gallery.embedder_name, gallery.model, gallery.target_fpir, gallery.retention)
    with open_store(location, StoreOptions(read_only=True)) as store:
        _, record = store.read_record(with_payloads=True)
    attachments = {a.id: (a, record.payloads.get(a.id)) for a in record.attachments}
    aliases = [identity for identity in record.identities if identity.merged_into]
    return GalleryDump(samples, names, settings, attachments, record.next_ids, aliases)


def flip_bit(image, bit_index):
    flipped = bytearray(image)
    flipped[bit_index // 8] ^= 1 << bit_index % 8
    return bytes(flipped)


def choose_bit_indices(image, flip_count, seed):
    """Return distinct bits: a quarter from anywhere, a quarter from page headers, and half from used bytes.

    Most of a small file is zero padding, so uniform flips alone would rarely hit anything.
    """
    offsets = np.arange(len(image))
    is_used = np.convolve(np.frombuffer(image, np.uint8) > 0, np.ones(5), "same") > 0
    is_header = (offsets % PAGE_SIZE < 32) | (offsets < 132)
    weights = 1 / len(image) + is_header / is_header.sum() + 2 * is_used / is_used.sum()
    probabilities = np.repeat(weights / weights.sum() / 8, 8)
    return np.random.default_rng(seed).choice(8 * len(image), flip_count, False, probabilities).tolist()


def run_flip_trial(image, expected, bit_index, directory, *, repair_all=False):
    """Flip one bit, and return a counter of outcomes. Raise AssertionError if a guarantee is broken."""
    path, repaired_path = directory / "flipped.gallery", directory / "repaired.gallery"
    path.write_bytes(flipped := flip_bit(image, bit_index))
    actual = None
    with suppress(StoreError):
        actual = dump_gallery(path)
    assert actual in (None, expected), "the gallery changed without a StoreError"
    outcomes = Counter(["unchanged" if actual else "StoreError"])
    if actual and not repair_all:
        return outcomes
    # Opening may have rewritten a cache.
    path.write_bytes(flipped)
    if repair_all:
        assert actual or not check_gallery(path).is_intact, "check missed the corruption"
    report = repair_gallery(path, repaired_path, overwrite=True)
    assert path.read_bytes() == flipped, "the source was modified"
    repaired = dump_gallery(repaired_path)
    assert report.is_complete == (repaired == expected), f"the report is wrong: {report}"
    assert repaired._replace(attachments=expected.attachments) == expected, f"data was lost: {report}"
    assert repaired.attachments.items() <= expected.attachments.items(), "an attachment changed"
    outcomes["repaired completely" if report.is_complete else "repaired without an attachment"] += 1
    return outcomes
