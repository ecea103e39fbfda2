"""What an experiment measures: the text of a cell, or a function that sets up and returns the step."""

import __future__

import ast
import inspect
from collections.abc import Callable, Mapping
from types import CodeType
from typing import Any, NamedTuple, Protocol

from labkit.base.nesting import room_for_nesting
from labkit.lang.kernels.kernel import Kernel
from labkit.profiling.sandbox.reachability import Names, names_read, names_used, reach


class Expression(str):
    """A variable's value as source text, which is evaluated where the cell assigns the variable."""

    __slots__ = ()


class Prepared(NamedTuple):
    """A finished set-up. `root` leads to all that the step can reach; `values` are the variables' values."""

    step: Callable[[], object]
    root: object
    values: dict[str, Any]


class Workload(Protocol):
    variables: tuple[str, ...]
    """The names that a configuration may override."""
    inputs: object
    """Leads to all that a run can read from outside."""
    namespace: dict[str, Any]
    """Where a run binds its names."""
    bound: frozenset[str]
    """The names that a run binds before it reads them."""
    loop_variables: frozenset[str]
    """The names that only count the step's loops, and are no results."""

    def set_up(self, overrides: Mapping[str, Any]) -> Prepared: ...

    def interpret(self, value: Any, as_written: Any) -> Any:
        """What a value that the user gave for a variable means."""

    def why_inert(self, variable: str) -> str:
        """Why the variable cannot affect a run. Empty if it can."""


class NoStepError(ValueError):
    """There is nothing to measure."""


class SetUpFunction:
    """A function that returns the step, as a workload. Its parameters with defaults are the variables."""

    def __init__(self, function: Callable[..., Callable[[], object]]) -> None:
        self._function = function
        self.inputs: object = function
        parameters = inspect.signature(function).parameters.values()
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self.variables = tuple(self._defaults)
        self.namespace: dict[str, Any] = {}
        self.bound = self.loop_variables = frozenset[str]()

    def set_up(self, overrides: Mapping[str, Any]) -> Prepared:
        step = self._function(**overrides)
        if not callable(step):
            raise NoStepError(f"the set-up function must return the step, as in `return step`, not {step!r}")
        return Prepared(step, step, {**self._defaults, **overrides})

    def interpret(self, value: Any, as_written: Any) -> Any:
        return value

    def why_inert(self, variable: str) -> str:
        return ""


class _Statement(NamedTuple):
    """A statement of the set-up.

    `sets` maps each variable that it assigns, but does not read, to its text.
    """

    code: CodeType
    sets: dict[str, Expression]
    is_simple: bool


