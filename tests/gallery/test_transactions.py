import numpy as np
import pytest
from support.gallery_checks import dump_gallery

from gaitsdk import Conflict, NotFound


def apply_every_kind_of_write(gallery, generator):
    gallery.enroll_many(generator.draw(np.arange(15, 60)), metadata={"door": 1})
    gallery.merge("1", into="2")
    gallery.rename("2", "1")
    gallery.assign([13, 14, 15, 16], "ada")
    gallery.remove("1")
    gallery.add(generator.draw(70), "2")
    gallery.remove_samples([30, 81])
    gallery.resolve()


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_error_rolls_back_memory_and_store(gallery, location, open_gallery, generator, error):
    probes = generator.draw(np.arange(40))
    before, expected = dump_gallery(gallery), gallery.identify_many(probes)
    with pytest.raises(error), gallery.transaction():
        apply_every_kind_of_write(gallery, generator)
        assert "ada" in gallery
        raise error
    for copy in (gallery, open_gallery(location) if location else gallery):
        assert dump_gallery(copy) == before
        actual = copy.identify_many(probes)
        assert [d.probability for d in actual] == pytest.approx([d.probability for d in expected], abs=1e-4)


def test_others_see_transaction_only_when_it_ends(store, open_gallery, generator):
    gallery, other = open_gallery(store), open_gallery(store)
    generator.fill(gallery, 20)
    before = dump_gallery(other)
    with gallery.transaction():
        apply_every_kind_of_write(gallery, generator)
        assert dump_gallery(other) == before
    assert dump_gallery(other) == dump_gallery(open_gallery(store)) == dump_gallery(gallery) != before


def test_inner_transaction_fails_alone(gallery, location, open_gallery, generator):
    with gallery.transaction():
        gallery.add(generator.draw(50), "ada")
        with pytest.raises(NotFound), gallery.transaction():
            gallery.remove("ada")
            gallery.add(generator.draw(51), "bob")
            gallery.remove("eve")
        gallery.add(generator.draw(52), "cy")
    assert (open_gallery(location) if location else gallery).identities()[20:] == ["ada", "cy"]


def test_undoing_first_sample_frees_dimension(empty_gallery):
    with pytest.raises(RuntimeError), empty_gallery.transaction():
        empty_gallery.add([1, 2, 3], "ada")
        raise RuntimeError
    assert empty_gallery.dimension is None
    empty_gallery.add([1, 2], "ada")
    assert empty_gallery.dimension == 2


def test_closing_inside_transaction_is_refused(gallery):
    with gallery.transaction(), pytest.raises(Conflict):
        gallery.close()
    assert len(gallery) == 20
