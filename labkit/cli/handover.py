"""Lets another Python program take this command's place."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn


def hand_over_to_python(arguments: Sequence[str], variables: Mapping[str, str]) -> NoReturn:
    """The program gets the standard streams, Ctrl-C and these extra variables, and gives the exit status."""
    command, environment = [sys.executable, *arguments], {**os.environ, **variables}
    if sys.platform == "win32":
        # There `exec` splits arguments at their spaces, and returns to the shell while the program runs.
        for event in (signal.SIGINT, signal.SIGBREAK):  # The console sends these to the child too.
            signal.signal(event, lambda *_: None)
        status = subprocess.call(command, env=environment)
        sys.exit(ctypes.c_int32(status).value)  # `exit` takes no unsigned status, such as that of a crash.
    os.execve(sys.executable, command, environment)
