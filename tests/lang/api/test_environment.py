import pytest

import labkit as ti


def test_variables_give_the_options_that_a_call_leaves_out(monkeypatch, tmp_path):
    variables = {"DEBUG": 1, "DEFAULT_FP": 64, "DEFAULT_IP": "", "FAST_MATH": 0, "RANDOM_SEED": 5}
    variables |= {"CPU_MAX_NUM_THREADS": 3, "DEVICE_MEMORY_GB": 0.5, "OFFLINE_CACHE_FILE_PATH": tmp_path}
    for name, value in variables.items():
        monkeypatch.setenv(f"TI_{name}", str(value))
    cfg = ti.cfg

    ti.init()
    assert (cfg.debug, cfg.default_fp, cfg.default_ip, cfg.fast_math) == (True, ti.f64, ti.i32, False)
    assert (cfg.random_seed, cfg.cpu_max_num_threads, cfg.device_memory_GB) == (5, 3, 0.5)
    assert cfg.offline_cache_file_path == str(tmp_path)

    ti.init(ti.cpu, ti.f32, debug=False, random_seed=0, print_ir=True)
    assert (cfg.debug, cfg.default_fp, cfg.random_seed, cfg.cpu_max_num_threads) == (False, ti.f32, 0, 3)


def test_ti_arch_overrides_the_call(monkeypatch):
    monkeypatch.setenv("TI_ARCH", "x64")
    ti.init(ti.vulkan, enable_fallback=False)
    assert ti.cfg.arch == ti.cpu


@pytest.mark.parametrize("name", ["TI_ARCH", "TI_DEBUG", "TI_DEFAULT_FP", "TI_RANDOM_SEED"])
def test_a_bad_value_names_its_variable(monkeypatch, name):
    monkeypatch.setenv(name, "some")
    with pytest.raises(ValueError, match=f"`{name}` must be .*, not 'some'"):
        ti.init()
