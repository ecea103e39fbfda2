"""Decodes the words that the lab has read from the active cells of a sparse, quantized field."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labkit.layouts.placement import Level, Placement
from labkit.runtime import config, launch_hook
from labkit.runtime.storage.memory import Storage
from labkit.runtime.transfers import access

_SLAB = 1 << 16  # One size for all, so that one kernel serves every number of cells.


def decoded(placement: Placement, words: NDArray[Any], positions: NDArray[Any]) -> NDArray[Any]:
    """The field's values. `words` has the word of the cell at each row of `positions`."""
    assert placement.packing is not None
    word, cell = placement.packing.word, np.zeros(len(words), words.dtype)
    for axis, count in placement.word_extents:
        cell = cell * count + (positions[:, axis] % count).astype(words.dtype)
    words = words >> cell * placement.packing.member.bits
    packing = replace(placement.packing, word=replace(word, cells=1))
    row = Level(((0, _SLAB),), False, words.itemsize)
    slab = Placement(placement.dtype, (_SLAB,), (0,), (row,), 0, packing=packing)
    values = np.empty((-(-len(words) // _SLAB), _SLAB), placement.dtype.numpy)
    with launch_hook.observing(None), config.using(replace(config.current(), backend="cpu")):
        storage = Storage(_SLAB * words.itemsize)
        for start, out in zip(range(0, len(words), _SLAB), values, strict=True):
            access.from_arrays([(storage, slab.words)], [np.resize(words[start : start + _SLAB], _SLAB)])
            access.to_arrays([(storage, slab)], [out])
    return values.ravel()[: len(words)]
