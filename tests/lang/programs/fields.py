# %% from Python
x, v, m = ti.field(ti.f32, (2, 3)), ti.Vector.field(2, ti.i32, 3), ti.Matrix.field(2, 2, float, shape=())
x.shape, v.shape, m.shape, v.n, v.m, m.m, x.dtype == ti.f32, v.dtype == ti.i32, x.snode.shape, x.parent().shape, x.parent(2) == ti.root  #> [[2, 3], [3], [], 2, 1, 2, True, True, [2, 3], [2, 3], True]
x[1, 2] = 3
x[0, 1] = 4
x[np.int64(1), np.int32(0)] = np.float64(5)
x[0, 0] += 1
v[0] = [1, 2]
v[1] = ti.Vector([3, 4])
v[2][1] = 5
v[2].x = 6
v[0] += v[1]
m[None] = [[1, 2], [3, 4]]
m[None][0, 1] = 9
x, v, m, v[1].norm(), m[None] @ v[0], m[None][1, 0], list(v[0]), v[0].to_numpy()  #> [[[1.0, 4.0, 0.0], [5.0, 0.0, 3.0]], [[4, 6], [3, 4], [6, 5]], [[1.0, 9.0], [3.0, 4.0]], 5.0, [58.0, 36.0], 3.0, [4, 6], [4, 6]]
print(v[1], x[1, 2])  #> [3 4] 3.0
print(x)  #> [[1. 4. 0.] | [5. 0. 3.]]
x[0]  #> AssertionError
x[0, 0, 0]  #> AssertionError
x[0, :]  #> TypeError
x[0.5, 0]  #> TypeError
x[None]  #> AssertionError
x[0, 0] = "text"  #> TypeError
x[0, 0] = [1, 2]  #> TypeError
v[0] = 1  #!>
v[0] = [1, 2, 3]  #!> TaichiTypeError
v[0] = [1.5, 2]  #> TypeError
v[0, 1]  #> AssertionError
v[0][2]  #> IndexError
m[0]  #> AssertionError
m[()]  #> [[1.0, 9.0], [3.0, 4.0]]
len(x)  #> TypeError
list(x)  #> NotImplementedError
x + 1  #> TypeError
x.colour  #> AttributeError
x.n  #> AttributeError
x.fill(2), v.fill((7, 8)), m.fill(ti.Matrix([[1, 0], [0, 1]])), x, v, m  #> [None, None, None, [[2.0, 2.0, 2.0], [2.0, 2.0, 2.0]], [[7, 8], [7, 8], [7, 8]], [[1.0, 0.0], [0.0, 1.0]]]
v.fill(1), m.fill([[1, 2], [3, 4]]), v, m  #> [None, None, [[1, 1], [1, 1], [1, 1]], [[1.0, 2.0], [3.0, 4.0]]]
v.fill([1, 2, 3])  #> AssertionError
x.fill([1, 2])  #> TypeError
x.fill("text")  #> TaichiTypeError
str(x.to_numpy(dtype=np.int8).dtype), v.to_numpy(keep_dims=True).shape, m.to_numpy().shape, str(v.to_numpy(dtype=np.float64).dtype)  #> ['int8', [3, 2, 1], [2, 2], 'float64']
x.from_numpy(np.arange(6).reshape(3, 2).T), x  #> [None, [[0.0, 2.0, 4.0], [1.0, 3.0, 5.0]]]
x.from_numpy(np.zeros(6))  #> ValueError
x.from_numpy(np.zeros((3, 2)))  #> ValueError
v.from_numpy(np.zeros(3))  #> AssertionError
v.from_numpy(np.zeros((3, 3)))  #!> ValueError
v.from_numpy(np.ones((3, 2, 1), np.int32))
x.copy_from(v)  #> ValueError
x.copy_from(np.zeros((2, 3)))  #> TypeError
whole = ti.field(int, (2, 3))
whole.copy_from(x), whole  #> [None, [[0, 2, 4], [1, 3, 5]]]
v.get_scalar_field(1).shape, m.get_scalar_field(1, 0)  #> [[3], 3.0]
v.get_scalar_field(2)  #> IndexError
isinstance(x, ti.Field), isinstance(x, ti.ScalarField), isinstance(v, ti.MatrixField)  #> [True, True, True]

