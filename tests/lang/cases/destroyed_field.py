"""Reading a field whose SNode tree was destroyed raises and the process stays usable."""

import labkit as ti

ti.init(arch=ti.cpu)


def make(value):
    f, builder = ti.field(ti.i32), ti.FieldsBuilder()
    builder.dense(ti.i, 1 << 20).place(f)
    tree = builder.finalize()
    f[3] = value
    return f, tree


dead, tree = make(5)
tree.destroy()
live, _ = make(77)
try:
    got = dead[3]
except ti.TaichiRuntimeError:
    pass
else:
    raise SystemExit(f"a destroyed field read as {got}")
assert live[3] == 77
