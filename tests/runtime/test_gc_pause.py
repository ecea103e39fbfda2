import gc
import weakref

from labkit.runtime.gc_pause import collection_paused


class Cycle:
    def __init__(self):
        self.itself = self


def make_garbage():
    with collection_paused():
        for _ in range(3 * gc.get_threshold()[0]):
            Cycle()


def test_a_compilation_collects_only_what_is_young():
    gc.freeze()  # A full collection is due once the old generation has grown by a quarter: from nothing.
    gc.collect()
    for _ in range(gc.get_threshold()[2] + 1):
        gc.collect(1)
    searched = []
    gc.callbacks.append(lambda phase, info: searched.append(info["generation"]))
    try:
        make_garbage()
        make_garbage()
    finally:
        gc.callbacks.pop()
        gc.unfreeze()
    assert set(searched) == {0}
    assert gc.isenabled()


def test_a_program_that_only_compiles_still_frees_older_garbage():
    gc.collect()
    older = Cycle()
    make_garbage()
    watched = weakref.ref(older)
    del older
    for _ in range(50):
        make_garbage()
    assert watched() is None


def test_a_collector_that_the_user_switched_off_stays_off():
    gc.disable()
    try:
        make_garbage()
        assert not gc.isenabled()
    finally:
        gc.enable()
