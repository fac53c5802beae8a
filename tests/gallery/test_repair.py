import json
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.corrupt_galleries import (
    ERASED_NAME,
    PAGE_SIZE,
    choose_bit_indices,
    create_gallery,
    dump_gallery,
    flip_bit,
    run_flip_trial,
)
from typer.testing import CliRunner

from gaitsdk import (
    Conflict,
    Gallery,
    GalleryNotFound,
    StoreError,
    StoreUnavailable,
    check_gallery,
    repair_gallery,
)
from gaitsdk.cli import app
from gaitsdk.stores.schema import compute_checksum

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("repair") / "original.gallery"
    create_gallery(path)
    return path


@pytest.fixture(scope="module")
def expected(original):
    return dump_gallery(original)


@pytest.fixture
def path(original, tmp_path):
    return Path(shutil.copy(original, tmp_path / "source.gallery"))


@pytest.fixture
def output(tmp_path):
    return tmp_path / "repaired.gallery"


def execute_sql(path, sql, *values):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql, values).fetchall()


def get_root_offset(path, table_name):
    ((page_number,),) = execute_sql(path, "SELECT rootpage FROM sqlite_master WHERE name = ?", table_name)
    return (page_number - 1) * PAGE_SIZE


def write_at(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def assert_no_sample_changed(repaired, expected, report):
    for sample_id, (name, *values, _) in repaired.samples.items():
        expected_name, *expected_values, _ = expected.samples[sample_id]
        assert values == expected_values
        assert name in (expected_name, *report.generated_names) or (
            name is None and sample_id in report.unassigned_sample_ids
        )


def test_intact_gallery_passes_check_and_is_copied_unchanged(path, output, expected):
    image = path.read_bytes()
    check = check_gallery(path)
    assert (check.problems, check.format_version, check.sample_count) == ((), 2, len(expected.samples))
    report = repair_gallery(path, output)
    assert (report.is_complete, report.problems, report.lost_sample_count) == (True, (), 0)
    assert dump_gallery(output) == expected
    assert path.read_bytes() == image
    assert ERASED_NAME.encode() not in output.read_bytes()
    assert sys.platform == "win32" or output.stat().st_mode & 0o777 == 0o600


def test_random_bit_flips_are_detected_and_repaired(original, expected, tmp_path):
    image, outcomes = original.read_bytes(), Counter()
    for bit_index in choose_bit_indices(image, 100, seed=1):
        outcomes += run_flip_trial(image, expected, bit_index, tmp_path, repair_all=True)
    assert outcomes["StoreError"] > 20


@pytest.mark.parametrize("byte_offset", [0, 16, 20, 31, 63, 68, 100, 104, PAGE_SIZE - 30])
def test_repair_survives_flip_in_header_or_schema(original, expected, tmp_path, byte_offset):
    for bit in (0, 3):
        outcomes = run_flip_trial(
            original.read_bytes(), expected, 8 * byte_offset + bit, tmp_path, repair_all=True
        )
        assert outcomes["repaired completely"] == 1


@pytest.mark.parametrize(
    ("text", "table_name"),
    [("Zoë", "gaitsdk_people"), ("simulated", "gaitsdk_state"), ("recording-2", "gaitsdk_samples")],
)
def test_flipped_row_is_named_and_corrected(path, output, expected, text, table_name):
    image = path.read_bytes()
    path.write_bytes(flip_bit(image, 8 * image.rindex(text.encode()) + 7))
    assert f"of {table_name} has one flipped bit" in check_gallery(path).problems[0]
    assert repair_gallery(path, output).is_complete
    assert dump_gallery(output) == expected


@pytest.mark.parametrize("text", [b"TEXT", b"attachments BLOB", b"gaitsdk_index"])
def test_check_detects_flip_in_table_definition(path, text):
    image = path.read_bytes()
    path.write_bytes(flip_bit(image, 8 * image.index(text)))
    assert not check_gallery(path).is_intact


def test_check_verifies_payloads(path, output, expected):
    image = path.read_bytes()
    path.write_bytes(flip_bit(image, 8 * image.index(expected.attachments[1][1])))
    assert (
        "Attachments with a corrupt payload or a missing owner are omitted: 1, 3."
        in check_gallery(path).problems
    )
    assert not repair_gallery(path, output).is_complete
    assert dump_gallery(output) == expected._replace(attachments={2: expected.attachments[2]})


def test_lost_name_is_replaced_by_generated_name(path, output, expected):
    write_at(path, path.read_bytes().index("Zoë".encode()), b"Max!")
    report = repair_gallery(path, output)
    assert (report.is_complete, report.generated_names) == (False, ("recovered-identity-9",))
    assert dump_gallery(output).samples == {
        sample_id: ("recovered-identity-9" if name == "Zoë" else name, *values)
        for sample_id, (name, *values) in expected.samples.items()
    }


def test_samples_with_lost_moves_are_left_unassigned(path, output, expected):
    moved_ids = tuple(row[0] for row in execute_sql(path, "SELECT id FROM gaitsdk_moves ORDER BY id"))
    write_at(path, get_root_offset(path, "gaitsdk_moves"), bytes(PAGE_SIZE))
    report = repair_gallery(path, output)
    assert (report.unassigned_sample_ids, report.lost_sample_count) == (moved_ids, 0)
    assert_no_sample_changed(dump_gallery(output), expected, report)


def test_loss_of_any_page_changes_no_sample_silently(original, path, output, expected):
    image = original.read_bytes()
    for offset in range(0, len(image), PAGE_SIZE):
        path.write_bytes(image[:offset] + bytes(PAGE_SIZE) + image[offset + PAGE_SIZE :])
        report = repair_gallery(path, output, overwrite=True)
        repaired = dump_gallery(output)
        assert_no_sample_changed(repaired, expected, report)
        assert report.is_complete == (repaired == expected)
        lost_ids = expected.samples.keys() - repaired.samples.keys()
        assert all(expected.samples[i][1] in image[offset : offset + PAGE_SIZE] for i in lost_ids)


def test_truncated_file_keeps_every_remaining_sample(original, path, output, expected):
    image = original.read_bytes()
    size = max(image.index(sample[1]) for sample in expected.samples.values()) - 1000
    path.write_bytes(image[:size])
    report = repair_gallery(path, output)
    repaired = dump_gallery(output)
    remaining_ids = {i for i, sample in expected.samples.items() if sample[1] in image[: size - 80]}
    assert remaining_ids <= repaired.samples.keys()
    assert report.lost_sample_count == len(expected.samples) - len(repaired.samples) > 0
    assert_no_sample_changed(repaired, expected, report)


def test_pages_past_declared_size_do_not_restore_erased_samples(path, output):
    old_image = path.read_bytes()
    with Gallery(path) as gallery:
        gallery.remove("Zoë")
    expected = dump_gallery(path)
    path.write_bytes(path.read_bytes() + old_image[PAGE_SIZE:])
    assert repair_gallery(path, output).is_complete
    assert dump_gallery(output) == expected


def test_outdated_page_does_not_restore_erased_sample(path, output, expected):
    old_image = path.read_bytes()
    offset = old_image.index(expected.samples[20][1]) // PAGE_SIZE * PAGE_SIZE
    with Gallery(path) as gallery:
        gallery.remove_samples([20])
    write_at(path, offset, old_image[offset : offset + PAGE_SIZE])
    repair_gallery(path, output)
    assert dump_gallery(output).samples == {i: s for i, s in expected.samples.items() if i != 20}


def test_stale_move_in_unallocated_space_is_ignored(path, output):
    offset = get_root_offset(path, "gaitsdk_moves")
    old_page = path.read_bytes()[offset : offset + PAGE_SIZE]
    with Gallery(path) as gallery:
        gallery.assign([4, 16], "Zoë")
    expected = dump_gallery(path)
    write_at(path, offset + 4096, old_page[-1024:])
    # Moves the start of the content area down by 4096 bytes, so that it includes the stale rows.
    path.write_bytes(flip_bit(path.read_bytes(), 8 * (offset + 5) + 4))
    assert repair_gallery(path, output).is_complete
    assert dump_gallery(output) == expected


def test_hot_journal_is_rolled_back_first(path, output, expected):
    script = (
        "import os, sqlite3, sys; connection = sqlite3.connect(sys.argv[1]); "
        "connection.execute('PRAGMA cache_size = 1'); "
        "connection.execute('UPDATE gaitsdk_samples SET vector = zeroblob(20000)'); os._exit(0)"
    )
    image = path.read_bytes()
    subprocess.run([sys.executable, "-c", script, path], check=True)
    assert path.read_bytes() != image
    assert repair_gallery(path, output).problems == ()
    assert dump_gallery(output) == expected


def test_commits_in_wal_are_read(path, output):
    with closing(sqlite3.connect(path)) as connection, Gallery(path) as gallery:
        connection.execute("PRAGMA journal_mode = WAL")
        gallery.remove("Zoë")
        assert repair_gallery(path, output).is_complete
    assert "Zoë" not in dump_gallery(output).identities


def test_check_keeps_locks_of_open_gallery(path):
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('BEGIN IMMEDIATE')"
    with Gallery(path) as gallery, gallery.transaction():
        assert check_gallery(path).is_intact
        result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert "locked" in result.stderr


def test_locked_file_is_not_reported_as_corrupt(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreUnavailable):
            check_gallery(path, timeout=0)


def test_newer_format_is_refused(path, output):
    ((*values, _),) = execute_sql(path, "SELECT * FROM gaitsdk_state")
    values[12] = 3
    execute_sql(path, "UPDATE gaitsdk_state SET format = 3, checksum = ?", compute_checksum(values))
    execute_sql(path, "PRAGMA user_version = 3")
    with pytest.raises(StoreError, match="format 3"):
        repair_gallery(path, output)
    execute_sql(path, "ALTER TABLE gaitsdk_state ADD COLUMN added TEXT")
    execute_sql(path, "UPDATE gaitsdk_state SET added = 'value'")
    with pytest.raises(StoreError, match="format 3"):
        repair_gallery(path, output)
    assert not output.exists()


def test_invalid_paths_are_refused(path, output):
    with pytest.raises(Conflict):
        repair_gallery(path, path, overwrite=True)
    with pytest.raises(GalleryNotFound):
        repair_gallery(output, output.with_name("other.gallery"))
    execute_sql(output, "CREATE TABLE other AS SELECT 1, 2")
    with pytest.raises(Conflict):
        repair_gallery(path, output)
    with pytest.raises(StoreError, match="not a gaitsdk gallery"):
        check_gallery(output)


def test_format_1_file_is_recovered_despite_flips(tmp_path, output):
    path = Path(shutil.copy(DATA_DIRECTORY / "format-1.sqlite", tmp_path))
    image = path.read_bytes()
    assert (check_gallery(path).problems, check_gallery(path).format_version) == ((), 1)
    expected = dump_gallery(path)
    path.write_bytes(flip_bit(image, 0))
    assert repair_gallery(path, output).is_complete
    assert dump_gallery(output) == expected
    for bit_index in choose_bit_indices(image, 60, seed=0):
        path.write_bytes(flip_bit(image, bit_index))
        repair_gallery(path, output, overwrite=True)
        with Gallery(output, model="default") as gallery:
            sample_count = len(gallery.unsure()) + sum(len(gallery.samples(n)) for n in gallery.identities())
        assert sample_count >= len(expected.samples) - 1


def test_commands_recover_file_with_missing_identity(tmp_path, output):
    """Format 1 could commit samples without their identity when an interrupted write was retried."""
    path = shutil.copy(DATA_DIRECTORY / "format-1-interrupted.sqlite", tmp_path)

    def run_command(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        return result.exit_code, result.stdout

    exit_code, text = run_command("check", path)
    assert exit_code == 8
    assert "can recover 8 samples" in text
    exit_code, text = run_command("repair", path, output, "--json")
    assert (exit_code, json.loads(text)["generated_names"]) == (8, ["recovered-identity-4"])
    names = [sample[0] for _, sample in sorted(dump_gallery(output).samples.items())]
    assert names == ["bo", "ada", "bo", "bo", "cy", "cy", *["recovered-identity-4"] * 2]
    exit_code, text = run_command("check", output, "--json")
    assert (exit_code, json.loads(text)["is_intact"]) == (0, True)
    assert run_command("repair", path, output)[0] == 5


def test_empty_gallery_is_intact(tmp_path, output):
    Gallery(path := tmp_path / "empty.gallery").close()
    assert check_gallery(path).is_intact
    assert repair_gallery(path, output).is_complete


def test_database_is_checked_and_repaired(postgres, output):
    import psycopg

    create_gallery(postgres)
    expected = dump_gallery(postgres)
    assert check_gallery(postgres).problems == ()
    with psycopg.connect(postgres) as connection:
        connection.execute("UPDATE gaitsdk_moves SET person = person # 1 WHERE id = 4")
        connection.execute(
            "UPDATE gaitsdk_samples SET vector = %s WHERE id = 20", [np.ones(16, "f4").tobytes()]
        )
    assert "Row 20 of gaitsdk_samples is corrupt." in check_gallery(postgres).problems
    assert repair_gallery(postgres, output).lost_sample_count == 1
    del expected.samples[20]
    assert dump_gallery(output) == expected