# %% declarations (CPU only)
ti.field(int, [2, 3]).shape, ti.field(dtype=float, shape=np.int64(2)).shape, ti.field(bool, 2), ti.field(ti.u8, 1, name="bytes").shape  #> [[2, 3], [2], [False, False], [1]]
ti.field(int, (2, 3), order="ji", offset=(-1, 1))[-1, 3], ti.Vector.field(n=2, dtype=float, shape=2, layout=ti.Layout.SOA, offset=1)[2]  #> [0, [0.0, 0.0]]
ti.Matrix.field(n=1, m=2, dtype=int, shape=1, order="i"), ti.field(int, (1,) * 12).shape  #> [[[[0, 0]]], [1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]]
ti.field(np.float32, 2).shape  #!> [2]
ti.field("text", 2)  #> ValueError
ti.field(int, 2.5)  #> TypeError
ti.field(int, (1,) * 13)  #> RuntimeError
ti.field(int, offset=1)  #> TaichiSyntaxError
ti.field(int, order="i")  #> TaichiSyntaxError
ti.field(int, (2, 2), order="ii")  #> TaichiSyntaxError
ti.field(int, (2, 2), order="i")  #> TaichiSyntaxError
ti.field(int, (2, 2), order="ik")  #> TaichiSyntaxError
ti.field(int, (2, 2), offset=(1,))  #> TaichiSyntaxError
ti.field(int, (2, 2), offset=1)  #!> [[0, 0], [0, 0]]
ti.field(int, 2, needs_grad=True)  #> TaichiRuntimeError
ti.field(int, 2, colour=1)  #> TypeError
ti.Vector.field(2, shape=2)  #> TypeError
ti.axes(12)  #> RuntimeError
in_kernel("ti.field(int, 2)")  #> RuntimeError

# %% use before placing (CPU only)
x = ti.field(int)
x[0]  #> RuntimeError
x.shape  #> AttributeError
x.to_numpy()  #> AttributeError
hasattr(x, "shape")  #> False
in_kernel("x[0] = 1")  #> RuntimeError

# %% trees (CPU only)
a, b, c, v = ti.field(int), ti.field(int), ti.field(int), ti.Vector.field(2, int)
block = ti.root.dense(ti.ij, (2, 3))
inner = block.dense(ti.axes(0, 1), 2)
inner.place(a, b)
ti.root.place(c)
ti.root.dense(ti.k, 2).place(v.get_scalar_field(0))
ti.root.dense(ti.k, 2).place(v.get_scalar_field(1))
a.shape, block.shape, inner.parent().shape, a.snode.parent(2).shape, c.shape, v.shape, a.snode.parent() == inner  #> [[4, 6], [2, 3], [2, 3], [2, 3], [], [2], True]
in_kernel("v[1] = [3, 4]; a[3, 5] = ti.cast(ti.get_addr(b, [0, 1]) - ti.get_addr(a, [0, 0]), int)\nfor i, j in block:\n    c[None] += 1")
v, a[3, 5], c  #> [[[0, 0], [3, 4]], 12, 6]
ti.root.dense(ti.i, 2).place(a)  #> RuntimeError
ti.root.dense(ti.i, 2).place(1)  #> ValueError
ti.root.dense(ti.ij, (1, 2, 3))  #> TaichiRuntimeError
ti.root.dense(ti.i, 0)  #> TaichiRuntimeError
ti.root.dense(0, 2)  #> TypeError

# %% builders (CPU only)
builder, x = ti.FieldsBuilder(), ti.field(int)
builder.dense(ti.i, 3).place(x)
tree = builder.finalize()
x.fill(2), x  #> [None, [2, 2, 2]]
builder.finalize()  #> TaichiRuntimeError
builder.dense(ti.i, 3)  #> TaichiRuntimeError
tree.destroy()
tree.destroy()  #> TaichiRuntimeError

