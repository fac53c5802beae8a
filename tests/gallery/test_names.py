import unicodedata

import numpy as np
import pytest

from gaitsdk import Conflict, Gallery, NotFound
from gaitsdk.state import mutations

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "Zoë Moss") for form in ("NFC", "NFD"))
LOOKALIKES = [COMPOSED, DECOMPOSED, "Zoë\N{NO-BREAK SPACE}Moss", " Zoë  Moss\N{ZERO WIDTH SPACE}"]
VECTORS = np.eye(8)


@pytest.mark.parametrize("first", LOOKALIKES)
def test_lookalikes_name_one_identity_under_its_first_spelling(first):
    gallery = Gallery()
    gallery.add(VECTORS[:2], [first, "zoë moss"])
    gallery.add(VECTORS[2:6], LOOKALIKES)
    assert gallery.identities() == [first, "zoë moss"]
    assert [len(gallery.samples(name)) for name in LOOKALIKES] == [5] * 4
    with pytest.raises(Conflict):
        gallery.rename("zoë moss", DECOMPOSED)
    gallery.rename(DECOMPOSED, COMPOSED)
    assert gallery.identities()[0] == COMPOSED
    gallery.remove(DECOMPOSED)
    with pytest.raises(NotFound):
        gallery.samples(first)


def test_lookalikes_that_were_stored_apart_stay_reachable(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, Gallery(tmp_path / "g") as gallery:
        patch.setattr(mutations, "compute_name_key", str)
        gallery.add(VECTORS[:3], [COMPOSED, DECOMPOSED, DECOMPOSED])
    with Gallery(tmp_path / "g") as gallery:
        assert [len(gallery.samples(name)) for name in (COMPOSED, DECOMPOSED)] == [1, 2]
        gallery.merge(DECOMPOSED, COMPOSED)
        assert (gallery.identities(), len(gallery.samples(DECOMPOSED))) == ([COMPOSED], 3)
