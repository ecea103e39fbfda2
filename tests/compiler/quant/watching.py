"""Looks at the kernels that a call launches."""

from labkit.runtime import observer


def last_launch(call):
    programs = []

    class Watcher(observer.Observer):
        def launched(self, program, seconds):
            programs.append(program)

    with observer.observing(Watcher()):
        call()
    return programs[-1] if programs else None


def notes_of(call):
    program = last_launch(call)
    return "\n".join(map(str, program.executable.notes)) if program else ""
