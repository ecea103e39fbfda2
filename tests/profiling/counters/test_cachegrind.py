import shutil

import pytest

from benchmarks.counters_cachegrind import cachegrind_misses, model_misses


@pytest.mark.skipif(not (shutil.which("valgrind") and shutil.which("gcc")), reason="needs valgrind and gcc")
@pytest.mark.parametrize("name", ["transpose", "stencil", "random_gather", "matrix_product"])
def test_first_level_misses_agree_with_cachegrind(name):
    assert model_misses(name, 256) == pytest.approx(cachegrind_misses(name, 256), rel=0.05)
