"""Implausible and expired values of `time`."""

import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from support.interrupt_trials import FORMAT_1_FILE

from gaitsdk import Gallery, InvalidArgument, Retention

VECTORS = np.random.default_rng(0).standard_normal((2, 16), np.float32)
NOW = time.time()
WRITES = {
    "add": lambda gallery, value: gallery.add(VECTORS, "ada", time=value),
    "add with a list": lambda gallery, value: gallery.add(VECTORS, "ada", time=[NOW, value]),
    "add with an array": lambda gallery, value: gallery.add(VECTORS, "ada", time=np.array([NOW, value])),
    "enroll": lambda gallery, value: gallery.enroll(VECTORS[0], time=value),
    "enroll_many": lambda gallery, value: gallery.enroll_many(VECTORS, time=value),
    "enroll_many with a list": lambda gallery, value: gallery.enroll_many(VECTORS, time=[NOW, value]),
}
IMPLAUSIBLE_TIMES = {
    "zero": 0,
    "negative": -1.0,
    "monotonic after an hour": 3600.5,
    "monotonic after three years": 3 * 365 * 86400.0,
    "milliseconds": NOW * 1e3,
    "nanoseconds": time.time_ns(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("value", IMPLAUSIBLE_TIMES.values(), ids=IMPLAUSIBLE_TIMES)
def test_implausible_time_is_refused(write, value):
    with Gallery() as gallery:
        with pytest.raises(InvalidArgument, match="time"):
            write(gallery, value)
        assert (len(gallery), gallery.unsure()) == (0, [])


@pytest.mark.parametrize("value", [datetime(2005, 1, 1, tzinfo=UTC).timestamp(), NOW, NOW + 3600])
def test_plausible_time_is_stored(value):
    with Gallery() as gallery:
        assert gallery.sample(gallery.enroll(VECTORS[0], time=value).sample_id).time == value


@pytest.mark.parametrize("suffix", [".sqlite", ".npz"])
def test_stored_implausible_time_is_imported(suffix, location, open_gallery, tmp_path):
    gallery = open_gallery(location, embedder="simulated")
    gallery.import_from(FORMAT_1_FILE.with_suffix(suffix))
    gallery.save(tmp_path / "copy.gallery")
    for stored in (gallery, open_gallery(tmp_path / "copy.gallery")):
        assert stored.samples("person-11")[0].time == 0


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_expired_time_is_refused(write):
    with Gallery(retention=Retention(max_age=timedelta(days=1), include_labelled=True)) as gallery:
        with pytest.raises(InvalidArgument, match="max_age"):
            write(gallery, NOW - 2 * 86400)
        assert (len(gallery), gallery.unsure()) == (0, [])
        write(gallery, NOW - 3600)
        assert len(gallery) > 0


def test_expired_time_is_stored_if_retention_exempts_labelled_samples():
    with Gallery(retention=Retention(max_age=60)) as gallery:
        (sample_id,) = gallery.add(VECTORS[0], "ada", time=NOW - 3600)
        assert gallery.apply_retention() == []
        assert gallery.sample(sample_id).identity == "ada"


def test_datetime_is_accepted_in_any_year_unless_expired():
    value = datetime.fromtimestamp(3600, UTC)
    with Gallery() as gallery:
        assert gallery.sample(gallery.enroll(VECTORS[0], time=value).sample_id).time == 3600
    with Gallery(retention=Retention(max_age=60)) as gallery, pytest.raises(InvalidArgument, match="max_age"):
        gallery.enroll(VECTORS[0], time=value)
