"""Control flow. A `ti.pyfunc` runs in Python too, which gives the expected results."""

import numpy as np
import pytest

import labkit as ti
from labkit.compiler.ir import ops
from labkit.runtime import launch_hook

pytestmark = pytest.mark.usefixtures("backend")


@ti.pyfunc
def collatz_steps(n):
    steps, value = 0, abs(n) + 1
    while value != 1:
        value = value // 2 if value % 2 == 0 else 3 * value + 1
        steps += 1
    return steps


@ti.pyfunc
def breaks_and_continues(n):
    total = 0
    for a in range(n):
        if a % 3 == 0:
            continue
        for b in range(10):
            if b > a:
                break
            total += b
        if total > 60:
            break
    return total


@ti.pyfunc
def box_with_break(n):
    total = 0
    for a, b in ti.ndrange(4, (1, 5)):
        if a * 4 + b > n:
            break
        total = total * 2 + b
    return total


@ti.pyfunc
def unrolled_with_run_time_jumps(n):
    total = 0
    for a in ti.static(range(6)):
        if n % 2 == a % 2:
            continue
        if a > n:
            break
        if ti.static(a == 4):
            return -total
        total += a + 1
    return total


@ti.pyfunc
def unrolled_with_static_jumps(n):
    total = n
    for a in ti.static(range(9)):
        if ti.static(a == 1):
            continue
        if ti.static(a == 4):
            break
        total += a
    return total


@ti.pyfunc
def returns_of_mixed_types(n):
    if n < 0:
        return 0
    for a in range(n):
        while a * a > n:
            return a + 0.5
    return n


@ti.pyfunc
def both_sides_return(n):
    if n > 3:
        return ti.Vector([n, 1]), n
    else:
        return ti.Vector([0.5, n]), 2


@ti.pyfunc
def uses_early_tuple(n):
    pair, scale = both_sides_return(n)
    return pair.dot(ti.Vector([1, 10])) * scale


@ti.pyfunc
def stepped_ranges(n):
    total = 0
    for a in range(n, -3, -2):
        total = total * 2 + a
    for b in range(1, 20, abs(n) + 1):
        total += b
    for c in range(5, n, 3):
        total -= c
    return total


