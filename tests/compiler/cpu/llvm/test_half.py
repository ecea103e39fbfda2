import numpy as np
import pytest

import labkit as ti
from labkit.compiler.schedule.cpu_target import Target, host
from labkit.runtime.cpu import executable


@pytest.mark.skipif(not host().has("sse2"), reason="needs an x86 processor")
def test_halves_convert_as_in_numpy_without_f16c(monkeypatch):
    monkeypatch.setattr(executable, "host", lambda: Target(host().triple, "x86-64", "+sse2"))

    @ti.kernel
    def convert(source: ti.types.ndarray(), target: ti.types.ndarray()):
        for i in source:
            target[i] = source[i]

    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = np.unique(halves[np.isfinite(halves)]).astype(np.float32)
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520, 65536, 1e30, 1e-40]))
    beside = [np.nextafter(ties, np.float32(end)) for end in (-np.inf, np.inf)]
    singles = np.concatenate([halves.astype(np.float32), ties, *beside])
    doubles = np.concatenate([np.nextafter(ties.astype(np.float64), end) for end in (-np.inf, np.inf)])
    for source, dtype in ((halves, np.float32), (singles, np.float16), (doubles, np.float16)):
        got = np.zeros(len(source), dtype)
        convert(source, got)
        with np.errstate(all="ignore"):
            want = source.astype(dtype)
        np.testing.assert_array_equal(got, want)
        assert (np.signbit(got) == np.signbit(want)).all()
