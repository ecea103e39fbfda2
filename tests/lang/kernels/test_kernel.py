import importlib.util
import inspect
import math
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from IPython.core.interactiveshell import InteractiveShell

import labkit as ti
from labkit.runtime import config, launch_hook

pytestmark = pytest.mark.usefixtures("backend")


def test_defaults_keywords_and_string_annotations():
    pair = ti.types.vector(2, ti.i32)

    @ti.kernel
    def combine(a: "ti.i32", b: "pair" = (1, 2), *, scale: "float" = 1) -> "tuple[float, pair]":
        """Scales."""
        return a * scale, b * a

    assert combine(2)[0] == 2
    scaled, vector = combine(scale=np.float32(0.5), b=np.array([3, 4]), a=np.int8(3))
    assert (scaled, list(vector)) == (1.5, [9, 12])
    assert list(inspect.signature(combine).parameters) == ["a", "b", "scale"]
    assert (combine.__name__, combine.__doc__) == ("combine", "Scales.")


@ti.kernel
def typed(count: ti.u8 = 0, real: ti.f32 = 0, pair: ti.math.ivec2 = (0, 0)) -> ti.f32:
    return count + real + pair.sum()


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"count": 256}, OverflowError),
        ({"count": -1}, ti.TaichiRuntimeTypeError),
        ({"count": 1.0}, ti.TaichiRuntimeTypeError),
        ({"real": 1e39}, OverflowError),
        ({"real": 10**400}, OverflowError),
        ({"real": "1"}, ti.TaichiRuntimeTypeError),
        ({"pair": 1}, ti.TaichiRuntimeTypeError),
        ({"pair": [1, 2, 3]}, ti.TaichiRuntimeTypeError),
        ({"pair": [0.5, 1]}, ti.TaichiRuntimeTypeError),
        ({"pair": [2**31, 0]}, OverflowError),
        ({"other": 1}, ti.TaichiSyntaxError),
    ],
)
def test_arguments_that_do_not_fit_raise(arguments, error):
    with pytest.raises(error):
        typed(**arguments)
    assert (typed(True, 2), typed(real=-math.inf)) == (3, -math.inf)


def test_templates_compile_once_for_each_value(capsys):
    @ti.kernel
    def total(values: ti.template()) -> float:
        ti.static_print("compiled")
        return sum(values) / 2

    listed = [1, 2]
    assert [total(listed), total([1, 2]), total((1, 2.5)), total(ti.Vector([4, 4]))] == [1.5, 1.5, 1.75, 4]
    listed.append(3)
    assert total(listed) == 3
    assert capsys.readouterr().out.count("compiled") == 4


@ti.data_oriented
class Counter:
    step = 1

    def __init__(self):
        self.count, self.__bonus, self.calls = ti.field(int, ()), 100, 0

    def __call__(self):
        self.calls += 1
        return self.advance()

    @property
    def twice(self):
        return 2 * self.step

    @property
    @ti.func
    def value(self):
        return self.count[None]

    @ti.func
    def increment(self):
        return self.twice + self.__bonus

    @ti.kernel
    def advance(self) -> int:
        ti.static_print("compiled")
        self.count[None] += self.increment()
        return self.value

    @staticmethod
    @ti.kernel
    def square(n: int) -> int:
        return n * n

    @classmethod
    @ti.kernel
    def class_step(cls) -> int:
        return cls.step


class Backwards(Counter):
    step = 5

    @staticmethod
    @ti.func
    def negated(n):
        return -n

    @ti.func
    def increment(self):
        return self.negated(super().increment())


def test_data_oriented_classes(capsys):
    forwards, backwards = Counter(), Backwards()
    assert [forwards(), backwards(), forwards(), Counter.advance(forwards)] == [102, -110, 204, 306]
    assert capsys.readouterr().out.count("compiled") == 2
    forwards.step = 2
    assert forwards() == 410
    assert (forwards.square(3), Counter.square(4), backwards.class_step(), Counter.class_step()) == (
        9,
        16,
        5,
        1,
    )