@ti.pyfunc
def short_circuits(n):
    return (
        (n != 0 and 12 // n > 2)
        + 2 * (n == 0 or 12 % n == 0)
        + 4 * (0 < n <= 12 // n)
        + (24 // n if n else 9)
    )


@ti.pyfunc
def containers(n):
    first, *rest = [n + k for k in range(5) if k != 1]
    table = {name: first * k for k, name in enumerate("ab")}
    rest[0] += table["b"]
    a, b = rest[0], rest[2]
    a, b = b, a
    if (double := 2 * a) > 8:
        b += double
    return max(*rest) + b - a


PROGRAMS = [
    collatz_steps,
    breaks_and_continues,
    box_with_break,
    unrolled_with_run_time_jumps,
    unrolled_with_static_jumps,
    returns_of_mixed_types,
    uses_early_tuple,
    stepped_ranges,
    short_circuits,
    containers,
]


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.__name__)
def test_kernel_agrees_with_python(program):
    out = ti.field(ti.f32, 21, offset=-3)

    @ti.kernel
    def tabulate():
        for n in out:
            out[n] = program(n)

    @ti.kernel
    def once(n: int) -> float:
        ti.loop_config(serialize=True)
        for _ in range(1):
            return program(n)

    tabulate()
    assert out.to_numpy().tolist() == [program(n) for n in range(-3, 18)]
    assert once(7) == program(7)


def launched(kernel, *args):
    programs = []

    class Recorder(launch_hook.LaunchHook):
        def launched(self, program, seconds):
            programs.append(program)

    with launch_hook.observing(Recorder()):
        kernel(*args)
    return programs[0]


def test_only_top_level_loops_are_parallel():
    x = ti.field(ti.i32, 8)

    @ti.func
    def add_then_maybe_stop(stop):
        for i in x:
            x[i] += 1
        if stop:
            return
        for i in x:
            x[i] += 10

    @ti.kernel
    def loops(stop: int):
        for _ in ti.static(range(2)):
            if ti.static(True):
                ti.loop_config(block_dim=4)
                for i in range(8):
                    x[i] += 100
        if stop >= 0:
            for i in range(8):
                x[i] += 1000
        add_then_maybe_stop(stop)

    program = launched(loops, 1)
    assert [op.plan.block_dim for op in program.kernel.body.ops if isinstance(op, ops.Parallel)] == [
        4,
        4,
        None,
    ]
    assert "serial" in str(program.kernel.remarks[0])
    assert program.source.index("def loops") < program.source.index("def add_then_maybe_stop")
    loops(0)
    assert x.to_numpy().tolist() == [2412] * 8


def test_serialized_struct_for_walks_in_memory_order_and_breaks():
    x = ti.field(ti.i32, (2, 3), order="ji")

    @ti.kernel
    def number():
        count = 0
        ti.loop_config(serialize=True)
        for i, j in x:
            count += 1  # noqa: SIM113
            if count == 6:
                break
            x[i, j] = count

    number()
    assert x.to_numpy().tolist() == [[1, 3, 5], [2, 4, 0]]


def test_kernel_returns_early():
    x = ti.field(ti.i32, 4)

    @ti.kernel
    def paint(n: int) -> int:
        if n < 0:
            return -1
        for i in x:
            x[i] = n
        if n > 0:
            return x[3]

    assert (paint(-5), x[0], paint(6)) == (-1, 0, 6)
    with pytest.raises(ti.TaichiRuntimeError, match="without returning"):
        paint(0)


def test_unused_sides_have_no_effects():
    calls = ti.field(ti.i32, 4)

    @ti.func
    def counted(slot):
        calls[slot] += 1
        return 1

    @ti.kernel
    def run():
        for i in range(10):
            _ = i < 3 and counted(0)
            _ = i < 3 or counted(1)
            _ = counted(2) if i < 4 else 0
            _ = ti.select(i < 4, counted(3), 0)

    run()
    assert calls.to_numpy().tolist() == [3, 7, 4, 10]


def test_reductions_and_atomics():
    values = np.random.default_rng(0).integers(1, 1000, 101).astype(np.int32)
    x, slots, cursor = ti.field(ti.i32, 101), ti.field(ti.i32, 101), ti.field(ti.i32, ())
    x.from_numpy(values)

    @ti.kernel
    def reduce() -> (ti.math.ivec2, int, int, int, int, int, int, int, bool):
        sums, low, high, some, every, odd, product, owed = ti.math.ivec2(0), 9999, 0, 0, -1, 0, 1, 0
        seen = False
        for i in x:
            sums += ti.Vector([x[i], 1])
            ti.atomic_min(low, x[i])
            ti.atomic_max(high, x[i])
            some |= x[i]
            every &= x[i] | 6
            odd ^= x[i]
            product *= x[i] | 1
            owed -= x[i]
            seen |= i == 50
            slots[ti.atomic_add(cursor[None], 1)] = x[i]
        return sums, low, high, some, every, odd, product, owed, seen

    sums, *others = reduce()
    bits = [np.bitwise_or.reduce(values), np.bitwise_and.reduce(values | 6), np.bitwise_xor.reduce(values)]
    assert list(sums) == [values.sum(), 101]
    assert others == [
        values.min(),
        values.max(),
        *bits,
        np.prod(values | 1, dtype=np.int32),
        -values.sum(),
        True,
    ]
    assert sorted(slots.to_numpy()) == sorted(values)


def test_atomics_on_private_variables_give_the_old_value(run_body, capsys):
    run_body("a = 5\nb = ti.Vector([1, 2])\nprint(ti.atomic_sub(a, 2), a, ti.atomic_max(b, [3, 0]), b)")
    assert capsys.readouterr().out == "5 3 [1, 2] [3, 2]\n"


def test_wide_and_stepped_parallel_ranges():
    @ti.kernel
    def total(begin: ti.i64, end: ti.i64, step: ti.i64) -> ti.i64:
        result = ti.i64(0)
        for i in range(begin, end, step):
            result += i
        return result

    for bounds in [(2**40, 2**40 + 9, 1), (2**40, -(2**40), -(2**37) - 1), (3, 3, 2), (5, 0, 1)]:
        assert total(*bounds) == sum(range(*bounds))
    with pytest.raises(ValueError, match="must not be zero"):
        total(0, 5, 0)


def test_arguments_of_functions_are_copies_unless_templates():
    x = ti.Vector.field(2, ti.i32, 2)

    @ti.func
    def by_value(a, amount=100):
        a += amount
        return a

    @ti.real_func
    def by_reference(a: ti.template(), amount: int):
        a += amount

    @ti.kernel
    def run() -> ti.math.ivec3:
        count, pair = 1, ti.Vector([2, 3])
        copy = pair
        copy[0] = by_value(count) + by_value(amount=0, a=pair)[1]
        by_reference(count, 10)
        by_reference(a=pair.y, amount=20.9)
        by_reference(x[1], 7)
        return ti.Vector([count, pair.sum(), copy[0]])

    assert list(run()) == [11, 25, 104]
    assert x.to_numpy().tolist() == [[0, 0], [7, 7]]


def test_recursion_that_ends_while_compiling():
    @ti.func
    def power(base, n: ti.template()):
        if ti.static(n == 0):
            return 1
        return base * power(base, n - 1)

    @ti.kernel
    def fifth(base: int) -> int:
        return power(base, 5)

    assert fifth(3) == 243


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (2, 1, 3)])
def test_code_that_is_independent_of_dimension(shape):
    @ti.kernel
    def box_sum(source: ti.template(), target: ti.template()):
        for cell in ti.grouped(source):
            if ti.static(len(source.shape) == 0):
                target[cell] = source[cell]
            else:
                for offset in ti.static(ti.grouped(ti.ndrange(*[2] * len(source.shape)))):
                    target[cell] += source[cell + offset]

    source, target = ti.field(int, shape), ti.field(int, shape)
    source.fill(1)
    box_sum(source, target)
    assert target.to_numpy().sum() == np.prod([2 * n - 1 for n in shape])


