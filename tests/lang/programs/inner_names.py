# %% settings
cfg = ti.lang.impl.current_cfg()
cfg.default_fp == ti.f32, cfg.default_up == ti.u32, cfg.debug, cfg.random_seed, cfg.arch in [ti.cpu, *ti.gpu]  #> [True, True, False, 0, True]
ti.lang.impl.get_runtime().default_ip == ti.i32, ti.lang.misc.is_arch_supported(ti.cpu), ti.vulkan in ti.gpu  #> [True, True, True]
ti.lang.misc.is_extension_supported(ti.cpu, ti.extension.sparse), ti._lib.core.with_metal()  #> [True, False]
ti.set_logging_level(ti.WARN), ti.is_logging_effective(ti.INFO), ti.is_logging_effective(ti.ERROR)  #> [None, False, True]
ti.lang.impl.no_such_name  #> AttributeError

# %% classes of types
VectorType, MatrixType, StructType = ti.lang.matrix.VectorType, ti.lang.matrix.MatrixType, ti.lang.struct.StructType
kinds = [tm.vec3, tm.mat2, ti.types.matrix(3, 1, int), ti.types.struct(a=int), ti.f32]
[[int(isinstance(kind, cls)) for kind in kinds] for cls in (VectorType, MatrixType, StructType)]  #> [[1, 0, 0, 0, 0], [1, 1, 1, 0, 0], [0, 0, 0, 1, 0]]
VectorType(2, ti.i32)(1, 2), MatrixType(1, 2, 2, ti.f32)(3), StructType(a=ti.i32)(4).a  #> [[1, 2], [[3.0, 3.0]], 4]
VectorType(2, ti.f32).field(shape=3).n, tm.vec3.to_string(), tm.mat2.to_string()  #> [2, 'VectorType[3, f32]', 'MatrixType[2,2, f32]']
ti.lang.matrix.Matrix is ti.Matrix, ti.lang.Struct is ti.Struct  #> [True, True]

# %% scalar types
util, primitive = ti.lang.util, ti.types.primitive_types
util.to_numpy_type(ti.f32) is np.float32, util.to_taichi_type(np.uint8) == ti.u8, util.cook_dtype(int) == ti.i32  #> [True, True, True]
ti.u8 in primitive.integer_types, ti.f16 in primitive.real_types, len(primitive.all_types), primitive.f64 == ti.f64  #> [True, True, 15, True]
id(ti.i32) in primitive.integer_type_ids, util.in_python_scope(), callable(ti.profiler.memory_profiler.print_memory_profiler_info)  #> [True, True, True]

# %% operators as functions
ops = ti.lang.ops
in_kernel("a = 7\nprint(ops.add(a, 2), ops.mod(a, 5), ops.neg(a), ops.bit_shl(a, 1), ops.logical_and(a, 2), ops.sqrt(a + 9.0))")  #> 9 2 -7 14 2 4.0
in_kernel("v = ti.Vector([0, 2])\nprint(ops.mul(v, v), ops.logical_not(v), ops.bit_xor(v, 3), ti.static(ti.lang.util.in_taichi_scope()))")  #> [0, 4] [1, 0] [3, 1] 1
@ti.experimental.real_func
def twice(a: ti.i32) -> ti.i32:
    return 2 * a
in_kernel("print(twice(4))")  #> 8

# %% versions and hosts
from importlib.util import find_spec
ti.__version__ >= (1, 6, 0), ti._lib.core.host_arch() == ti.cpu, ti._lib.core.arch_name(ti.cuda), ti._lib.core.data_type_size(ti.f64)  #> [True, True, 'cuda', 8]
ti.lang.impl.get_runtime().prog.config().default_fp == ti.f32, ti.lang.util.has_pytorch() == bool(find_spec("torch"))  #> [True, True]
tm.mathimpl.vec2 is tm.vec2, ti.lang._ndrange.ndrange is ti.ndrange, ti._funcs.svd is ti.svd  #> [True, True, True]
