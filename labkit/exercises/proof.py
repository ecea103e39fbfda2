"""Shows, in one run of a lesson, that its cells work and that its exercises can be done."""

import os

from labkit.exercises.expectations import WARNING
from labkit.exercises.lessons import Lesson, source_of, tag_of
from labkit.exercises.runner import Limits, Stopped, running


def prove(lesson: Lesson, limits: Limits) -> list[str]:
    """The lesson's faults. No cell may raise, each starting code must fail, and each solution must pass."""
    faults, started = list[str](), set[str]()
    try:
        with running(lesson.path.parent, {**os.environ, "LABKIT_SMALL": "1"}, limits) as runner:
            runner.run(f"__import__('warnings').filterwarnings('error', {WARNING!r})")
            for cell in lesson.with_solutions()["cells"]:
                if cell["cell_type"] != "code":
                    continue
                error, verdict = runner.run(source := source_of(cell))
                role, name = tag_of(cell)
                if error:
                    return [*faults, f"this cell raised {error}\n{source}"]
                if role != "check":
                    continue
                if verdict is None:
                    faults.append(f"{name}: the check cell has no `@check`")
                elif name not in started and verdict.status == "passed":
                    faults.append(f"{name}: the starting code passes")
                elif name in started and verdict.status != "passed":
                    faults.append(f"{name}: the solution fails. {verdict.message}")
                started.add(name)
    except Stopped as stopped:
        faults.append(str(stopped))
    return list(dict.fromkeys(faults))
