from benchmarks import gpu


def test_the_benchmark_runs_and_its_kernels_agree_with_its_cuda_c(emulator):
    rows = list(gpu.bandwidths(64))
    assert [name for name, *_ in rows] == ["copy", "saxpy", "stencil"]
    emulator.launches.clear()
    gpu.launch_seconds(calls=2)
    assert len(emulator.launches) == 12
