"""Arithmetic, dense fields, atomics and control flow."""

import contextlib
import io

import numpy as np

import labkit as ti
from labkit.diagnosis.programs.data import field_of, uniform, whole_numbers


def integers(n):
    x, out = field_of(whole_numbers(n, -(2**31), 2**31)), ti.Vector.field(8, ti.i64, n)

    @ti.kernel
    def compute():
        for i in x:
            a, b = x[i], x[n - 1 - i] >> 20 | 1
            wide, narrow = ti.i64(a) * a * a, ti.i8(a) * ti.i8(b)
            out[i] = [
                a * a,
                a // b,
                a % b,
                a << (b & 31),
                ti.u32(a) >> 3,
                wide // b,
                narrow,
                ti.math.popcnt(a),
            ]

    compute()
    return {"results": out.to_numpy()}


def exact_floats(n):
    values = uniform(n, -1e3, 1e3)
    values[:6] = 1e-42, 3e38, -3e38, np.inf, -np.inf, np.nan
    x, out = field_of(values), ti.Vector.field(8, ti.f64, n)

    @ti.kernel
    def compute():
        for i in x:
            a, b = x[i], x[n - 1 - i]
            half, wide = ti.f16(a) * ti.f16(b / 64), ti.f64(a) / b
            out[i] = [a * b + a, a / b, ti.sqrt(abs(a)), ti.floor(a), half, wide, ti.i32(a), ti.i64(wide)]

    compute()
    return {"results": out.to_numpy()}


def maths(n):
    x, out = field_of(uniform(n, 0.1, 0.9)), ti.Vector.field(8, ti.f32, n)

    @ti.kernel
    def compute():
        for i in x:
            a = x[i]
            out[i][:4] = ti.sin(9 * a), ti.tan(a), ti.acos(a), ti.atan2(a, a - 0.5)
            out[i][4:] = ti.exp(a), ti.log(a), a ** (1 + a), ti.tanh(a)

    compute()
    return {"results": out.to_numpy()}


def layouts(n):
    shape = (n // 32, 32)
    blocked, z_order = ti.field(ti.i32), ti.field(ti.i16)
    ti.root.dense(ti.ij, (n // 256, 4)).dense(ti.ij, 8).place(blocked)
    ti.root.dense(ti.ij, shape).morton().place(z_order)
    apart = ti.Vector.field(2, ti.i32, shape, offset=(-3, 1), layout=ti.Layout.SOA)
    blocked.from_numpy(whole_numbers(shape, 0, 1000))
    z_order.fill(3)
    blocked[1, 2] = -7

    @ti.kernel
    def mix():
        for i, j in z_order:
            z_order[i, j] += ti.i16(blocked[i - 1, j] + blocked[i, j + 1])
        for i, j in apart:
            apart[i, j] = [z_order[i, j], i * j]

    mix()
    return {"cell": z_order[2, 2], "Morton": z_order.to_numpy(), "SoA": apart.to_numpy()}


def random_numbers(n):
    out = ti.Vector.field(3, ti.f64, n)

    @ti.kernel
    def draw():
        for i in out:
            out[i] += [ti.random(ti.f32), ti.random(ti.f64), ti.random(ti.i32)]

    draw()
    draw()
    return {"numbers": out.to_numpy()}


def reductions(n):
    x = field_of(uniform(n, -1, 2))

    @ti.kernel
    def reduce(count: ti.i32) -> tuple[ti.f32, ti.f32, ti.i32]:
        total, largest, positive = 0.0, 0.0, 0
        for i in range(count):
            total += x[i]
            ti.atomic_max(largest, x[i])
            positive += x[i] > 0
        return total, largest, positive

    sums, maxima, counts = zip(*map(reduce, (n, n - 33, 1, 0)), strict=True)
    return {"sums": sums, "maxima": maxima, "counts": counts}


def atomics(n):
    keys, tickets = field_of(whole_numbers(n, 0, 61)), ti.field(ti.i32, n)
    kinds = {"i32 +": ti.i32, "u8 +": ti.u8, "i64 ^": ti.i64, "f32 min": ti.f32, "f64 +": ti.f64}
    cells = {name: ti.field(dtype, 61) for name, dtype in kinds.items()}
    counts, narrow, bits, least, sums = cells.values()

    @ti.kernel
    def contend():
        for i in keys:
            key = keys[i]
            tickets[i] = ti.atomic_add(counts[key], 1)
            narrow[key] += ti.u8(i)
            bits[key] ^= ti.i64(i) << key % 40
            ti.atomic_min(least[key], -ti.f32(i))
            sums[key] += i

    contend()
    return {"old values": np.sort(tickets.to_numpy()), **{name: x.to_numpy() for name, x in cells.items()}}


def long_sums(n):
    few, many = ti.field(ti.f32, 3), ti.field(ti.f32, 1 << 18)

    @ti.kernel
    def scatter(count: ti.i32):
        for i in range(count):
            few[i % 3] += 0.1
            many[i % 2 * 999] += 0.125

    scatter(16 * n)
    return {"small field": few.to_numpy(), "large field": many.to_numpy()}


def recursion(n):
    out = ti.field(ti.i32, n)

    @ti.real_func
    def fibonacci(k: ti.i32) -> ti.i32:
        if k < 2:
            return k
        return fibonacci(k - 1) + fibonacci(k - 2)

    @ti.kernel
    def compute():
        for i in out:
            out[i] = fibonacci(i % 9)

    compute()
    return {"results": out.to_numpy()}


def prints_and_errors(n):
    x = ti.field(ti.i32, n)

    @ti.kernel
    def write(shift: ti.i32, divisor: ti.i32):
        for i in x:
            x[i + shift] = i // divisor
            if i == 5 and divisor > 1:
                print("cell", i, 0.5 * x[i])

    with contextlib.redirect_stdout(printed := io.StringIO()):
        for arguments in ((1, 1), (0, 0), (0, 2)):
            try:
                write(*arguments)
                ti.sync()
            except (IndexError, ZeroDivisionError) as error:
                print(error)
    return {"text": printed.getvalue(), "cells after the errors": x.to_numpy()}


def fused_launches(n):
    x, y = field_of(whole_numbers(n, 0, 1000)), ti.field(ti.i32, n)

    @ti.kernel
    def sweep(shift: ti.i32):
        for i in y:
            y[i] = x[i - 1] - x[i + 1]
        for i in x:
            x[i] = y[i] + shift

    with ti.fused():
        for shift in range(4):
            sweep(shift)
        midway = x[7]
        sweep(9)
    for first in range(3):  # On a GPU, the repeats are a graph.
        with ti.fused():
            for shift in range(first, first + 4):
                sweep(shift)
    return {"read inside the block": midway, "cells": x.to_numpy()}


def cooperating_threads(n):
    x, block = field_of(whole_numbers(n, 0, 1000)), ti.simt.block

    @ti.kernel
    def exchange():
        ti.loop_config(block_dim=256)
        for i in x:
            seen, thread = block.SharedArray(256, ti.i32), block.thread_idx()
            seen[thread] = x[i]
            block.sync()
            x[i] = seen[255 - thread] + ti.simt.warp.shfl_up_i32(ti.u32(0xFFFFFFFF), i, 3)

    exchange()
    return {"results": x.to_numpy()}