def test_kernels_keep_no_field_alive(run_cell, without_collector):
    names = run_cell("""
        x, listed, table = ti.field(int, 4), [ti.field(int, 4)], {"f": ti.Vector.field(2, int, 4)}
        @ti.kernel
        def paint(other: ti.template()):
            for i in x:
                x[i] = listed[0][i] + table["f"][i].x + other[0][i]
    """)
    counter, argument = Counter(), ti.field(int, 4)
    counter.advance()
    names["paint"]((argument,))
    fields = [counter.count, argument, names.pop("x"), names.pop("listed")[0], names.pop("table")["f"]]
    storages = [weakref.ref(field.scalar_fields()[0].storage) for field in fields]
    del counter, argument, fields
    assert [storage() for storage in storages] == [None] * 5


def test_a_local_kernel_goes_with_its_fields(without_collector):
    def build():
        x = ti.field(int, 4)

        @ti.kernel
        def paint():
            x.fill(1)

        paint()
        return weakref.ref(x.storage), weakref.ref(paint)

    assert [reference() for reference in build()] == [None, None]


def test_programs_go_with_their_configuration_or_their_template(without_collector):
    programs = []

    class Recorder(launch_hook.LaunchHook):
        def launched(self, program, seconds):
            programs.append(weakref.ref(program))

    @ti.kernel
    def paint(x: ti.template()):
        x[0] = 1

    kept = ti.field(int, 1)
    with launch_hook.observing(Recorder()):
        paint(kept)
        paint(ti.field(int, 1))
        with config.using(config.Config(backend="interpreter")):
            paint(kept)
    assert [program() is not None for program in programs] == [True, False, False]


def test_threads_compile_and_call_at_once():
    @ti.kernel
    def count(x: ti.template(), n: int) -> int:
        total = 0
        for i in x:
            x[i] = n
            total += x[i]
        return total

    settings = config.current()

    def work(size):
        with config.using(settings):
            x = ti.field(int, size)
            return [count(x, n) for n in range(5)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 9))) == [[n * size for n in range(5)] for size in range(1, 9)]


def test_editing_a_file_changes_its_kernels_only_after_a_reload(tmp_path):
    path = tmp_path / "edited.py"

    def load(answer):
        definition = (
            f"def make():\n  @ti.kernel\n  def k() -> int:\n    return {answer}\n  return k\nk = make()"
        )
        path.write_text(f"import labkit as ti\n{definition}\n")
        module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("edited", path))
        module.__spec__.loader.exec_module(module)
        return module

    old, new = load(1), load(222)
    assert (old.k(), old.make()(), new.k()) == (1, 1, 222)


def test_missing_source_is_explained():
    names = {"ti": ti}
    exec("@ti.kernel\ndef k():\n    pass", names)
    with pytest.raises(ti.TaichiCompilationError, match="cannot find the source of `k`"):
        names["k"]()


def test_kernels_in_ipython_cells(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # The shell replaces it.
    shell = InteractiveShell(ipython_dir=str(tmp_path))
    cells = [
        "from __future__ import annotations\nimport labkit as ti",
        "@ti.func\ndef f(a):\n    return a + 1",
        "@ti.kernel\ndef k(a: ti.i32) -> int:\n    return f(a)\nold = k(1)",
        "@ti.func\ndef f(a):\n    return a + 2\nnew = k(1)",
    ]
    for cell in cells:
        shell.run_cell(cell).raise_error()
    assert (shell.user_ns["old"], shell.user_ns["new"]) == (2, 3)


def test_a_definition_may_have_lines_that_are_indented_less_than_itself():
    # fmt: off
    @ti.kernel
    def odd(
        x: int,
    ) -> int:
        """A docstring
with a line at the margin."""
    # So is this comment.
        y = (x +
1)

        return y
    # fmt: on

    assert odd(2) == 3
