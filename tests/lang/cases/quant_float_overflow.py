"""Too large a value in a quantized float saturates."""

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.types.quant.float(exp=5, frac=10))
pack = ti.BitpackedFields(max_num_bits=32)
pack.place(x)
ti.root.dense(ti.i, 1).place(pack)
x[0] = 1024.0
assert x[0] == 1024.0
for value in (1e6, 1e10, float("inf")):
    x[0] = value
    assert 30000 <= x[0] <= 2**17, f"{value} read back as {x[0]}"
x[0] = 2.0
assert x[0] == 2.0