# %% in kernels
x, v, s = ti.field(int, (2, 2)), ti.Vector.field(2, float, 2), ti.field(float, ())
in_kernel("x.fill(3); v.fill(1.5); x[tm.ivec2(1, 0)] += 1; x[(0, 1)] = 7; x[[0, 0]] //= 2; s[None] = v[1][0]; v[0].y *= 2")
x, v, s  #> [[[1, 7], [4, 3]], [[1.5, 3.0], [1.5, 1.5]], 1.5]
in_kernel("x[0] = 1")  #> TaichiIndexError
in_kernel("x[0, 0, 0] = 1")  #> TaichiIndexError
in_kernel("x[0.5, 0] = 1")  #> TaichiTypeError
in_kernel("x[0, :] = 1")  #> TaichiSyntaxError
in_kernel("x[0][0] = 1")  #> TaichiIndexError
in_kernel("x[0, 0] = tm.vec2(1)")  #!> TaichiTypeError
in_kernel("v[0] = tm.vec3(1)")  #> TaichiTypeError
in_kernel("v[0, 1] = 1")  #> TaichiIndexError
in_kernel("s = 1.0; print(s)")  #> 1.000000
in_kernel("s += 1")  #> TaichiCompilationError
in_kernel("print(s + 1)")  #> TaichiTypeError
in_kernel("s[0] = 1")  #> TaichiIndexError
in_kernel("x.to_numpy()")  #> TaichiCompilationError
in_kernel("x.copy_from(x)")  #> TaichiCompilationError
in_kernel("print(len(x))")  #> TaichiTypeError

# %% sparse nodes (CPU only)
x, items = ti.field(int), ti.field(int)
block = ti.root.pointer(ti.i, 4)
cell = block.bitmasked(ti.i, 2)
cell.place(x)
lists = ti.root.dense(ti.i, 2).dynamic(ti.j, 16, chunk_size=4)
lists.place(items)

@ti.kernel
def use():
    x[5] = 1
    ti.activate(block, [0])
    print(ti.is_active(block, [0]), ti.is_active(block, 2), ti.is_active(cell, [4]), ti.rescale_index(x, block, [5]), ti.rescale_index(block, x, ti.Vector([1])))
    ti.deactivate(block, [0])
    print(ti.append(lists, 1, 7), ti.append(items.parent(), [1], 8), items[1].append(9), ti.length(lists, 1), items[1].length(), ti.is_active(block, 0))
    items[1].deactivate()
    ti.block_local(x)
    for i in x:
        print(i, ti.assume_in_range(i + 1, i, 0, 2), items[1].length())

use()  #> 1 1 0 [2] [2] | 0 1 2 3 3 0 | 5 6 0
ti.rescale_index(x, block, [5])  #> [2]
ti.deactivate_all_snodes(), x[5]  #> [None, 0]
in_kernel("ti.no_activate(block)\nti.cache_read_only(x)\nfor i in x:\n    x[i] = 1")
ti.is_active(block, [0])  #!> TaichiSyntaxError
ti.activate(block, [0])  #!> TaichiSyntaxError
in_kernel("ti.activate(1, [0])")  #> TaichiCompilationError
in_kernel("ti.rescale_index(1, block, [0])")  #> TaichiCompilationError
in_kernel("ti.append(lists, 1, tm.ivec2(1))")  #> TaichiCompilationError
in_kernel("ti.block_local(1)")  #> TaichiCompilationError
in_kernel("ti.length(1, 1)")  #> TaichiCompilationError

# %% an offset moves a field's indices, and not those of its nodes
x, row = ti.field(int), ti.field(int)
top = ti.root.pointer(ti.i, 8)
middle = top.bitmasked(ti.i, 2)
low = middle.dense(ti.i, 2)
low.place(x, offset=-8)
ti.root.dense(ti.i, 4).place(row, offset=-2)

@ti.kernel
def total(over: ti.template()) -> int:
    indices = 0
    for i in over:
        indices += i
    return indices

in_kernel("ti.activate(top, [1]); ti.activate(middle, [3]); print(ti.is_active(top, 1), ti.is_active(middle, 3), ti.is_active(middle, 2))")  #> 1 1 0
total(x), total(top), total(middle), total(low), total(row), total(row.parent())  #> [-3, 1, 3, 13, -2, 6]
ti.rescale_index(x, top, ti.Vector([-1])), ti.rescale_index(top, x, ti.Vector([1]))  #> [[-1], [4]]
in_kernel("ti.deactivate(top, [1])"), total(x)  #> [None, 0]

