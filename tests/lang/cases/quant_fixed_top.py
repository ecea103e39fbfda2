"""A value inside a fixed-point type's declared range reads back within one step, even at the top."""

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.types.quant.fixed(bits=10, max_value=20.0))
pack = ti.BitpackedFields(max_num_bits=32)
pack.place(x)
ti.root.dense(ti.i, 1).place(pack)
for value in (1.0, -20.0, 19.9, 19.99):
    x[0] = value
    assert abs(x[0] - value) <= 20 / 511, f"{value} read back as {x[0]}"
