import random

import pytest

from labkit.compiler.options import Options
from labkit.compiler.pipeline import OPTIMIZATIONS
from labkit.runtime import config
from labkit.runtime.config import Config
from tests.compiler.random_kernels import random_case, random_plan


@pytest.mark.parametrize("seed", range(24))
def test_cuda_code_means_what_the_unoptimized_ir_means(cuda, seed):
    rng = random.Random(seed)
    without = frozenset(rng.sample(OPTIMIZATIONS, rng.choice([0, 0, 1, 2])))
    options = Options(plan=random_plan(rng), without=without)
    with config.using(Config("interpreter")):
        want = random_case(seed, 0, optimize=False).run(config.current())
    assert random_case(seed, seed + 1, optimize=True).run(Config("cuda", options=options)) == want
