"""`ti.real_func`: what a call can pass, what the function may do, and recursion."""

import _thread
import threading

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.ir import ops
from labkit.compiler.ir.calls import Call, Function
from labkit.compiler.ir.parser import parse_ir
from labkit.compiler.ir.printer import print_ir
from labkit.compiler.pipeline import stages
from labkit.compiler.schedule import cost_model
from labkit.runtime import random_stream, workspace
from labkit.runtime.launch_hook import LaunchHook, observing

vec2, mat2 = ti.math.vec2, ti.math.mat2


@pytest.fixture
def never_inlined(monkeypatch):
    monkeypatch.setattr(cost_model, "inlines", lambda size, calls: False)


class Programs(LaunchHook):
    def launched(self, program, seconds):
        self.program = program


def program_of(kernel, *args):
    with observing(hook := Programs()):
        kernel(*args)
    return hook.program


def ops_of(kernel, kind):
    return [op for op in kernel.body.walk() if isinstance(op, kind)]


def vectorized(program):
    recipe = program.executable.recipe
    return dict(stages(recipe.kernel, recipe.options, recipe.target))["vectorized"]


@ti.real_func
def fibonacci(n: int) -> int:
    if n < 2:
        return n
    return fibonacci(n - 1) + fibonacci(n - 2)


@ti.real_func
def is_even(n: int) -> bool:
    return True if n == 0 else is_odd(n - 1)


@ti.real_func
def is_odd(n: int) -> bool:
    return False if n == 0 else is_even(n - 1)


@ti.real_func
def count_down(n: int) -> int:
    if n == 0:
        return 0
    return count_down(n - 1) + 1


def test_recursion_in_serial_code_and_in_lanes_that_go_to_different_depths(backend):
    x = ti.Vector.field(2, ti.i32, 21)

    @ti.kernel
    def run(n: int) -> int:
        for i in x:
            if i != 5:
                x[i] = fibonacci(i % 9), is_even(i)
        return fibonacci(n)

    assert run(10) == 55
    numbers = [0, 1, 1, 2, 3, 5, 8, 13, 21]
    assert x.to_numpy().tolist() == [[numbers[i % 9], i % 2 == 0] if i != 5 else [0, 0] for i in range(21)]


def test_values_references_templates_arrays_and_methods_cross_a_call(backend, never_inlined):
    out, x = ti.field(ti.f32, (5, 8)), ti.Vector.field(2, ti.f32, 5)

    @ti.dataclass
    class Counter:
        steps: int
        at: vec2

        @ti.real_func
        def advance(self, by: vec2, times: int):
            if times > 0:
                self.steps += 1
                self.at += by
                self.advance(by, times - 1)

    @ti.data_oriented
    class Scaler:
        gain = 3

        @ti.real_func
        def power(self, n: int, base: ti.template() = 1) -> int:
            return base if n == 0 else self.gain * self.power(n - 1, base)

    @ti.real_func
    def several(a: float, counter: Counter, m: mat2) -> (int, Counter, vec2):
        counter.steps += 10
        for k in range(4):
            if k == 2:
                return a + k, counter, m @ counter.at
        return 0, counter, counter.at

    @ti.real_func
    def bump_and_double(a: ti.ref(float), b: ti.ref(float)):
        a += 1
        b *= 2

    @ti.real_func
    def last_plus(array: ti.types.ndarray(), field: ti.template(), i: int) -> float:
        array[i] = i
        return array.shape[0] + field[i].x

    scaler = Scaler()

    @ti.kernel
    def run(array: ti.types.ndarray()) -> float:
        shared = 0.0
        for i in range(5):
            counter, same, v = Counter(), 1.0, vec2(1, 2)
            counter.advance(vec2(1, 2), i)
            whole, copy, moved = several(2.5, counter, mat2(1, 2, 3, 4))
            bump_and_double(same, same)
            bump_and_double(x[i].x, v[i % 2])
            bump_and_double(shared, x[i].y)
            row = (
                counter.steps,
                whole,
                copy.steps,
                moved.y,
                same,
                v.sum(),
                last_plus(array, x, i),
                scaler.power(i, 2),
            )
            for k in ti.static(range(8)):
                out[i, k] = row[k]
        return shared

    array = np.zeros(7, np.float32)
    assert run(array) == 5
    assert out.to_numpy().tolist() == [[i, 4, i + 10, 11 * i, 4, 4 + i % 2, 8, 2 * 3**i] for i in range(5)]
    assert array.tolist() == [0, 1, 2, 3, 4, 0, 0]


