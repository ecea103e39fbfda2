"""A kernel is compiled again exactly when something that it read from Python has changed."""

import pytest

PRELUDE = """
import collections, dataclasses, functools, types

@dataclasses.dataclass
class Settings:
    n: int = 1
    other: int = 0

    def method(self):
        return self.n

    @property
    def computed(self):
        return self.n

    def __iter__(self):
        yield self.n

    def __mul__(self, factor):
        return self.n * factor

class Slotted:
    __slots__ = ("n",)

def closure():
    n = 1
    @ti.func
    def read():
        return n
    def plain():
        return n
    def write(value):
        nonlocal n
        n = value
    return read, plain, write

@ti.func
def func():
    return 1

@ti.func
def other_func():
    return 2

def helper():
    return inner()

def inner():
    return n

def from_argument(settings):
    return settings.n

def optional(settings):
    return getattr(settings, "extra", 1)

def counting():
    global calls
    calls += 1
    return n

n, calls, settings, slotted, module = 1, 0, Settings(), Slotted(), types.ModuleType("module")
slotted.n = module.n = 1
nested = types.SimpleNamespace(inner=[Settings()])
items, table, queue = [1, 0], {"a": 1, "b": 0}, collections.deque([1])
alias, vector, array = items, ti.Vector([1, 0]), np.array([[1, 0]])
bound = functools.partial(from_argument, settings)
read_cell, read_cell_in_python, write_cell = closure()
"""

# What the kernel reads, which is 1; a change that makes it 2; and one that leaves it alone.
CASES = [
    ("n", "n = 2", "n = int('1')"),
    ("n", "n = 2.0", "calls = 5"),
    ("settings.n", "settings.n = 2", "settings.other = 2"),
    ("settings.n", "settings = Settings(2)", "Settings.n = 5"),
    ("Settings.n", "Settings.n = 2", "settings.n = 5"),
    ("getattr(settings, 'n')", "settings.n = 2", "settings.other = 2"),
    ("settings.method()", "settings.n = 2", "settings.other = 2"),
    ("settings.method()", "Settings.method = lambda self: 2", "settings.other = 2"),
    ("settings.computed", "settings.n = 2", "settings.other = 2"),
    ("settings * 1", "settings.n = 2", "settings.other = 2"),
    ("1 + hasattr(settings, 'extra')", "settings.extra = 0", "settings.other = 2"),
    ("getattr(settings, 'extra', 1)", "settings.extra = 2", "settings.other = 2"),
    ("optional(settings)", "settings.extra = 2", "settings.other = 2"),
    ("sum([item for item in settings])", "settings.n = 2", "settings.other = 2"),
    ("slotted.n", "slotted.n = 2", "n = 2"),
    ("module.n", "module.n = 2", "module.other = 2"),
    ("nested.inner[0].n", "nested.inner[0].n = 2", "nested.inner.append(0)"),
    ("items[0]", "items[0] = 2", "items[1] = 2"),
    ("items[0] * alias[0]", "alias = [2]", "items[1] = 2"),
    ("sum(items)", "items.append(1)", "items = alias = [1, 0]"),
    ("table['a']", "table['a'] = 2", "table['b'] = 2"),
    ("sum(table.values())", "table['c'] = 1", "table['a'] = 1"),
    ("sum([q for q in queue])", "queue.append(1)", "n = 2"),
    ("vector.x", "vector[0] = 2", "vector = ti.Vector([1, 0])"),
    ("(vector * 1).sum()", "vector.y = 1", "n = 2"),
    ("array[0, 0]", "array[0, 0] = 2", "array[0, 1] = 2"),
    ("array[0][0] + array[0][1]", "array[0, 1] = 1", "array = array.copy()"),
    ("array.sum()", "array[0, 1] = 1", "array = array.copy()"),
    ("array.shape[0]", "array = np.zeros((2, 2))", "array[0, 0] = 2"),
    ("func()", "func = other_func", "n = 2"),
    ("read_cell()", "write_cell(2)", "write_cell(1)"),
    ("read_cell_in_python()", "write_cell(2)", "n = 2"),
    ("helper()", "n = 2", "calls = 5"),
    ("helper()", "inner = lambda: 2", "calls = 5"),
    ("from_argument(settings)", "settings.n = 2", "settings.other = 2"),
    ("bound()", "settings.n = 2", "settings.other = 2"),
    ("counting()", "n = 2", "settings.n = 2"),
    ("abs(1)", "abs = lambda a: 2", "n = 2"),
]


@pytest.mark.parametrize(("read", "change", "harmless"), CASES)
def test_change_is_seen_and_nothing_else_recompiles(run_cell, capsys, read, change, harmless):
    names = run_cell(
        f"{PRELUDE}\n@ti.kernel\ndef k() -> int:\n    ti.static_print('compiled')\n    return {read}\n"
    )
    assert names["k"]() == 1
    run_cell(harmless, names)
    assert names["k"]() == 1
    assert capsys.readouterr().out == "compiled\n"
    run_cell(change, names)
    assert names["k"]() == 2


def test_equal_numbers_of_another_type_or_sign_are_changes(run_cell):
    names = run_cell("@ti.kernel\ndef k() -> float:\n    a = n\n    return 1 / a + a // 2")
    results = []
    for names["n"] in (0.0, -0.0, 0):
        results.append(names["k"]())
    assert results == [float("inf"), float("-inf"), float("inf")]
