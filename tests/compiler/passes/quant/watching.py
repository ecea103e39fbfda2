"""Makes kernels from text, and looks at what a call launches."""

import linecache
import textwrap

import labkit as ti
from labkit.runtime import launch_hook


def kernel_of(lines, **names):
    """A kernel of one integer `n`."""
    source = "@ti.kernel\ndef k(n: int):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"
    name, namespace = f"<quant {hash(source)}>", {"ti": ti, **names}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), namespace)
    return namespace["k"]


def last_launch(call):
    programs = []

    class Watcher(launch_hook.LaunchHook):
        def launched(self, program, seconds):
            programs.append(program)

    with launch_hook.observing(Watcher()):
        call()
    return programs[-1] if programs else None


def notes_of(call):
    program = last_launch(call)
    return "\n".join(map(str, program.executable.remarks)) if program else ""