def test_a_recursion_sorts_a_large_vector_through_a_reference():
    out = ti.field(ti.i32, (2, 80))

    @ti.real_func
    def sort(v: ti.template(), low: int, high: int):
        if low < high:
            split = low
            for k in range(low, high + 1):
                if v[k] <= v[high]:
                    v[k], v[split] = v[split], v[k]
                    split += 1
            sort(v, low, split - 2)
            sort(v, split, high)

    @ti.kernel
    def run():
        for i in range(2):
            v = ti.Vector.zero(ti.i32, 80)
            for k in range(80):
                v[k] = (k * 37 + i) % 80
            sort(v, 0, 79)
            for k in range(80):
                out[i, k] = v[k]

    run()
    assert (out.to_numpy() == np.arange(80)).all()


def test_a_call_draws_the_numbers_that_an_inlined_function_does(backend, never_inlined):
    def drawn(decorator):
        x = ti.field(ti.f32, 19)

        @decorator
        def draw(n: int) -> float:
            total = 0.0
            for _ in range(n):
                total += ti.random(int) % 100
            return total

        @ti.kernel
        def run():
            for i in x:
                while x[i] < 50 * (i % 4):
                    x[i] += draw(i % 3) + ti.random(int) % 100
                x[i] += draw(2)

        workspace.current().random.set_state(random_stream.State(3))
        run()
        return x.to_numpy()

    assert (drawn(ti.real_func) == drawn(ti.func)).all()