def test_printing(run_body, capsys):
    run_body(
        "ti.static_print('compiling', x.shape)\n"
        "m = ti.Matrix([[1, 2], [3, 4]])\n"
        "print('m', m, [x[0], 2], 0.5, True, sep='|', end='.\\n')\n"
        "print(f'{x[0] + 1.26:.1f} {y[0, 0] + 255:#x} {v[0]:.0f} {0.1} {{}}')\n"
        "print('%03d%% %.2e %s' % (y[0, 0] + 7, x[0], 'a'), '{1} {0:>3} {n}'.format(y[0, 0], m[0, :], n=1))"
    )
    assert capsys.readouterr().out.splitlines() == [
        "compiling (4,)",
        "m|[[1, 2], [3, 4]]|[0.000000, 2]|0.500000|1.",
        "1.3 0xff [0, 0, 0] 0.1 {}",
        "007% 0.00e+00 a [1, 2]   0 1",
    ]


def test_assert_is_checked_only_in_debug_mode(run_cell):
    check = run_cell("@ti.kernel\ndef check(n: int):\n    assert n < 3, f'{n} is too large'")["check"]
    check(5)
    ti.init(debug=True)
    check(2)
    with pytest.raises(ti.TaichiAssertionError, match=":3: 5 is too large"):
        check(5)
