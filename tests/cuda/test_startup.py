import subprocess
import sys

import pytest

import labkit as ti
from labkit import cli
from labkit.compiler.cuda.nvrtc import CudaUnavailableError
from labkit.runtime import config
from labkit.runtime.cuda import stream


@pytest.mark.parametrize(
    ("arch", "chosen"),
    [
        (ti.cuda, "cuda"),
        (ti.gpu, "cuda"),
        ([ti.vulkan, ti.cuda], "cuda"),
        ([ti.cpu, ti.cuda], "cpu"),
        (None, "cpu"),
    ],
)
def test_init_chooses_the_first_back_end_that_works(cuda, capsys, arch, chosen):
    ti.init(arch=arch)
    assert (config.current().backend, capsys.readouterr().err) == (chosen, "")


def test_another_gpu_back_end_means_cuda_unless_fallback_is_off(cuda, capsys):
    ti.init(arch=[ti.metal, ti.vulkan])
    assert config.current().backend == "cuda"
    assert capsys.readouterr().err == "labkit: kernels run on CUDA, because labkit has no metal back end\n"
    with pytest.raises(RuntimeError, match="no opengl back end"):
        ti.init(arch=ti.opengl, enable_fallback=False)


def test_without_a_gpu_kernels_run_on_the_cpu_unless_fallback_is_off(monkeypatch, capsys):
    def no_gpu():
        raise CudaUnavailableError("there is no driver")

    monkeypatch.setattr(stream, "_opened", None)
    monkeypatch.setattr(stream, "open_gpu", no_gpu)
    before = config.current()
    for arch in (ti.cuda, ti.gpu):
        with pytest.raises(ti.TaichiRuntimeError, match="CUDA cannot be used: there is no driver"):
            ti.init(arch=arch, enable_fallback=False)
    with pytest.raises(SystemExit, match="CUDA cannot be used"):
        cli.main(["bench", "mpm", "--arch=cuda", "--small"])
    assert config.current() is before
    ti.init(arch=ti.vulkan)
    assert "on the CPU, because labkit has no vulkan back end, and there is no" in capsys.readouterr().err
    for arch in (ti.cuda, ti.gpu, [ti.cuda, ti.cpu]):
        ti.init(arch=arch)
        assert config.current().backend == "cpu"
        assert capsys.readouterr().err == "labkit: kernels run on the CPU, because there is no driver\n"


def test_the_cpu_back_end_loads_no_cuda_library():
    loaded = "{'cupy', 'cuda.bindings'} & set(sys.modules)"
    script = f"import sys, labkit as ti; ti.init(); ti.sync(); sys.exit(len({loaded}))"
    assert subprocess.run([sys.executable, "-c", script], timeout=120).returncode == 0


def test_an_error_that_nothing_waited_for_is_shown_at_exit(emulator, tmp_path, pytestconfig):
    (script := tmp_path / "script.py").write_text(f"""
import pathlib, sys
sys.path.insert(0, {str(pytestconfig.rootpath)!r})
import labkit as ti
from labkit.runtime.cuda import stream
from tests.cuda.emulator import Emulator

stream.open_gpu = lambda: Emulator(pathlib.Path(__file__).parent)
ti.init(arch=ti.cuda)
x = ti.field(ti.i32, 2)

@ti.kernel
def poke(at: ti.i32):
    x[at] = 1

poke(2)
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert "write to `x` at index [2] is out of range" in done.stderr
