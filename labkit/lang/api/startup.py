"""`ti.init`, `ti.reset` and `ti.cfg`."""

import difflib
import inspect
import math
import operator
from pathlib import Path
from typing import Any

from labkit.base.scalars import DataType, f32, f64, i32, i64
from labkit.compiler.ir.loop_plan import MAX_THREADS
from labkit.compiler.options import Options
from labkit.lang.api import environment
from labkit.lang.api.archs import Arch, choose_back_end, cpu, cuda
from labkit.lang.core import tracing
from labkit.lang.core.diagnostics import also
from labkit.lang.values import dtypes
from labkit.runtime import backends, config, pending, random_stream, workspace
from labkit.runtime.cuda import stream
from labkit.runtime.storage.memory import heap_limit

_LOG_LEVELS = "trace", "debug", "info", "warn", "error", "critical"
TRACE, DEBUG, INFO, WARN, ERROR, CRITICAL = _LOG_LEVELS
_options: dict[str, Any] = {"random_seed": 0, "log_level": INFO, "cuda_stack_limit": 0}
"""The options of the latest `ti.init` that are no part of a `Config`."""

_BYTES_PER_CALL = 64  # A small frame, so that what fits in Taichi's stack is not too deep here.
_WITHOUT_MEANING = """
    ad_stack_size advanced_optimization allow_nv_shader_extension auto_mesh_local_default_occupacy
    cache_loop_invariant_global_vars cfg_optimization cpu_block_dim_adaptive
    default_cpu_block_dim default_gpu_block_dim default_up demote_dense_struct_fors
    demote_no_access_mesh_fors detect_read_only device_memory_fraction
    experimental_auto_mesh_local flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg
    half2_vectorization log_level lower_access make_block_local
    make_cpu_multithreading_loop make_mesh_block_local make_thread_local max_block_dim
    mesh_localize_all_attr_mappings mesh_localize_from_end_mapping mesh_localize_to_end_mapping
    move_loop_invariant_outside_if num_compile_threads offline_cache_cleaning_factor
    offline_cache_cleaning_policy offline_cache_max_size_of_files opt_level
    optimize_mesh_reordered_mapping print_accessor_ir print_full_traceback print_ir print_ir_dbg_info
    print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir print_kernel_llvm_ir_optimized
    print_preprocessed_ir print_struct_llvm_ir
    real_matrix_scalarize require_version saturating_grid_dim short_circuit_operators
    simplify_after_lower_access simplify_before_lower_access timeline unrolling_limit use_llvm verbose
    verbose_kernel_launches vk_api_version
"""


@environment.with_defaults
def init(
    arch: Any = None,
    default_fp: DataType | None = None,
    default_ip: DataType | None = None,
    *,
    enable_fallback: bool = True,
    debug: bool = False,
    check_out_of_bound: bool = False,
    cpu_max_num_threads: int | None = None,
    fast_math: bool = True,
    device_memory_GB: float | None = None,
    cuda_stack_limit: int = 0,
    kernel_profiler: bool = False,
    quant_opt_store_fusion: bool = True,
    quant_opt_atomic_demotion: bool = True,
    random_seed: int = 0,
    offline_cache: bool = True,
    offline_cache_file_path: str | Path | None = None,
    **others: Any,
) -> None:
    """Choose the settings of the kernels that run from now on. Fields keep their data.

    A variable such as `TI_DEBUG=1` gives an option that the call leaves out, and `TI_ARCH` overrides `arch`.
    Taichi's other options are accepted, and have no effect.
    """
    tracing.require_python_scope("`ti.init`")
    _refuse_misspelt(others)
    if default_fp not in (None, f32, f64) or default_ip not in (None, i32, i64):
        raise also(ValueError, AssertionError)(
            "`default_fp` is `ti.f32` or `ti.f64`, and `default_ip` is `ti.i32` or `ti.i64`"
        )
    threads = config.available_cores() if cpu_max_num_threads is None else operator.index(cpu_max_num_threads)
    if not 1 <= threads <= MAX_THREADS:
        raise ValueError(f"`cpu_max_num_threads` must be from 1 to {MAX_THREADS}, not {threads}")
    if device_memory_GB is not None and not 0 < device_memory_GB < math.inf:
        raise ValueError(f"`device_memory_GB` must be a positive number, not {device_memory_GB}")
    seed = operator.index(random_seed)
    used = {"store_fusion": quant_opt_store_fusion, "thread_safety": quant_opt_atomic_demotion}
    arch = environment.option("arch", environment.one_of(Arch.__members__)) or arch
    settings = config.Config(
        backend=choose_back_end(arch, enable_fallback),
        default_fp=default_fp or f32,
        default_ip=default_ip or i32,
        options=Options(
            threads=threads,
            debug=bool(debug or check_out_of_bound),
            fast_math=bool(fast_math),
            gpu_call_depth=max(Options.gpu_call_depth, operator.index(cuda_stack_limit) // _BYTES_PER_CALL),
            without=frozenset(name for name in used if not used[name]),
        ),
        offline_cache=bool(offline_cache),
        cache_folder=Path(offline_cache_file_path).absolute() if offline_cache_file_path else None,
        sparse_tree_bytes=min(int(device_memory_GB * 2**30), 1 << 35) if device_memory_GB else None,
        kernel_profiler=bool(kernel_profiler),
        reports_overflow=bool(debug),
    )
    _options.clear()
    _options.update({"random_seed": seed, "log_level": INFO, "cuda_stack_limit": cuda_stack_limit}, **others)
    config.replace_current(settings)
    workspace.current().launch_log.clear()
    workspace.current().random.set_state(random_stream.State(seed))
    backends.prepare(settings)


def _refuse_misspelt(options: dict[str, Any]) -> None:
    accepted = _WITHOUT_MEANING.split()
    for name in options:
        if name not in accepted:
            close = difflib.get_close_matches(name, [*inspect.signature(init).parameters, *accepted], n=1)
            raise KeyError(
                f"`ti.init` has no option `{name}`" + "".join(f"; did you mean `{c}`?" for c in close)
            )


def reset() -> None:
    """Go back to the default settings, which drops every compiled kernel. Fields keep their data."""
    init()


def set_logging_level(level: str) -> None:
    """Only `is_logging_effective` sees the level, because labkit keeps no log."""
    _options["log_level"] = level


def is_logging_effective(level: str) -> bool:
    return _LOG_LEVELS.index(level) >= _LOG_LEVELS.index(_options["log_level"])


class _CurrentSettings:
    """`ti.cfg` shows the settings under the names of `ti.init`'s options."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        settings = config.current()
        values = {
            **_options,
            **vars(settings),
            **vars(settings.options),
            "arch": cuda if settings.on_gpu else cpu,
            "cpu_max_num_threads": settings.options.threads,
            "default_up": dtypes.resolve(dtypes.uint),
            "check_out_of_bound": settings.options.debug,
            "offline_cache_file_path": str(settings.cache_folder or ""),
            "quant_opt_store_fusion": "store_fusion" not in settings.options.without,
            "quant_opt_atomic_demotion": "thread_safety" not in settings.options.without,
        }
        if name == "device_memory_GB":
            return heap_limit() / 2**30
        if name not in values:
            raise AttributeError(f"`ti.cfg` has no setting `{name}`")
        return values[name]


cfg = _CurrentSettings()


def sync() -> None:
    """Wait for kernels to finish, and raise the error of any. On the CPU, only `ti.fused` leaves any."""
    pending.run()
    stream.synchronize()
