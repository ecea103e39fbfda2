import labkit as ti
from tests.compiler.stages import Launch


def test_values_of_parameters_are_recomputed_and_others_pass_through_memory():
    x = ti.field(ti.i32, 8)
    x.fill(5)

    @ti.kernel
    def step(n: int) -> int:
        first, scaled, total = x[0], n * 3, 0
        for i in x:
            x[i] = first + scaled + i
            total += x[i]
        return total + first

    launch = Launch(step, 2)
    _, serial, parallel, last = launch.ir("tasks").split("  task:")
    assert "mul %n, 3" in parallel
    assert "mul" not in serial
    assert "load @value[]" in parallel
    assert "load @total[]" in last
    assert launch.result == sum(11 + i for i in range(8)) + 5


def test_an_early_return_skips_the_later_tasks():
    x = ti.field(ti.i32, 8)

    @ti.kernel
    def fill_unless(skip: int) -> int:
        if skip:
            return 1
        for i in x:
            x[i] = 7
        return 2

    assert (fill_unless(1), x[3]) == (1, 0)
    assert (fill_unless(0), x[3]) == (2, 7)


def test_what_is_read_from_a_shared_local_between_two_loops_reaches_the_second(backend):
    x = ti.field(ti.i32, 8)
    x.fill(2)

    @ti.kernel
    def spread():
        total = 0
        for i in x:
            total += x[i]
        copy, before = total, ti.atomic_add(total, 100)
        for i in x:
            x[i] = copy + 2 * before + total

    spread()
    assert x.to_numpy().tolist() == [16 + 32 + 116] * 8