class Cell:
    """A notebook cell as a workload. Its last statement is the step.

    It runs in `namespace` itself, so that functions from earlier cells see the cell's names. `linecache`
    must know `filename`, for kernels to find their source.
    """

    @room_for_nesting()  # Compiling a syntax tree takes a level of recursion for each term of a sum.
    def __init__(self, source: str, filename: str, namespace: dict[str, Any]) -> None:
        tree = ast.parse(source, filename)
        if not tree.body:
            raise NoStepError("the cell is empty; its last statement is the step that is measured")
        whole = compile(tree, filename, "exec", dont_inherit=True)
        self.source, self.filename, self.namespace = source, filename, namespace
        self._flags = whole.co_flags & __future__.annotations.compiler_flag
        *before, last = tree.body
        self._defines = last.name if isinstance(last, ast.FunctionDef) else None
        first_line = ast.unparse(last).partition("\n")
        self.step_line = last.lineno
        self.step_text = f"{self._defines}()" if self._defines else first_line[0] + " …" * bool(first_line[1])
        self._statements = [self._statement(node) for node in (tree.body if self._defines else before)]
        self._step = self._compile(ast.Expression(last.value) if isinstance(last, ast.Expr) else last)
        self.variables = tuple(dict.fromkeys(name for each in self._statements for name in each.sets))
        self._root = Names(namespace, tuple(names_used(whole)))
        self._reads = frozenset(names_read(whole))
        targets = (node.target for node in ast.walk(last) if isinstance(node, ast.For) and not self._defines)
        self.loop_variables = frozenset(name for target in targets for name, _ in _assigned(target, "_"))

        bound, inputs = set[str](), list[str]()
        for node in tree.body:
            inputs += (name for name in names_read(self._compile(node)) if name not in bound)
            bound.update(_surely_bound(node))
        self.inputs: object = Names(namespace, tuple(inputs))
        self.bound = frozenset(self._root.names) - frozenset(inputs)

    def set_up(self, overrides: Mapping[str, Any]) -> Prepared:
        namespace, values = self.namespace, {}
        for code, sets, is_simple in self._statements:
            if not (is_simple and sets.keys() & overrides.keys()):
                exec(code, namespace)
            for name, text in sets.items():
                if name in overrides:
                    values[name] = value = overrides[name]
                    namespace[name] = eval(value, namespace) if isinstance(value, Expression) else value
                else:
                    values[name] = namespace[name] if _is_plain(namespace[name]) else text
        if self._defines is None:
            return Prepared(lambda: eval(self._step, namespace), self._root, values)
        step = namespace[self._defines]
        parameters = inspect.signature(step).parameters.values()
        if not isinstance(step, Kernel) or any(each.default is each.empty for each in parameters):
            raise NoStepError(
                f"the last statement is the step; end the cell with a call of `{self._defines}`"
            )
        return Prepared(step, self._root, values)

    def interpret(self, value: Any, as_written: Any) -> Any:
        """Text is Python source, except that a variable which holds a string takes bare words too."""
        if not isinstance(value, str) or isinstance(value, Expression):
            return value
        holds_string = type(as_written) is str
        try:
            literal = ast.literal_eval(value)
        except ValueError:
            return value if holds_string else Expression(ast.unparse(ast.parse(value.strip())))
        except SyntaxError:
            if holds_string:
                return value
            raise ValueError(f"{value!r} is not a Python expression") from None
        if holds_string:
            return literal if isinstance(literal, str) else value
        return literal if _is_plain(literal) and not isinstance(literal, str) else Expression(repr(literal))

    def why_inert(self, variable: str) -> str:
        read_elsewhere = (part.name for part in reach(self.inputs).parts if part.owner is self.namespace)
        return "" if variable in self._reads or variable in read_elsewhere else "the cell never reads it"

    def _compile(self, node: ast.stmt | ast.Expression) -> CodeType:
        tree, mode = (node, "eval") if isinstance(node, ast.Expression) else (ast.Module([node], []), "exec")
        code: CodeType = compile(tree, self.filename, mode, self._flags, dont_inherit=True)
        return code

    def _statement(self, node: ast.stmt) -> _Statement:
        code = self._compile(node)
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            return _Statement(code, {}, is_simple=False)
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        texts = dict(pair for target in targets for pair in _assigned(target, ast.unparse(node.value)))
        sets = {name: Expression(text) for name, text in texts.items() if name not in names_read(code)}
        return _Statement(code, sets, is_simple=len(targets) == 1 and isinstance(targets[0], ast.Name))


def _assigned(target: ast.expr, text: str) -> list[tuple[str, str]]:
    """The names that assigning the expression `text` to `target` binds, each with the text of its value."""
    if isinstance(target, ast.Name):
        return [(target.id, text)]
    if isinstance(target, ast.Tuple | ast.List) and not any(isinstance(e, ast.Starred) for e in target.elts):
        whole = ast.parse(text, mode="eval").body
        spelt_out = isinstance(whole, ast.Tuple) and len(whole.elts) == len(target.elts)
        items = whole.elts if isinstance(whole, ast.Tuple) and spelt_out else None
        return [
            pair
            for at, element in enumerate(target.elts)
            for pair in _assigned(element, ast.unparse(items[at]) if items else f"[*({text})][{at}]")
        ]
    return []


def _surely_bound(node: ast.stmt) -> list[str]:
    match node:
        case ast.Assign(targets):
            return [name for target in targets for name, _ in _assigned(target, "_")]
        case ast.AnnAssign(ast.Name(name), _, value) if value:
            return [name]
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
    return []


def _is_plain(value: Any) -> bool:
    """Whether a value is small and immutable, so that a row can hold it."""
    if type(value) is tuple:
        return len(value) <= 16 and all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float) or (type(value) is str and len(value) <= 200)
