"""What is erased leaves no trace in the file."""

import random
import re
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from support.gallery_checks import assert_same_decisions, enroll_unsure_sample
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Retention
from gaitsdk.decisions.engine import DecisionEngine


def find_traces(path, secrets):
    """The secrets of which any 12 bytes are in the gallery's directory."""
    content = re.sub(rb"\0{12,}", bytes(12), b"".join(file.read_bytes() for file in path.parent.iterdir()))
    return [
        s
        for s in secrets
        if any(s[offset : offset + 12] in content for offset in {0, len(s) // 2 - 6, len(s) - 12})
    ]


def collect_secrets(samples):
    texts = (
        generate_text
        for s in samples
        for generate_text in (s.identity, s.recording, *(s.metadata or {}).values())
        if generate_text
    )
    return [
        *(sample.embedding.tobytes() for sample in samples),
        *(generate_text.encode() for generate_text in texts),
    ]


def read_statistics_cache(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT content FROM gaitsdk_statistics").fetchone()[0]


@pytest.mark.parametrize("dimension", [8, 128, 2100])
def test_no_byte_is_left_after_merges_renames_and_moves(sqlite, open_gallery, dimension, monkeypatch):
    # Fitting is slow at 2,100 dimensions, and has its own test.
    monkeypatch.setattr(DecisionEngine, "refit", lambda self, **options: None)
    rng, generator, gallery = random.Random(dimension), EmbeddingGenerator(1, dimension), open_gallery(sqlite)
    former_names = {}

    def generate_text(max_length):
        return rng.randbytes(rng.randint(8, max_length)).hex()

    for _ in range(8 if dimension < 1000 else 3):
        with gallery.transaction():
            for _ in range(50):
                name = rng.choice([generate_text(100), generate_text(8), *gallery.identities()[-2:]])
                for vector in generator.draw([0] * rng.randint(1, 3)):
                    metadata = {"note": generate_text(rng.choice([8, 8, 8, 300, 300, 6000]))}
                    gallery.add(vector, name, metadata=metadata, recording=generate_text(20))
        for _ in range(2):
            first, second, third, fourth = rng.sample(gallery.identities(), 4)
            gallery.merge(first, into=second)
            gallery.rename(second, new := generate_text(200))
            former_names[new] = [first, second, *former_names.get(first, []), *former_names.get(second, [])]
            gallery.assign(gallery.samples(third)[0].id, fourth)
        secrets = []
        with gallery.transaction():
            for name in dict.fromkeys([new, *rng.sample(gallery.identities(), len(gallery) // 2)]):
                secrets += collect_secrets(gallery.samples(name))
                secrets += [former.encode() for former in former_names.get(name, [])]
                gallery.remove(name)
        assert find_traces(sqlite, secrets) == []
    assert len(find_traces(sqlite, [name.encode() for name in gallery.identities()])) == len(gallery)


def test_remove_erases_details_unsure_samples_and_statistics(sqlite, open_gallery, generator):
    gallery = open_gallery(sqlite)
    generator.fill(gallery, 20)
    gallery.add(
        generator.draw([30] * 30),
        "Ada Augusta Lovelace",
        metadata={"badge": "B-1815-12-10-London"},
        recording="north-door-0001",
    )
    unsure = gallery.sample(
        enroll_unsure_sample(
            gallery, generator.draw(30), generator.draw(150), metadata={"coat": "a long green raincoat"}
        )
    )
    cache, secrets = (
        read_statistics_cache(sqlite),
        collect_secrets([*gallery.samples("Ada Augusta Lovelace"), unsure]),
    )
    assert find_traces(sqlite, secrets) == secrets
    gallery.remove("Ada Augusta Lovelace")
    fragments = [cache[offset : offset + 24] for offset in range(200, len(cache) - 24, 500)]
    assert find_traces(sqlite, [*secrets, *(p for p in fragments if all(p))]) == []


def test_rolled_back_write_leaves_no_trace(sqlite, open_gallery, generator):
    gallery, vectors = open_gallery(sqlite), generator.draw([30] * 3)
    generator.fill(gallery, 20)
    with pytest.raises(RuntimeError), gallery.transaction():
        gallery.add(vectors, "Ada Augusta Lovelace")
        raise RuntimeError
    assert find_traces(sqlite, [b"Ada Augusta Lovelace", *map(bytes, vectors)]) == []


def test_retention_erases_as_thoroughly(sqlite, open_gallery, generator):
    gallery = open_gallery(sqlite, retention=Retention(max_samples=2, include_labelled=True))
    vectors = generator.draw(np.arange(600) % 20)
    for first in range(0, 600, 20):
        gallery.add(vectors[first : first + 20], range(20))
    assert find_traces(sqlite, list(map(bytes, vectors))) == list(map(bytes, vectors[-40:]))


def test_other_devices_follow_erasure(store, open_gallery, generator):
    gallery, device = open_gallery(store), open_gallery(store)
    generator.fill(gallery, 20)
    gallery.add(generator.draw([100] * 10) + 3, "ada")
    assert "ada" in device
    gallery.remove("ada")
    assert_same_decisions(device, gallery, generator.draw(np.arange(40)))
    assert device.search(generator.draw(100), 1000).sample_ids.max() == 80


def test_postgres_keeps_no_row(postgres, server, open_gallery, generator):
    gallery = open_gallery(postgres)
    gallery.add(generator.draw([0, 1, 2]), ["ada", "alias", "bob"])
    gallery.merge("alias", into="ada")
    gallery.remove("ada")
    assert server.execute("SELECT name FROM gaitsdk_people", postgres) == [("bob",)]
    assert server.execute("SELECT id FROM gaitsdk_samples UNION SELECT id FROM gaitsdk_moves", postgres) == [
        (3,)
    ]


def test_search_and_size_hold_after_ten_replacements(sqlite, open_gallery):
    identity_count, samples_per_identity, parts = 2600, 2, 4
    generator, gallery, step = (
        EmbeddingGenerator(11 * identity_count, 32),
        open_gallery(sqlite),
        identity_count // parts,
    )
    generator.fill(gallery, identity_count, samples_per_identity)
    size, sizes = sqlite.stat().st_size, []
    for first in range(0, 10 * identity_count, step):
        labels = np.repeat(
            np.arange(first + identity_count, first + identity_count + step), samples_per_identity
        )
        with gallery.transaction():
            gallery.remove_samples(
                range(first * samples_per_identity + 1, (first + step) * samples_per_identity + 1)
            )
            gallery.add(generator.draw(labels), labels)
        sizes.append(sqlite.stat().st_size)
    assert (len(gallery), max(sizes) < 3.5 * size) == (identity_count, True)
    assert len(gallery._state.core.serialize_index()) < 40 * identity_count * samples_per_identity
    ids = np.arange(
        10 * identity_count * samples_per_identity + 1, 11 * identity_count * samples_per_identity + 1
    )
    stored = np.array([gallery.sample(i).embedding for i in ids])
    probes = generator.draw(np.arange(10 * identity_count, 11 * identity_count, 10))
    nearest = ids[(probes @ (stored / np.linalg.norm(stored, axis=1, keepdims=True)).T).argmax(axis=1)]
    for copy in (gallery, open_gallery(sqlite)):
        assert np.mean([copy.search(probe, 1).sample_ids[0] for probe in probes] == nearest) >= 0.99