# %% lists and addresses count from 0 whatever the offset
ids, plain, moved = ti.field(int), ti.field(int), ti.field(int)
lists = ti.root.pointer(ti.i, 8).dynamic(ti.j, 16, chunk_size=4)
lists.place(ids, offset=(-4, 3))
ti.root.dense(ti.i, 8).place(plain).place(moved, offset=-4)
in_kernel("print(ti.append(lists, 1, 7), ids[3].append(8), ids[3].append(9), ti.length(lists, 3), ids[1].length(), ids[-1, 4])")  #> 0 0 1 2 1 9
ids[-3, 3], ids[-1, 3]  #> [7, 8]
in_kernel("ids[3].deactivate()\nfor i, j in ids:\n    print(i, j)\nfor i, j in lists:\n    print(i, j)")  #> -3 3 | 1 0
in_kernel("ti.deactivate(lists, 1); print(ti.length(lists, 1), ti.get_addr(moved, 5) - ti.get_addr(plain, 5))")  #> 0 4
in_kernel("ti.append(lists, -1, 7)")  #!> IndexError

# %% settings (CPU only)
ti.init(arch=ti.cpu, default_fp=ti.f64, default_ip=ti.i64, random_seed=1, log_level=ti.ERROR, fast_math=False)
x = ti.field(float, 1)
x.dtype == ti.f64, ti.field(int, 1).dtype == ti.i64  #> [True, True]
in_kernel("a = 1; print(a << 40, (1 + a * 1e-12 - 1) * 1e12 > 0.5, tm.vec2(1e100).x > 1e99)")  #> 1099511627776 1 1
ti.init(debgu=True)  #> KeyError
ti.init(default_fp=ti.i32)  #> AssertionError
ti.init(default_fp=float)  #> AssertionError
ti.init(arch=[ti.metal, ti.cpu], default_fp=ti.f32, kernel_profiler=True)
ti.cfg.default_fp == ti.f32, ti.cfg.debug  #> [True, False]
ti.init(ti.cpu, packed=True)  #> KeyError
ti.init(ti.cpu)
ti.reset()
ti.set_logging_level(ti.ERROR)
ti.colour  #> AttributeError

# %% the address of a field's node
x = ti.field(ti.f32, 4)
in_kernel("print(ti.get_addr(x.snode, 1) - ti.get_addr(x, 0))")  #> 4

# %% a quantized type for each entry
quant = ti.types.quant
v, m = ti.Vector.field(2, [quant.int(5), quant.int(9)]), ti.Matrix.field(1, 2, [[quant.int(3), quant.int(8)]])
word = ti.BitpackedFields(max_num_bits=32)
word.place(v, m)
ti.root.dense(ti.i, 2).place(word)
in_kernel("v[0] = [100, 100]\nm[0] = [[100, 100]]\nprint(v[0], m[0])")  #> [4, 100] [[-4, 100]]
ti.Vector.field(2, [ti.f32, ti.f32], shape=1)  #> [[0.0, 0.0]]
ti.Vector.field(3, [quant.int(5), quant.int(9)])  #> AssertionError
ti.Vector.field(2, [quant.int(5), quant.fixed(9)])  #> TaichiRuntimeError

# %% from_numpy and axes of length 1
x, v, one = ti.field(ti.i32, (3, 1)), ti.Vector.field(2, ti.i32, 2), ti.Vector.field(1, ti.i32, 2)
v.from_numpy(np.arange(4, dtype=np.int32).reshape(2, 2, 1)), v  #> [None, [[0, 1], [2, 3]]]
x.from_numpy(np.arange(3)), x  #!> [None, [[0], [1], [2]]]
x.from_numpy(np.ones((1, 3, 1, 1))), x  #!> [None, [[1], [1], [1]]]
one.from_numpy(np.arange(2)), one  #!> [None, [[0], [1]]]
v.from_numpy(np.zeros((4, 1)))  #!> ValueError
