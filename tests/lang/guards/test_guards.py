"""A kernel is compiled again exactly when something that it read from Python has changed."""

import cProfile
import sys

import pytest

import labkit as ti

PRELUDE = """
import collections, dataclasses, functools, importlib, operator, sys, types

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

@dataclasses.dataclass(order=True)
class Number:
    value: int
    other: int = dataclasses.field(default=0, compare=False)

    def __float__(self):
        return float(self.value)

    def __index__(self):
        return self.value

    def __bool__(self):
        return self.value > 1

    def __neg__(self):
        return -self.value

    def __contains__(self, item):
        return item == self.value

    def __format__(self, spec):
        return "x" * self.value

    def __call__(self):
        return self.value

    def __getitem__(self, key):
        return key * self.value

    def __add__(self, other):
        return settings

    @property
    def converted(self):
        return float(self)

class FromGlobal:
    def __float__(self):
        return float(n)

    def __get__(self, instance, owner):
        return n

class Base:
    n, described = 1, FromGlobal()

    def method(self):
        return n

class Derived(Base):
    n = 5

    def method(self):
        return super().method() * super().n

@ti.dataclass
class Point:
    x: int

    @ti.func
    def method(self):
        return self.x

    @property
    def scaled(self):
        return self.x * n

    def __mul__(self, factor):
        return self.x * factor * n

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

def imports():
    import guarded_module
    return guarded_module.n

def imports_from():
    from guarded_module import n as found
    return found

def imports_by_name():
    return importlib.import_module("guarded_module").n

def computed_name(owner, name):
    return getattr(owner, name.lower())

def from_vars(owner):
    return vars(owner)["N".lower()]

def weighted(value):
    return -value * n

def doubled(self):
    return 2

def member(struct):
    return struct.x

def matches(owner):
    match owner:
        case Settings(found):
            return found

def converts(value):
    return float(value)

def converts_member():
    return float(holder.number)

def described(owner):
    return owner.described

@functools.cache
def singleton():
    return Settings()

@functools.singledispatch
def dispatched(value):
    return 0

dispatched.register(int, lambda value: n)

n, calls, settings, slotted, module = 1, 0, Settings(), Slotted(), types.ModuleType("module")
slotted.n = module.n = 1
nested = types.SimpleNamespace(inner=[Settings()])
items, table, queue = [1, 0], {"a": 1, "b": 0}, collections.deque([1])
alias, vector, array = items, ti.Vector([1, 0]), np.array([[1, 0]])
bound = functools.partial(from_argument, settings)
read_cell, read_cell_in_python, write_cell = closure()
number, one, derived, point = Number(1), Number(1), Derived(), Point(1)
getter, left, right = operator.attrgetter("n"), types.SimpleNamespace(n=1), types.SimpleNamespace(n=1)
holder = types.SimpleNamespace(number=Number(1))
sys.modules["guarded_module"] = module

@ti.func
def defaults(first: ti.template() = items, second=vector):
    return first[0] * second[0]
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
    ("helper()", "inner.__code__ = (lambda: 2).__code__", "calls = 5"),
    ("float(number)", "number.value = 2", "number.other = 2"),
    ("float(number)", "Number.__float__ = lambda self: 2.0", "one.value = 2"),
    ("int(number)", "number.value = 2", "number.other = 2"),
    ("[0, 1, 2][number]", "number.value = 2", "number.other = 2"),
    ("len([0, 0, 0][:number])", "number.value = 2", "number.other = 2"),
    ("2 if ti.static(number) else 1", "number.value = 2", "number.other = 2"),
    ("1 if ti.static(number == one) else 2", "one.value = 2", "number.other = 2"),
    ("1 if ti.static([number] == [one]) else 2", "one.value = 2", "number.other = 2"),
    ("2 if ti.static(number > one) else 1", "number.value = 2", "number.other = 2"),
    ("1 if ti.static(1 in number) else 2", "number.value = 2", "number.other = 2"),
    ("-(-number)", "number.value = 2", "number.other = 2"),
    ("len(f'{number}')", "number.value = 2", "number.other = 2"),
    ("number()", "number.value = 2", "number.other = 2"),
    ("number[1]", "number.value = 2", "number.other = 2"),
    ("number[ti.cast(1, int)]", "number.value = 2", "number.other = 2"),
    ("number.converted", "number.value = 2", "number.other = 2"),
    ("(number + func()).n", "settings.n = 2", "settings.other = 2"),
    ("converts(number)", "number.value = 2", "number.other = 2"),
    ("converts_member()", "holder.number.value = 2", "holder.number.other = 2"),
    ("float(FromGlobal())", "n = 2", "calls = 5"),
    ("max([1, 2], key=weighted)", "n = -1", "calls = 5"),
    ("described(derived)", "n = 2", "calls = 5"),
    ("derived.method()", "n = 2", "calls = 5"),
    ("derived.method()", "Base.n = 2", "calls = 5"),
    ("super(Derived, derived).n", "Base.n = 2", "Derived.n = 2"),
    ("type(settings).n", "Settings.n = 2", "settings.other = 2"),
    ("vars(settings)['n']", "settings.n = 2", "settings.other = 2"),
    ("from_vars(settings)", "settings.n = 2", "n = 2"),
    ("computed_name(settings, 'N')", "settings.n = 2", "n = 2"),
    ("computed_name(module, 'N')", "module.n = 2", "n = 2"),
    ("dataclasses.astuple(settings)[0]", "settings.n = 2", "n = 2"),
    ("dataclasses.replace(settings, other=3).n", "settings.n = 2", "calls = 5"),
    ("getter(settings)", "settings.n = 2", "n = 2"),
    ("matches(settings)", "settings.n = 2", "n = 2"),
    ("1 if ti.static(left == right) else 2", "left.n = 2", "n = 2"),
    ("singleton().n", "singleton().n = 2", "calls = 5"),
    ("dispatched(0)", "n = 2", "calls = 5"),
    ("imports()", "module.n = 2", "module.other = 2"),
    ("imports_from()", "module.n = 2", "module.other = 2"),
    ("imports_by_name()", "module.n = 2", "module.other = 2"),
    ("defaults()", "items[0] = 2", "items[1] = 2"),
    ("defaults()", "vector[0] = 2", "items = [2]"),
    ("point.method()", "Point.kind.method = ti.func(doubled)", "n = 2"),
    ("Point(1).scaled", "n = 2", "calls = 5"),
    ("Point(1) * 1", "n = 2", "calls = 5"),
    ("member(point)", "point.x = 2", "n = 2"),
]


@pytest.fixture(autouse=True)
def forget_module():
    yield
    sys.modules.pop("guarded_module", None)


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


@pytest.mark.parametrize("read", ["float(number)", "converts(number)", "number.converted"])
def test_special_methods_are_guarded_under_a_profiler(run_cell, read):
    names = run_cell(f"{PRELUDE}\n@ti.kernel\ndef k() -> int:\n    return {read}\n")
    with cProfile.Profile():
        hook = sys.getprofile()
        assert names["k"]() == 1
        assert sys.getprofile() is hook
    names["number"].value = 2
    assert names["k"]() == 2


def test_a_failed_compilation_leaves_no_profile_hook(run_cell):
    names = run_cell(f"{PRELUDE}\n@ti.kernel\ndef k() -> int:\n    return converts(settings)\n")
    with pytest.raises(TypeError, match="Settings"):
        names["k"]()
    assert sys.getprofile() is None


def test_a_changed_cell_of_a_pandas_table_is_seen():
    table = pytest.importorskip("pandas").DataFrame({"E": [1.0]}, index=["steel"])

    @ti.kernel
    def read() -> float:
        return table.loc["steel", "E"] + table.at["steel", "E"] + table.iloc[0, 0] + table.shape[1]

    assert (read(), read()) == (4, 4)
    (instance,) = read._instances.values()
    assert read() == 4 and list(read._instances.values()) == [instance]
    table.loc["steel", "E"] = 4.0
    assert read() == 13
    table["nu"] = 0.3
    assert read() == 14
