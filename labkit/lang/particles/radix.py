"""A stable radix sort in the kernel language, so that it runs wherever the fields are.

Each thread takes one chunk of the keys in order. That needs no atomic, and gives one result on any back end.
"""

from labkit.base.scalars import i32, u32
from labkit.lang.fields.ndarray import Ndarray, ndarray
from labkit.lang.frontend.intrinsics import atomic_max, loop_config
from labkit.lang.kernels.annotations import Array, Index, Template
from labkit.lang.kernels.kernel import Kernel
from labkit.lang.values.functions import cast
from labkit.runtime import config

_MOST_DIGIT_BITS = 11
_SHORTEST_CHUNK = 256
_GPU_CHUNKS, _WARP = 4096, 32


def sort_by_key(keys: Ndarray, values: Ndarray, largest: int) -> tuple[Ndarray, Ndarray]:
    """Return both arrays sorted by key, overwriting the inputs. Keys are unsigned, and at most `largest`."""
    (count,), bits = keys.shape, largest.bit_length()
    if not bits:
        return keys, values
    passes = -(-bits // _MOST_DIGIT_BITS)
    digit_bits, (chunks, length, group) = -(-bits // passes), _chunking(count)
    cursors, starts = ndarray(i32, (chunks, 1 << digit_bits)), ndarray(i32, 1 << digit_bits)
    other_keys, other_values = ndarray(keys.dtype, count), ndarray(i32, count)
    for shift in range(0, bits, digit_bits):
        _sort_by_digit(keys, values, other_keys, other_values, cursors, starts, shift, length, group)
        keys, values, other_keys, other_values = other_keys, other_values, keys, values
    return keys, values


def iota(count: int) -> Ndarray:
    """A new array of the numbers from 0 to below `count`."""
    _number(made := ndarray(i32, count))
    return made


def ranks_among_equals(keys: Ndarray) -> tuple[Ndarray, int]:
    """For each of some sorted keys, the number of equal keys before it; and the largest such number."""
    (count,) = keys.shape
    ranks = ndarray(u32, count)
    return ranks, _rank(keys, ranks, *_chunking(count))


def _chunking(count: int) -> tuple[int, int, int]:
    """How many chunks there are, their length, and how many are handed out together."""
    settings = config.current()
    most, group = (_GPU_CHUNKS, _WARP) if settings.on_gpu else (2 * settings.options.threads, 1)
    length = max(-(-count // most), _SHORTEST_CHUNK)
    return -(-count // length), length, group


@Kernel
def _sort_by_digit(
    keys: Array,
    values: Array,
    new_keys: Array,
    new_values: Array,
    cursors: Array,
    starts: Array,
    shift: Index,
    length: Index,
    group: Template,
) -> None:
    chunks, digits = cursors.shape
    loop_config(block_dim=group)
    for chunk in range(chunks):
        for digit in range(digits):
            cursors[chunk, digit] = 0
        for k in range(chunk * length, min((chunk + 1) * length, keys.shape[0])):
            digit = cast(keys[k] >> shift, i32) & (digits - 1)
            cursors[chunk, digit] = cursors[chunk, digit] + 1
    for digit in range(digits):
        earlier = 0
        for chunk in range(chunks):
            cursors[chunk, digit], earlier = earlier, earlier + cursors[chunk, digit]
        starts[digit] = earlier
    smaller = 0
    loop_config(serialize=True)
    for digit in range(digits):
        starts[digit], smaller = smaller, smaller + starts[digit]
    loop_config(block_dim=group)
    for chunk in range(chunks):
        for k in range(chunk * length, min((chunk + 1) * length, keys.shape[0])):
            key = keys[k]
            digit = cast(key >> shift, i32) & (digits - 1)
            cursor = cursors[chunk, digit]
            cursors[chunk, digit], place = cursor + 1, starts[digit] + cursor
            new_keys[place], new_values[place] = key, values[k]


@Kernel
def _rank(keys: Array, ranks: Array, chunks: Index, length: Index, group: Template) -> Index:
    highest = 0
    loop_config(block_dim=group)
    for chunk in range(chunks):
        begin = chunk * length
        first, last, most = 0, begin, 0
        while first < last:  # The run of equal keys may have begun in an earlier chunk.
            middle = (first + last) >> 1
            if keys[middle] < keys[begin]:
                first = middle + 1
            else:
                last = middle
        for k in range(begin, min(begin + length, keys.shape[0])):
            if keys[k] != keys[first]:
                first = k
            ranks[k], most = cast(k - first, u32), max(most, k - first)
        atomic_max(highest, most)
    return highest


@Kernel
def _number(target: Array) -> None:
    for k in target:
        target[k] = k
