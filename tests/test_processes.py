import subprocess
import sys

from labkit.base.processes import descendants, kill_descendants

# Starts a child, which starts another. Each says when it runs, and ends when the one below it does.
CHAIN = """
import subprocess, sys, time
source, depth = sys.argv[1], int(sys.argv[2])
print(flush=True)
subprocess.run([sys.executable, "-c", source, source, str(depth - 1)]) if depth else time.sleep(60)
"""


def test_all_descendants_are_killed_and_the_process_is_not():
    with subprocess.Popen([sys.executable, "-c", CHAIN, CHAIN, "2"], stdout=subprocess.PIPE) as process:
        for _ in range(3):
            process.stdout.readline()
        assert len(descendants(process.pid)) >= 2

        kill_descendants(process.pid)

        process.communicate(timeout=30)  # The pipe stays open while any of them lives.
    assert process.returncode == 0
    assert descendants(process.pid) == []
