"""Sparse trees. Many threads activate each block at once, which an emulator cannot show."""

import numpy as np

import labkit as ti
from labkit.diagnosis.comparison import running_on
from labkit.diagnosis.programs.data import field_of, whole_numbers


@ti.kernel
def scatter(x: ti.template(), keys: ti.template()):
    for i in keys:
        x[keys[i]] += 1


@ti.kernel
def census(x: ti.template()) -> tuple[ti.i32, ti.i64]:
    cells, checksum = 0, ti.i64(0)
    for i in x:
        cells += 1
        checksum += ti.i64(i) * x[i]
    return cells, checksum


def _life_cycle(x, node, keys):
    """Activates cells, frees some of the node's blocks, uses them again, and frees all."""

    @ti.kernel
    def thin():
        for block in node:
            if block % 3 == 0:
                ti.deactivate(node, block)

    results, keys = {}, field_of(keys)
    for turn, free in enumerate((thin, node.deactivate_all, thin)):
        scatter(x, keys)
        results[f"after activation {turn}"] = census(x)
        free()
        results[f"after deactivation {turn}"] = census(x)
    return results


def pointer_and_bitmasked(n):
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.i, n // 64)
    top.pointer(ti.i, 8).bitmasked(ti.i, 8).place(x)
    return _life_cycle(x, top, whole_numbers(n, 0, n))


def hash_table(n):
    x = ti.field(ti.i32)
    top = ti.root.hash(ti.i, 1 << 20)
    top.dense(ti.i, 4).place(x)
    return _life_cycle(x, top, whole_numbers(n, 0, 4000) * 1001)


def large_blocks(n):
    x = ti.field(ti.i32)
    top = ti.root.pointer(ti.i, 8)
    top.dense(ti.i, 2 * n).place(x)
    return _life_cycle(x, top, whole_numbers(n, 0, 16 * n))


def lists(n):
    x, keys = ti.field(ti.i32), field_of(whole_numbers(n, 0, 64))
    ti.root.dense(ti.i, 64).dynamic(ti.j, n // 16, chunk_size=8).place(x)

    @ti.kernel
    def collect():
        for key in range(32):
            x[2 * key].deactivate()
        for i in keys:
            x[keys[i]].append(i + 1)

    collect()
    first = x.to_numpy()
    x.parent().deactivate_all()
    collect()
    return {"lists": np.sort(first), "refilled": np.sort(x.to_numpy())}


def moving_tree(n):
    x, keys = ti.field(ti.i32), field_of(whole_numbers(n // 8, 0, n))
    ti.root.pointer(ti.i, n // 4).dense(ti.i, 8).place(x)
    scatter(x, keys)
    with running_on("cpu"):
        x[2 * n - 1] = 5
    scatter(x, keys)
    return {"cells": x.to_numpy()}


def block_local(n):
    a, b = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.pointer(ti.ij, (n // 256, 4)).dense(ti.ij, 8).place(a, b)
    a.from_numpy(whole_numbers(a.shape, 1, 1000))

    @ti.kernel
    def spread():
        ti.block_local(a, b)
        for i, j in a:
            if j < 31:
                b[i, j + 1] += a[i - 1, j] + a[i, j + 2]

    spread()
    return {"results": b.to_numpy()}
