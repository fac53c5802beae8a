"""Files of format 1, which that format's release wrote from simulated data with `fill_gallery`.

Every later version must read these files. test_migration.py tests the first write to one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gaitsdk import Retention

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
SETTINGS = {"embedder": "simulated", "target_fpir": 0.02, "retention": Retention(max_samples=50)}


def create_vector(index, visit_index):
    """Multiples of 1/16, which are exact on every platform."""
    vector = np.arange(16) * (visit_index + 3) * (index + 5) % 7 / 16
    vector[index] = 4
    return vector.astype(np.float32)


def fill_gallery(gallery):
    for index in range(10):
        gallery.add(
            [create_vector(index, visit_index) for visit_index in range(3)],
            f"p{index}",
            time=1_700_000_000 + index,
        )
    details = {"time": 1_700_000_100.5, "metadata": {"door": "Süd"}, "recording": "r1"}
    gallery.enroll(create_vector(2, 3), exclude="p3", **details)
    gallery.enroll(create_vector(12, 0), exclude=gallery.identities(), time=0)
    gallery.rename("p0", "Zoë")
    gallery.merge("p8", into="p7")
    gallery.remove("p9")
    gallery.assign(4, "p5")


@pytest.fixture(params=["gallery", "export"])
def stored(request, sqlite, open_gallery):
    if request.param == "gallery":
        return open_gallery(shutil.copy(DATA_DIRECTORY / "format-1.sqlite", sqlite))
    gallery = open_gallery(sqlite, **SETTINGS)
    gallery.import_from(DATA_DIRECTORY / "format-1.npz")
    return gallery


def test_samples_and_settings_are_complete(stored):
    assert stored.identities() == ["Zoë", *(f"p{index}" for index in range(1, 8)), "person-11"]
    assert (stored.embedder_name, stored.target_fpir, stored.retention) == tuple(SETTINGS.values())
    assert [sample.id for sample in stored.samples("p8")] == [22, 23, 24, 25, 26, 27]
    assert (stored.sample(4).identity, stored.sample(4).embedding.tolist()) == (
        "p5",
        create_vector(1, 0).tolist(),
    )
    enrolled = stored.sample(31)
    assert (enrolled.identity, enrolled.time, enrolled.labelled_by_user) == ("p2", 1_700_000_100.5, False)
    assert (enrolled.metadata, enrolled.recording) == ({"door": "Süd"}, "r1")


def test_decisions_and_ids_continue(stored):
    assert stored.identify(create_vector(3, 4)).candidates[0].identity == "p3"
    decision = stored.enroll(create_vector(13, 0), exclude=stored.identities())
    assert (decision.identity, decision.sample_id) == ("person-12", 33)
