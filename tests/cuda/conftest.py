import pytest

from labkit.compiler.recipes import CudaRecipe
from labkit.compiler.schedule.gpu_target import GpuTarget
from labkit.runtime.launch_hook import LaunchHook, observing


class Programs(LaunchHook):
    def __init__(self):
        self.seen = []

    def launched(self, program, seconds):
        self.seen.append(program)


@pytest.fixture
def program_of():
    """Calls a kernel, and gives its compiled program."""

    def run(kernel, *args):
        with observing(programs := Programs()):
            kernel(*args)
        return programs.seen[0]

    return run


@pytest.fixture
def code_of(program_of, needs_nvrtc):
    """Calls a kernel on the current back end, and gives what it compiles to for sm_90."""

    def run(kernel, *args):
        program = program_of(kernel, *args)
        return CudaRecipe(program.kernel, program.config.options, GpuTarget()).compile()

    return run
