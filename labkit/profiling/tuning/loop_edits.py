"""Edits the hints above loops, so that they are compiled as they are in a trial."""

import ast
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

from labkit.base.span import Span
from labkit.compiler.ir import ops
from labkit.compiler.ir.places import FieldPlace, base_name
from labkit.compiler.ir.remarks import Kind, Remark
from labkit.lang.fields.call_sites import LANGUAGE_FOLDER
from labkit.profiling.knobs import key_of
from labkit.profiling.loop_choice import CHOICES, choices_of, parallel_loops
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.source_edits import CannotEditError, Edit, SourceFile, Sources, last_name
from labkit.runtime.program import Program

_CACHING_HINTS = ("block_local", "mesh_local")
_HINTS = (*_CACHING_HINTS, "loop_config", "block_dim", "cache_read_only", "bit_vectorize")


def hinted_fields(loop: ops.Parallel) -> frozenset[str]:
    """The names of the fields that a loop asks to cache, and `*` if it leaves the choice to the compiler."""
    named = map(base_name, (*loop.caching.block_local, *loop.caching.mesh_local))
    return frozenset([*named, *["*"] * (loop.caching.bls == "auto")])


def is_idle(choice: str, value: Any, loop: Span, hinted: Container[str], remarks: Iterable[Remark]) -> bool:
    """Whether the compiler's remarks show that a choice has changed nothing in a loop."""
    own = [each for each in remarks if each.span == loop]
    if choice == "bls":
        cached = [each.field for each in own if each.kind is Kind.CACHED]
        return all(field in hinted for field in cached) if value == "auto" else not hinted
    # Another choice that is not carried out in full may still have had an effect.
    refused = (each.get("choice") for each in own if each.kind is Kind.NOT_AS_PLANNED)
    return choice in ("tile", "vector_loop") and choice in refused


def editable_loop(span: Span, sources: Sources) -> ast.For | None:
    """None for a loop that the user has not written as a `for`, such as that of `x.fill(0)`."""
    try:
        return None if span.file.startswith(LANGUAGE_FOLDER) else sources[span.file].loop_at(span)
    except CannotEditError:
        return None


def hint_edits(trial: Trial, changes: Mapping[str, Any], sources: Sources) -> list[Edit]:
    for_all = {name: changes[key] for name in CHOICES if (key := key_of(name, ())) in changes}
    remarks = [remark for program in trial.launches for remark in program.executable.remarks]
    instances: dict[Span, list[tuple[Program, ops.Parallel]]] = {}
    for program in trial.launches:
        for span, loop in parallel_loops(program):
            instances.setdefault(span, []).append((program, loop))
    edits: list[Edit] = []
    for span, loops in instances.items():
        own = (choices_of(each) for each in trial.config.loop_overrides if each.applies_to(span))
        choices = {name: value for each in (*own, for_all) for name, value in each.items()}
        hinted = frozenset[str]().union(*(hinted_fields(loop) for _, loop in loops))
        choices = {name: it for name, it in choices.items() if not is_idle(name, it, span, hinted, remarks)}
        if choices and (node := editable_loop(span, sources)):
            edits += _edits(trial, sources[span.file], node, choices, loops)
    return edits


def _edits(
    trial: Trial,
    file: SourceFile,
    node: ast.For,
    choices: dict[str, Any],
    loops: list[tuple[Program, ops.Parallel]],
) -> Iterator[Edit]:
    hints, lines = _hints_above(file, node), []
    if choices.get("bls") == "auto":
        found = {frozenset(_caching_hints(trial, file, node, *each)) for each in loops}
        if len(found) == 1 and None not in (calls := found.pop()):  # Otherwise the keyword says the same.
            lines = sorted(map(str, calls))
            del choices["bls"]
    elif choices.get("bls") == "off":
        removed = [call for call in hints if last_name(call.func) in _CACHING_HINTS]
        yield from (file.remove(file.statement(call)) for call in removed)
        if removed and all(loop.caching.bls != "auto" for _, loop in loops):
            del choices["bls"]
    keywords = {name: repr(value).replace("'", '"') for name, value in choices.items()}
    # A later call overrides an earlier one.
    last = next((call for call in hints if last_name(call.func) in ("loop_config", "block_dim")), None)
    if last and last_name(last.func) == "loop_config" and all(each.arg for each in last.keywords):
        yield from file.change_arguments(last, keywords=keywords)
    elif keywords:
        lines.insert(
            0, f"{file.ti}.loop_config({', '.join(f'{name}={text}' for name, text in keywords.items())})"
        )
    yield file.insert(node, lines, after=False)


def _hints_above(file: SourceFile, node: ast.For) -> list[ast.Call]:
    """The calls of hints that stand directly above a loop, the nearest first."""
    block = file.block(node)
    above = reversed(block[: block.index(node)])
    calls = (each.value if isinstance(each, ast.Expr) and file.stands_alone(each) else None for each in above)
    hints = itertools.takewhile(
        lambda call: isinstance(call, ast.Call) and last_name(call.func) in _HINTS, calls
    )
    return [each for each in hints if isinstance(each, ast.Call)]


def _caching_hints(
    trial: Trial, file: SourceFile, node: ast.For, program: Program, loop: ops.Parallel
) -> Iterator[str | None]:
    """A hint for each field that was cached without one. None for a field that has no name at the loop."""
    hinted = hinted_fields(loop)
    for remark in program.executable.remarks:
        if remark.kind is Kind.CACHED and remark.span == loop.span and remark.field not in hinted:
            for name in _names_at_loop(trial, file, node, loop, str(remark.field)):
                yield name and f"{file.ti}.{remark.get('hint')}({name})"


def _names_at_loop(
    trial: Trial, file: SourceFile, node: ast.For, loop: ops.Parallel, noted: str
) -> list[str | None]:
    """A remark may call a field by its `name=`, or by the parameter of a `ti.func`."""
    function = file.function(node)
    assert function is not None
    written = {ast.unparse(each) for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute)}
    parameters = {each.arg for each in function.args.args}
    assigned = {
        it.id for it in ast.walk(function) if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)
    }
    places = [
        op.place for op in loop.body.walk() if isinstance(op, ops.Access) and base_name(op.place) == noted
    ]
    layouts = [each.layout for each in places if isinstance(each, FieldPlace)]
    paths = [
        path
        for path, field in trial.outcome.fields.items()
        if any(scalar.placement is layout for scalar in field.scalar_fields() for layout in layouts)
    ]
    if len(paths) == 1 and noted in parameters & written:
        return [noted]
    names: list[str | None] = []
    for path in paths:
        # What the lab calls `solver.x`, a method calls `self.x`.
        spellings = (path, f"self.{path.partition('.')[2]}")
        visible = (
            it
            for it in spellings
            if it in written and it.partition(".")[0] not in assigned | parameters - {"self"}
        )
        names.append(next(visible, None))
    return names or [None]
