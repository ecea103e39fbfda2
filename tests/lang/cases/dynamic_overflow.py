"""Appending past a dynamic SNode's capacity raises, and length() matches what is stored."""

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.i32)
ti.root.dense(ti.i, 2).dynamic(ti.j, 8, chunk_size=4).place(x)


@ti.kernel
def push(row: ti.i32, n: ti.i32):
    for j in range(n):
        x[row].append(j)


@ti.kernel
def census() -> ti.types.vector(2, ti.i32):
    stored = 0
    for _i, _j in x:
        stored += 1
    return ti.Vector([x[0].length() + x[1].length(), stored])


push(1, 3)
try:
    push(0, 100)
except IndexError:
    pass
else:
    raise SystemExit("no exception")
length, stored = census()
assert length == stored == 11, f"length() says {length}, the loop finds {stored}"
