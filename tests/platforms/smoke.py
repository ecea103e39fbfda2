"""Runs labkit's commands as a user would, under a folder with a space and letters beyond ASCII.

Usage: python tests/platforms/smoke.py CHECK ...   with the checks `run`, `profile` and `lab`.
"""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil

LABKIT = [sys.executable, "-m", "labkit"]
PATIENCE_SECONDS = 600
STENCIL = """
import taichi as ti

ti.init(arch=ti.cpu)
old, new = ti.field(ti.f32, (1024, 1024)), ti.field(ti.f32, (1024, 1024))

@ti.kernel
def glätten():
    for i, j in new:
        new[i, j] = old[i - 1, j] + old[i + 1, j]  # Δ

for _ in range(20):
    glätten()
"""


def labkit(*arguments):
    command = [*LABKIT, *map(str, arguments)]
    return subprocess.check_output(command, timeout=PATIENCE_SECONDS).decode(errors="replace")


def run(home):
    script = shutil.copy(Path(__file__).with_name("kernels.py"), home)
    assert labkit("run", script).strip() == "The kernels work."
    assert list((home / "cache").glob("*.kernel"))


def profile(home):
    (script := home / "my stencil.py").write_text(STENCIL, encoding="utf-8")
    report = labkit("profile", script, "--json", home / "lines.json")
    lines = json.loads((home / "lines.json").read_text(encoding="utf-8"))["lines"]
    assert "old[i - 1, j]" in report, report
    assert any(line["kernel"] == "glätten" and line["time_ms"] > 0 for line in lines), lines


def lab(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = os.urandom(16).hex()
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--port-retries=0"]
    command = [*LABKIT, "lab", str(home / "my course"), *options, "--log-level=ERROR"]
    server = psutil.Popen(command, env=os.environ | {"JUPYTER_TOKEN": token}, stdout=subprocess.PIPE)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, data=None):
        return opener.open(f"http://127.0.0.1:{port}/{path}?token={token}", data, PATIENCE_SECONDS).read()

    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while server.poll() is None and time.monotonic() < deadline and not is_listening(port):
            time.sleep(0.2)
        assert "00_start" in [each["name"] for each in json.loads(ask("api/contents"))["content"]]
        assert b"jupyter-config-data" in ask("lab")
        ask("api/shutdown", b"")
        assert server.wait(PATIENCE_SECONDS) == 0
    finally:
        if server.poll() is None:
            for process in [*server.children(recursive=True), server]:
                process.kill()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    checks = {check.__name__: check for check in (run, profile, lab)}
    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(checks):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(prefix="Zoë 李 ", ignore_cleanup_errors=True) as folder:
        os.environ.update(HOME=folder, USERPROFILE=folder, LABKIT_CACHE_DIR=str(Path(folder, "cache")))
        for name in sys.argv[1:]:
            checks[name](Path(folder))
            print(
                f"labkit {name} works on {platform.platform()}, Python {platform.python_version()}",
                flush=True,
            )
