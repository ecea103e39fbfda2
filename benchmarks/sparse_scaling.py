"""Time and memory of a sparse stencil, against its active cells and its bounding volume."""

import statistics
import time

import labkit as ti


def measure(kind: str, side: int, rows: int) -> tuple[int, float, int]:
    u, v = ti.field(ti.f32), ti.field(ti.f32)
    block = getattr(ti.root, kind)(ti.ij, side // 512).pointer(ti.ij, 64)
    block.dense(ti.ij, 8).place(u)
    block.dense(ti.ij, 8).place(v)

    @ti.kernel
    def sow():
        for i, j in ti.ndrange(rows, 4096):
            v[i, j] = ti.random()

    @ti.kernel
    def laplace():
        for i, j in u:
            u[i, j] = 4 * v[i, j] - v[i - 1, j] - v[i + 1, j] - v[i, j - 1] - v[i, j + 1]

    sow()
    laplace()
    seconds = []
    for _ in range(50):
        start = time.perf_counter()
        laplace()
        seconds.append(time.perf_counter() - start)
    return rows * 4096, statistics.median(seconds), u.storage.used_bytes


def main() -> None:
    print("| Root | Domain | Active cells | Step, ms | Memory, MiB |\n|---|--:|--:|--:|--:|")
    for kind, side in (("pointer", 1 << 12), ("pointer", 1 << 17), ("hash", 1 << 29)):
        for rows in (40, 400, 4000):
            cells, seconds, nbytes = measure(kind, side, rows)
            print(f"| `{kind}` | {side}² | {cells:,} | {seconds * 1e3:.2f} | {nbytes / 2**20:.1f} |")


if __name__ == "__main__":
    main()
