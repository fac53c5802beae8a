"""Files of format 2, written from simulated data by `write_files`. Later versions must read these files."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gaitsdk import Gallery, Retention
from gaitsdk.state import mutations
from gaitsdk.state.records import ChangeSet

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
RETENTION = Retention(max_samples=50, max_unsure_samples=20, max_automatic_identities=30)
SETTINGS = {"embedder": "simulated", "target_fpir": 0.02, "retention": RETENTION}
TIME, PAYLOAD = 1_700_000_000, bytes(range(256))


def create_vector(identity_index, visit_index):
    """Multiples of 1/16, which are exact on every platform."""
    vector = np.arange(16) * (visit_index + 3) * (identity_index + 5) % 7 / 16
    vector[identity_index] = 4
    return vector.astype(np.float32)


def write_files(directory):
    with Gallery(directory / "format-2.sqlite", **SETTINGS) as gallery:
        for index in range(10):
            vectors = [create_vector(index, visit_index) for visit_index in range(3)]
            gallery.add(vectors, f"p{index}", time=TIME + index, source=["door", "Süd", None])
        details = {"time": TIME + 100.5, "metadata": {"door": "Süd"}, "recording": "r1", "source": "gate"}
        gallery.enroll(create_vector(2, 3), exclude="p3", **details)
        gallery.enroll(create_vector(12, 0), exclude=gallery.identities(), time=TIME)

        def plan_attachments():
            # A kind that no feature interprets, so that only the storage format is tested.
            state, change = gallery._manager.state, ChangeSet()
            arguments = state, change, "example", TIME
            parent_id = mutations.append_attachment(
                *arguments, sample_id=1, header=b"sample", payload=PAYLOAD
            )
            mutations.append_attachment(*arguments, parent_id=parent_id, header=b"child")
            mutations.append_attachment(*arguments, identity_id=3, header=b"identity")
            mutations.append_attachment(*arguments, sample_id=30, header=b"erased", payload=b"erased")
            return change, None

        gallery._manager.write(plan_attachments)
        gallery.rename("p0", "Zoë")
        gallery.merge("p8", into="p7")
        gallery.remove("p9")
        gallery.assign(4, "p5")
        gallery.export(directory / "format-2.npz")


@pytest.fixture(params=["gallery", "export"])
def stored(request, sqlite, open_gallery):
    if request.param == "gallery":
        return open_gallery(shutil.copy(DATA_DIRECTORY / "format-2.sqlite", sqlite))
    gallery = open_gallery(sqlite, **SETTINGS)
    gallery.import_from(DATA_DIRECTORY / "format-2.npz")
    return gallery


def test_samples_and_settings_are_complete(stored):
    assert stored.identities() == ["Zoë", *(f"p{index}" for index in range(1, 8)), "person-11"]
    assert (stored.embedder_name, stored.target_fpir, stored.retention) == tuple(SETTINGS.values())
    assert [sample.id for sample in stored.samples("p8")] == [22, 23, 24, 25, 26, 27]
    assert [sample.source for sample in stored.samples("Zoë")] == ["door", "Süd", None]
    assert stored.sample(4).identity == "p5"
    assert np.array_equal(stored.sample(4).embedding, create_vector(1, 0))
    enrolled = stored.sample(31)
    assert (enrolled.identity, enrolled.time, enrolled.labelled_by_user) == ("p2", TIME + 100.5, False)
    assert (enrolled.metadata, enrolled.recording, enrolled.source) == ({"door": "Süd"}, "r1", "gate")


def test_attachments_are_complete(stored):
    attachments = stored._manager.state.attachments.find("kind", "example")
    assert [(a.header, a.sample_id, a.identity_id, a.parent_id) for a in attachments] == [
        (b"sample", 1, None, None),
        (b"child", None, None, attachments[0].id),
        (b"identity", None, 3, None),
    ]
    assert stored._manager.read_payloads(attachments) == {attachments[0].id: PAYLOAD}


def test_decisions_and_ids_continue(stored):
    assert stored.identify(create_vector(3, 4)).candidates[0].identity == "p3"
    decision = stored.enroll(create_vector(13, 0), exclude=stored.identities())
    assert (decision.identity, decision.sample_id) == ("person-12", 33)
