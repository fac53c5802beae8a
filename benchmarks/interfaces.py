"""Time the bulk and maintenance operations through Python, the command line and HTTP, on an SQLite gallery.

Usage: python benchmarks/interfaces.py [SAMPLE_COUNT ...]
A command's time includes starting Python and opening the gallery.
"""

import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from measurement import measure_seconds, print_header, print_row, simulate_workload

# isort: split
import httpx2
import numpy as np
from support.http_server import TOKEN, run_server

from gaitsdk import BackgroundModel, Gallery, check_gallery
from gaitsdk.embedding_files import EmbeddingSet, write_embeddings
from gaitsdk.evaluation.cohort import Cohort, SplitBy
from gaitsdk.evaluation.protocol import evaluate

FORMAT_1_FILE = Path(__file__).parents[1] / "tests" / "data" / "format-1.sqlite"
GROUP_SIZE = 4


def measure_median_seconds(function):
    return np.median([measure_seconds(function) for _ in range(9)])


def write_format_1_gallery(path, source_path):
    """Fill the tables of a format 1 file with the rows of the gallery at `source_path`."""
    shutil.copy(FORMAT_1_FILE, path)
    with closing(sqlite3.connect(path)) as database:
        database.execute("ATTACH ? AS source", [str(source_path)])
        for table in ("people", "samples", "moves", "edits", "statistics", "index"):
            database.execute(f"DELETE FROM main.gaitsdk_{table}")
        database.executescript("""
            INSERT INTO main.gaitsdk_people
                SELECT entry, id, name, named_by_user, merged_into FROM source.gaitsdk_people;
            INSERT INTO main.gaitsdk_samples
                SELECT id, person, by_user, time, vector, NULL, NULL, NULL FROM source.gaitsdk_samples;
            UPDATE main.gaitsdk_state SET (dimension, next_person, next_sample, samples, settings) =
                (SELECT dimension, next_person, next_sample, samples, '{}' FROM source.gaitsdk_state);
        """)


def time_python(directory, data, group):
    """Also creates the gallery that the other interfaces use, with a sighting for every tenth sample."""
    path = directory / "people.gallery"
    with Gallery(path) as gallery:
        yield "`add`", measure_seconds(gallery.add, data.embeddings, data.identity)
        yield "`identify_group`", measure_median_seconds(partial(gallery.identify_group, group))
        yield "Background fitting", measure_seconds(BackgroundModel.fit, data.embeddings, data.identity)
        yield "`export`", measure_seconds(gallery.export, directory / "export.npz")
        write_format_1_gallery(directory / "format-1.gallery", path)
        decision, now = gallery.identify(group[0]), time.time()
        with gallery.transaction():
            for index in range(len(data.embeddings) // 10):
                gallery.add_sighting(decision, start=now - index, end=now, source="door")
        yield "Latest 50 sightings", measure_median_seconds(partial(gallery.find_sightings, limit=50))
    with Gallery(directory / "imported.gallery") as gallery:
        yield "`import`", measure_seconds(gallery.import_from, directory / "export.npz")
    with Gallery(directory / "format-1.gallery") as gallery:
        yield "Migration from format 1", measure_seconds(gallery.add, group[0], "first write")
    yield "`check`", measure_seconds(check_gallery, path)
    yield "`evaluate`", measure_seconds(lambda: evaluate(Cohort(data, SplitBy.RECORDING)))


def time_commands(directory):
    commands = {
        "`add`": "add added.gallery samples.npz",
        "Background fitting": "background fit samples.npz -o people.background",
        "`export`": "export people.gallery export.npz --overwrite",
        "Latest 50 sightings": "sightings people.gallery --limit 50",
        "`import`": "import copy.gallery export.npz",
        "`check`": "check people.gallery",
        "`evaluate`": "evaluate samples.npz",
    }
    for name, arguments in commands.items():
        command = [sys.executable, "-c", "from gaitsdk.cli import main; main()", *arguments.split()]
        yield (
            name,
            measure_seconds(
                partial(subprocess.run, command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
            ),
        )


def time_requests(directory, group):
    with (
        run_server("serve", directory / "people.gallery") as server,
        httpx2.Client(
            base_url=server.url, headers={"Authorization": f"Bearer {TOKEN}"}, timeout=60, trust_env=False
        ) as client,
    ):
        body = {"embeddings": group.tolist()}
        yield (
            "`identify_group`",
            measure_median_seconds(lambda: client.post("/v1/identify/group", json=body).raise_for_status()),
        )
        yield (
            "Latest 50 sightings",
            measure_median_seconds(lambda: client.get("/v1/sightings?limit=50").raise_for_status()),
        )


def main():
    sample_counts = [int(argument) for argument in sys.argv[1:]] or [1000, 10_000, 100_000]
    Gallery().enroll([1, 0])  # Loads the model.
    rows = {}
    for sample_count in sample_counts:
        _, samples, identities, _ = simulate_workload(sample_count)
        data = EmbeddingSet(samples, identities, np.arange(sample_count))
        group = samples[identities == 0][:GROUP_SIZE]
        with tempfile.TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            write_embeddings(directory / "samples.npz", data)
            for interface, timings in [
                ("Python", time_python(directory, data, group)),
                ("Command", time_commands(directory)),
                ("HTTP", time_requests(directory, group)),
            ]:
                for name, seconds in timings:
                    rows.setdefault(name, {}).setdefault(interface, []).append(seconds * 1e3)
    print_header("Milliseconds", "Interface", *(f"{count:,} samples" for count in sample_counts))
    for name, interfaces in rows.items():
        for interface, milliseconds in interfaces.items():
            print_row(name, interface, *(f"{value:,.{2 * (value < 10)}f}" for value in milliseconds))


if __name__ == "__main__":
    main()
