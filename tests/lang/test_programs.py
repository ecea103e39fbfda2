import pytest

import labkit as ti
from tests.lang import transcripts

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUNS = [
    pytest.param(backend, program, id=f"{backend}-{program.name}")
    for program in transcripts.programs()
    for backend in (["cpu"] if program.name.endswith("(CPU only)") else ["interpreter", "cpu", "cuda"])
]


@pytest.mark.parametrize(("backend", "program"), RUNS, indirect=["backend"])
def test_each_step_gives_what_the_program_says(backend, program):
    outcomes = transcripts.run(program, ti, after_each=ti.sync)
    wrong = [
        f"{program.path.name}:{step.statement.lineno}: {outcome.text} {outcome.message}, not {step.expected}"
        for step, outcome in zip(program.steps, outcomes, strict=True)
        if not outcome.matches(step.expected)
    ]
    assert not wrong, "\n".join(wrong)