def test_sparse_and_quantized_fields_sums_and_prints_inside_a_function(backend, never_inlined, capsys):
    sparse, packed = ti.field(ti.i32), ti.field(ti.types.quant.int(9))
    ti.root.pointer(ti.i, 8).dense(ti.i, 4).place(sparse)
    word = ti.BitpackedFields(max_num_bits=32)
    word.place(packed)
    ti.root.dense(ti.i, 4).place(word)
    total, own = ti.field(ti.f32, ()), ti.field(ti.i32, 12)

    @ti.real_func
    def scatter(i: int, at: int):
        sparse[at] += 1
        packed[at % 4] += 1
        total[None] += at
        own[i] += 1

    @ti.real_func
    def show(n: int):
        if n:
            show(n - 1)
            print(n, sparse[n])

    @ti.kernel
    def run():
        for i in range(12):
            for k in range(i % 3 + 1):
                own[i] += 10
                scatter(i, i // 2 + k)
        show(2)

    run()
    ti.sync()
    cells = np.array([i // 2 + k for i in range(12) for k in range(i % 3 + 1)])
    counts = np.bincount(cells, minlength=32)
    assert (sparse.to_numpy() == counts).all() and (packed.to_numpy() == np.bincount(cells % 4)).all()
    assert total[None] == cells.sum() and own.to_numpy().tolist() == [11, 22, 33] * 4
    assert capsys.readouterr().out == f"1 {counts[1]}\n2 {counts[2]}\n"


def test_iterations_keep_their_order_through_a_call(never_inlined):
    x, y = ti.field(ti.i32, 65), ti.field(ti.i32, 64)

    @ti.real_func
    def following(i: int) -> int:
        return x[i + 1]

    @ti.kernel
    def run():
        for i in range(64):
            x[i] = 7
            y[i] = following(i)

    run()
    assert not y.to_numpy().any()


def test_a_long_sum_inside_a_function_stays_accurate(never_inlined):
    x = ti.field(ti.f32, 1 << 16)

    @ti.real_func
    def add(at: int):
        x[at] += 0.1

    @ti.kernel
    def run(at: int, n: int):
        for i in range(2):
            for k in range(n):
                add(at + k // n + i // 2)

    run(5, 2_000_000)
    assert x[5] == pytest.approx(400_000, rel=1e-3)


def test_errors_name_their_line_in_the_function_and_end_the_kernel(backend, never_inlined):
    x = ti.field(ti.i32, 4)

    @ti.real_func
    def write(i: int, divisor: int):
        x[i] = 12 // divisor

    @ti.kernel
    def run(i: int, divisor: int) -> int:
        write(i, divisor)
        x[0] += 1
        return 0

    with pytest.raises(ZeroDivisionError, match="12 // divisor"):
        run(1, 0)
    assert x[0] == 0
    with pytest.raises(IndexError, match=r"(?s)index \[9\].*x\[i\] = "):
        run(9, 1)


def test_too_deep_a_recursion_raises_and_the_kernel_still_works(backend):
    x = ti.field(ti.i32, 4096 if backend == "cpu" else 2)

    @ti.kernel
    def run(n: int) -> int:
        for i in x:
            x[i] = count_down(n)
        return x[1]

    with pytest.raises(RecursionError, match=r"(?s)`count_down` is too deep.*count_down\(n - 1\)"):
        run(-1)
    assert run(99) == 99


def test_large_frames_do_not_overflow_a_small_stack():
    @ti.real_func
    def deep(n: int) -> int:
        v = ti.Vector.zero(ti.i32, 4000)
        v[n % 4000] = n
        return v[0] if n == 0 else deep(n - 1) + v[n * n % 4000]

    @ti.kernel
    def run(n: int) -> int:
        return deep(n)

    def on_small_stack():
        outcomes.append(run(2))
        with pytest.raises(RecursionError) as caught:
            run(200)
        outcomes.append(caught.type)

    outcomes = []  # The main thread's stack differs between systems.
    for nbytes, work in [(8 << 20, lambda: outcomes.append(run(200))), (512 << 10, on_small_stack)]:
        before = threading.stack_size(nbytes)
        try:
            (thread := threading.Thread(target=work)).start()
        finally:
            threading.stack_size(before)
        thread.join()
    assert outcomes == [1, 1, RecursionError]


def test_cuda_reserves_the_stack_that_the_assembler_reports(emulator):
    @ti.real_func
    def deep(n: int) -> int:
        v = ti.Vector.zero(ti.i32, 100)
        v[n % 100] = n
        return v[0] if n == 0 else deep(n - 1) + v[n * n % 100]

    @ti.kernel
    def run(n: int) -> int:
        return deep(n)

    assert run(3) == 1
    assert 100 * 400 <= emulator.counts["stack"] < 100 * 1000
    ti.init(ti.cuda, cuda_stack_limit=200 * 64)
    assert run(150) == sum(n for n in range(151) if n * n % 100 == n % 100)
    assert emulator.counts["stack"] >= 200 * 400
    ti.init(ti.cuda, cuda_stack_limit=1 << 20)
    with pytest.raises(MemoryError, match="stack"):
        run(3)


def test_a_long_recursion_can_be_interrupted():
    @ti.kernel
    def run(n: int) -> int:
        return fibonacci(n)

    run(1)
    threading.Timer(0.05, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        run(200)


def test_each_function_is_compiled_once_and_calls_keep_the_lanes(run_cell):
    source = "@ti.real_func\ndef f0(a: float, k: int) -> float:\n    return a + k\n"
    for level in range(1, 21):
        source += f"""
@ti.real_func
def f{level}(a: float, k: int) -> float:
    return f{level - 1}(a + 1, k) if a < 0 else f{level - 1}(a - 1, k) if a > 1e9 else f{level - 1}(a, k)
"""
    source += """
x = ti.field(ti.f32, 100)
@ti.kernel
def run():
    for i in x:
        for k in range(100):
            x[i] = f20(i, k)
"""
    names = run_cell(source)
    program = program_of(names["run"])
    assert (names["x"].to_numpy() == np.arange(100) + 99).all()
    vector = vectorized(program)
    assert len(ops_of(vector, Function)) <= 20 and len(vector.body.walk()) < 5000
    assert {tuple(arg.lanes > 1 for arg in op.args[1:]) for op in ops_of(vector, Call)} == {
        (True, False, True)
    }


def test_small_functions_and_those_called_once_are_inlined():
    x = ti.field(ti.f32, 64)

    @ti.real_func
    def small(a: float) -> float:
        return a + 1

    @ti.real_func
    def large(i: int, a: float, kind: ti.template()):
        for _ in ti.static(range(cost_model.MAX_INLINED_SIZE)):
            a = small(a)
        x[i] += a

    @ti.kernel
    def run():
        for i in x:
            large(i, small(0), "once")
            large(i, 1, "twice")
            large(i, 2, "twice")

    program = program_of(run)
    assert x[3] == 3 * cost_model.MAX_INLINED_SIZE + 4
    assert [op.callee.name for op in ops_of(program.kernel, Call)] == ["large", "large"]
    # Both calls pass the loop's index, so the cell is known to be the iteration's own.
    assert not ops_of(vectorized(program), ops.Update)


def test_loops_over_ranges_are_serial_and_a_loop_over_a_field_is_inlined():
    x = ti.field(ti.i32)
    ti.root.pointer(ti.i, 4).dense(ti.i, 2).place(x)
    x[3] = 1

    @ti.real_func
    def add_up() -> int:
        total = 0
        for i in x:
            total += i
        for i in range(100):
            total = total * 2 + i
            if i == 2:
                break
        return total

    @ti.kernel
    def run() -> int:
        return add_up()

    assert run() == 44


def test_a_loop_with_barriers_calls_functions_on_both_sides_of_one(backend):
    x = ti.field(ti.i32, 64)

    @ti.real_func
    def from_neighbour(shared: ti.template(), value: int) -> int:
        shared[ti.simt.block.thread_idx()] = value
        ti.simt.block.sync()
        return shared[ti.simt.block.thread_idx() ^ 1]

    @ti.kernel
    def run(n: int) -> int:
        ti.loop_config(block_dim=32)
        for i in range(64):
            shared = ti.simt.block.SharedArray(32, ti.i32)
            x[i] = count_down(from_neighbour(shared, count_down(i + n)))
        return x[0]

    run(0)
    assert (x.to_numpy() == np.arange(64) ^ 1).all()
    with pytest.raises(RecursionError):
        run(-1)


def test_tiles_of_a_block_serve_the_functions_that_its_loop_calls(backend, never_inlined):
    x, y = ti.field(ti.i32), ti.field(ti.i32)
    ti.root.pointer(ti.ij, 3).dense(ti.ij, 4).place(x, y)
    x.from_numpy(values := np.arange(144, dtype=np.int32).reshape(12, 12))

    @ti.real_func
    def spread(i: int, j: int, step: int):
        y[i, j] += x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]
        y[i, (j + step) % 12] += x[i, j]

    @ti.kernel
    def run():
        ti.block_local(x, y)
        for i, j in x:
            spread(i, j, 1)
            spread(i, j, 5)

    run()
    wide = np.pad(values, 1)
    around = wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:]
    assert (y.to_numpy() == 2 * around + np.roll(values, 1, 1) + np.roll(values, 5, 1)).all()


def test_the_printed_ir_of_a_recursion_reads_back():
    @ti.kernel
    def run(n: int) -> int:
        return is_even(n)

    text = print_ir(program_of(run, 2).kernel)
    assert "call %is_odd" in text and print_ir(parse_ir(text)) == text


def test_gradients_pass_through_a_function_but_not_through_a_recursion(never_inlined):
    x, loss = (ti.field(ti.f32, (), needs_grad=True) for _ in range(2))
    x[None] = 2

    @ti.real_func
    def power(a: float, n: int, recurses: ti.template()) -> float:
        result = 1.0
        if ti.static(recurses):
            result = 1.0 if n == 0 else a * power(a, n - 1, recurses)
        else:
            for _ in range(n):
                result *= a
        return result

    @ti.kernel
    def run(recurses: ti.template()):
        loss[None] += power(x[None], 3, recurses)

    with ti.ad.Tape(loss):
        run(False)
    assert x.grad[None] == 12
    with pytest.raises(ti.TaichiCompilationError, match="`power` is recursive"), ti.ad.Tape(loss):
        run(True)


@pytest.mark.parametrize(
    ("annotation", "body", "message"),
    [
        ("", "return 0 if n == 0 else f(n - 1)", "needs a return type"),
        (" -> int", "return f(n - 1) + missing", r"(?s)`missing` is not defined.*`f` was called here"),
        (" -> int", "return missing + f(n - 1)", r"(?s)`missing` is not defined.*`f` was called here"),
        (" -> float", "return ti.Vector([f(n - 1), 1])", "must return just the annotated type"),
        ("", "for i in x: pass\n    f(n - 1)", "cannot be recursive"),
    ],
)
def test_mistakes_in_a_recursive_function_are_reported(run_cell, annotation, body, message):
    names = run_cell(
        f"x = ti.field(ti.i32, 2)\n@ti.real_func\ndef f(n: int){annotation}:\n    {body}\n"
        "@ti.real_func\ndef outer():\n    f(3)\n@ti.kernel\ndef run():\n    outer()\n"
    )
    with pytest.raises(ti.TaichiCompilationError, match=message):
        names["run"]()
