"""Turns a configuration into a patch: the edits of the user's source that give the same program."""

import ast
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from labkit.base.quantized import QuantType
from labkit.base.scalars import DataType
from labkit.profiling.knobs import KNOBS
from labkit.profiling.trial import Trial
from labkit.profiling.tuning.field_edits import layout_edits
from labkit.profiling.tuning.field_source import assigned_name
from labkit.profiling.tuning.loop_edits import hint_edits
from labkit.profiling.tuning.patch import Patch
from labkit.profiling.tuning.source_edits import CannotEditError, Edit, SourceFile, Sources, first_line
from labkit.profiling.workload import Cell, Expression, Workload

_FUSION_NOTES = {
    "on": "# Put this line above the step's launches, and indent them:\nwith ti.fused():",
    "off": "# Take the step's launches out of their `with ti.fused():` blocks.",
}


def patch_for(workload: Workload, trial: Trial, changes: Mapping[str, Any]) -> Patch:
    """`trial` has just run the workload under `changes`."""
    sources = Sources()
    home = workload.filename if isinstance(workload, Cell) else ""
    edits, notes = layout_edits(trial, sources) if "layout" in changes else ([], [])
    edits += hint_edits(trial, changes, sources)
    for name in (name for name in changes if name not in KNOBS):
        try:
            edits += list(_variable_edits(workload, name, spell(changes[name]), sources))
        except CannotEditError:
            notes.append(f"# In place of its value as written:\n{name} = {spell(changes[name])}")
    notes += [_FUSION_NOTES[changes["fuse"]]] if changes.get("fuse") in _FUSION_NOTES else []
    if "arch" in changes or "threads" in changes:
        spans = (op.span for program in trial.launches for op in program.kernel.body.walk())
        files = [sources[name] for name in dict.fromkeys([home, *(span.file for span in spans if span)])]
        try:
            edits += _init_edits(changes, files)
        except CannotEditError:
            notes.append(
                "\n#   ".join(["# Pass to ti.init:", *map("=".join, _init_keywords(changes, "ti").items())])
            )
    return Patch.of(sources, edits, notes, home)


def spell(value: Any) -> str:
    """A value as source text."""
    if isinstance(value, QuantType):
        return f"ti.types.{value!r}".replace("compute=", "compute=ti.")
    if isinstance(value, DataType):
        return f"ti.{value}"
    return str(value) if isinstance(value, Expression) else repr(value)


def _variable_edits(workload: Workload, name: str, text: str, sources: Sources) -> Iterator[Edit]:
    """A cell's variable is assigned at its top level. That of a set-up function is a parameter's default."""
    if not isinstance(workload, Cell):
        yield _default_edit(workload.inputs, name, text, sources)
        return
    file = sources[workload.filename]
    for statement in file.tree.body:
        if not isinstance(statement, ast.Assign | ast.AnnAssign) or statement.value is None:
            continue
        uses = {type(it.ctx) for it in ast.walk(statement) if isinstance(it, ast.Name) and it.id == name}
        if uses == {ast.Store}:
            values = [statement.value, *getattr(statement.value, "elts", ())]
            value = next((each for each in values if assigned_name(file, each) == name), None)
            if value is None or len(getattr(statement, "targets", ())) > 1:
                yield file.insert(statement, [f"{name} = {text}"], after=True)
            elif ast.unparse(value) != text:
                yield file.replace(value, text)


def _default_edit(function: object, name: str, text: str, sources: Sources) -> Edit:
    if inspect.isfunction(function):
        file, line = sources[function.__code__.co_filename], function.__code__.co_firstlineno
        for given in (
            it.args for it in file.parents if isinstance(it, ast.FunctionDef) and first_line(it) == line
        ):
            positional = zip(reversed(given.args), reversed(given.defaults), strict=False)
            for parameter, default in (*positional, *zip(given.kwonlyargs, given.kw_defaults, strict=True)):
                if parameter.arg == name and default:
                    return file.replace(default, text)
    raise CannotEditError("the set-up is not a plain function")


def _init_keywords(changes: Mapping[str, Any], ti: str) -> dict[str, str]:
    spellings = {"arch": ("arch", f"{ti}.{{}}"), "threads": ("cpu_max_num_threads", "{}")}
    return {
        keyword: text.format(changes[key]) for key, (keyword, text) in spellings.items() if key in changes
    }


def _init_edits(changes: Mapping[str, Any], files: list[SourceFile]) -> list[Edit]:
    calls = [
        (file, it) for file in files for it in file.calls("init") if file.source(it.func) == f"{file.ti}.init"
    ]
    if len(calls) != 1:
        raise CannotEditError("there is not exactly one call of `ti.init` beside the kernels")
    ((file, call),) = calls
    keywords = _init_keywords(changes, file.ti)
    by_position = (
        [file.replace(call.args[0], keywords.pop("arch"))] if call.args and "arch" in keywords else []
    )
    return by_position + file.change_arguments(call, keywords=keywords)
