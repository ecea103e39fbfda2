"""What the emulator cannot show, because it is serial, is asserted on the generated text."""

import linecache
import re

import pytest

import labkit as ti
from labkit.compiler.cuda import nvrtc
from tests.compiler.stages import options


def statements(code):
    return re.sub(r"(?m)^#line.*\n", "", code.cubin.source)


@pytest.mark.parametrize(
    ("dtype", "update", "spelling"),
    [
        (ti.f32, ti.atomic_add, "atomicAdd(&y_["),
        (ti.i64, ti.atomic_add, "atomicAdd((u64*)(&y_["),
        (ti.u32, ti.atomic_xor, "atomicXor(&y_["),
        (ti.i32, ti.atomic_min, "atomicMin(&y_["),
        (ti.f64, ti.atomic_max, "atomic_by_swap<Max>(&y_["),
        (ti.i32, ti.atomic_mul, "atomic_by_swap<Mul>(&y_["),
        (ti.u8, ti.atomic_add, "atomic_by_swap<Add>(&y_["),
    ],
)
def test_contended_updates_are_atomic_and_owned_ones_are_not(code_of, dtype, update, spelling):
    x, y = ti.field(dtype, 64), ti.field(dtype, 64)

    @ti.kernel
    def scatter():
        for i in x:
            update(x[i], dtype(3))
            update(y[i // 2], dtype(3))

    source = statements(code_of(scatter))
    assert spelling in source
    assert len(re.findall(r"y_\[", source)) == 1
    assert "x_[i] = " in source and "&x_" not in source


def test_the_header_swaps_with_a_real_atomic_and_fences_the_last_block():
    swap = nvrtc.header().partition("T atomic_by_swap(")[2].partition("\n}")[0]
    assert "atomicCAS(word" in swap and not re.search(r"\*(word|cell) =", swap)
    assert re.search(r"__threadfence\(\);\s+last = atomicInc.*\s+__threadfence\(\);", nvrtc.header())


def test_a_reduction_makes_one_atomic_after_the_warps_and_blocks_have_reduced(code_of):
    x, total = ti.field(ti.f32, 4096), ti.field(ti.f32, ())

    @ti.kernel
    def add_up():
        for i in x:
            total[None] += x[i]

    code = code_of(add_up)
    loop, _, after = statements(code).partition("share_block_total<Add")
    assert "atomic" not in loop and "PairSum partial" in loop
    assert re.search(r"if \(threadIdx.x == 0\) \{\s+atomicAdd\(&total_", after)


def test_a_thread_that_waits_for_another_uses_volatile_accesses_and_fences(cuda, code_of):
    ready, value = ti.field(ti.i32, 4), ti.field(ti.i32, 4)

    @ti.kernel
    def relay():
        ti.loop_config(block_dim=1)
        for i in range(4):
            if i > 0:
                while ready[i - 1] == 0:
                    pass
            value[i] = value[i - 1] + 1
            ready[i] = 1

    source = statements(code_of(relay))
    assert value.to_numpy().tolist() == [1, 2, 3, 4]
    assert re.search(r"store_volatile\(&value_.*\s+__threadfence\(\);\s+store_volatile\(&ready_", source)
    assert "load_volatile(&ready_" in source and "load_volatile(&value_" in source
    assert "__restrict__" not in source


@pytest.mark.parametrize("is_parallel", [True, False])
def test_a_cell_is_loaded_again_after_it_is_deactivated(code_of, is_parallel):
    """The tree's pointer clears it. Under `__restrict__`, NVRTC would keep the first value."""
    x, y = ti.field(ti.f32), ti.field(ti.f32, 64)
    cells = ti.root.bitmasked(ti.i, 64)
    cells.place(x)

    @ti.kernel
    def drain():
        ti.loop_config(serialize=not is_parallel)
        for i in range(64):
            before = x[i]
            ti.deactivate(cells, i)
            y[i] = before + x[i]

    source = statements(code_of(drain))
    assert source.count("load_volatile(&x_[") == 2 and "store_volatile(&tree_of_x_[" in source
    assert re.findall(r"__restrict__ (\w+)", source) == ["y_"]


def test_a_loop_on_its_own_cell_pays_for_no_fence(code_of):
    x = ti.field(ti.i32, 64)

    @ti.kernel
    def climb():
        for i in x:
            while x[i] < i:
                x[i] = x[i] + 3

    assert not re.search("volatile|fence", statements(code_of(climb)))


def test_each_statement_points_at_its_line_and_keeps_its_names(code_of):
    heat = ti.field(ti.f32, 64)

    @ti.kernel
    def cool(rate: ti.f32):
        for i in heat:
            for k in range(i):
                if k == 3:
                    continue
                if heat[i] < 0:
                    break
                heat[i] = heat[i] * rate

    source = code_of(cool, 0.5).cubin.source
    line = int(re.search(r"#line (\d+).*\n +heat_\[i\] = .* \* rate_;", source)[1])
    assert linecache.getline(__file__, line).strip() == "heat[i] = heat[i] * rate"
    assert f'"{__file__}"' in source
    assert "continue;" in source and "break;" in source and "goto" not in source


def test_the_users_text_stays_text(cuda, capsys):
    name = 'a"b\\\n#error injected ??/ é'
    source = """
@ti.kernel
def __global__(threadIdx: ti.i32, größe: ti.i32, 名: ti.i32, status: ti.i32) -> ti.i32:
    NULL, t, flat = threadIdx, größe, 名  # */ ??/ \\
    for _ in range(status):
        NULL += t + flat
    print('"); %s \\\\', NULL)
    return NULL
"""
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    namespace = {"ti": ti}
    exec(compile(source, name, "exec"), namespace)
    assert namespace["__global__"](1, 2, 3, 4) == 21
    assert capsys.readouterr().out == '"); %s \\ 21\n'


def test_the_listing_gives_registers_shared_memory_and_spills(program_of, needs_nvrtc):
    x, total = ti.Matrix.field(10, 10, ti.f32, 8), ti.field(ti.f32, ())

    @ti.kernel
    def crowded(n: ti.i32):
        ti.loop_config(block_dim=1024)  # That leaves each thread 64 registers.
        for i in x:
            m = x[i]
            for _ in range(n):
                m = m * m + 1
            x[i] = m
            total[None] += m[0, 0]

    program = program_of(crowded, 1)
    listing = program.executable.recipe.cuda_c()
    figures = re.search(r"task0: (\d+) registers, (\d+) bytes of shared memory, (\d+) bytes spilled", listing)
    registers, shared, spilled = map(int, figures.groups())
    assert 0 < registers <= 64 and shared >= 32 * 8 and spilled > 0


@pytest.mark.parametrize("dtype", [ti.f32, ti.f64], ids=str)
@pytest.mark.parametrize("fast_math", [True, False])
def test_products_fuse_only_under_fast_math(code_of, monkeypatch, dtype, fast_math):
    x = ti.field(dtype, 100)

    @ti.kernel
    def step(a: dtype):
        for i in x:
            x[i] = a * x[i] + 1

    monkeypatch.setattr(nvrtc, "_image", lambda program: nvrtc._call("getPTX", program))
    with options(fast_math=fast_math):
        ptx = code_of(step, 2).cubin.image.decode()
    # With an explicit rounding mode, the assembler may not fuse a product either.
    assert (f"fma.rn.{dtype}" in ptx, f"mul.rn.{dtype}" in ptx) == (fast_math, not fast_math)
