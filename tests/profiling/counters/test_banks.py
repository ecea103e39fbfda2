"""Bank conflicts in shared memory against counts that can be worked out on paper, and blocks in the lab."""

import pytest

import labkit as ti
from labkit.profiling import Experiment
from labkit.profiling.counters import count
from labkit.viz.panel.gutter import Gutter
from labkit.viz.panel.table import table_html

block = ti.simt.block


def transposer(pad):
    x, y = ti.field(ti.f32, (64, 64)), ti.field(ti.f32, (64, 64))

    @ti.kernel
    def transpose():
        ti.loop_config(block_dim=1024)
        for bi, bj, i, j in ti.ndrange(2, 2, 32, 32):
            tile = block.SharedArray((32, 32 + pad), ti.f32)
            tile[i, j] = x[32 * bi + i, 32 * bj + j] + i
            block.sync()
            y[32 * bj + i, 32 * bi + j] = tile[j, i]

    return transpose


@pytest.mark.parametrize(("pad", "ways"), [(0, 32), (1, 1), (2, 2)])
def test_a_column_of_a_tile_lies_in_one_bank_unless_its_rows_are_padded(pad, ways):
    counts, warps = count(transposer(pad), arch="cuda", source="simulated"), 64 * 64 // 32

    assert counts.lines.shared_requests.tolist() == [warps, warps]
    assert counts.lines.bank_conflicts.tolist() == [0, warps * (ways - 1)]
    assert counts.fields.set_index("field").bank_conflicts["tile (shared)"] == warps * (ways - 1)
    assert counts.step[["loads", "stores", "requests", "sectors"]].tolist() == [4096, 4096, 256, 1024]
    line = f'<span class="linenos">{counts.lines.line[1]}</span>'
    assert ("bank conflicts: tile" in Gutter([], counts).added_to(line, __file__)) == (ways > 1)


@pytest.mark.parametrize(
    ("dtype", "conflicts"),
    [(ti.f32, [0, 0, 1, 0, 31]), (ti.f64, [0, 0, 2, 0, 30]), (ti.u8, [0, 0, 0, 0, 7])],
)
def test_a_word_is_broadcast_and_other_words_of_its_bank_take_turns(dtype, conflicts):
    y = ti.field(dtype, 32)

    @ti.kernel
    def gather(stride: int):
        ti.loop_config(block_dim=32)
        for i in y:
            cells = block.SharedArray(1024, dtype)
            cells[i] = y[i]
            block.sync()
            y[i] = cells[i * stride] + ti.cast(ti.simt.warp.shfl_xor_i32(-1, i, 3), dtype)

    steps = [count(lambda by=by: gather(by), arch="cuda", source="simulated").step for by in (0, 1, 2, 3, 32)]
    assert [step.bank_conflicts for step in steps] == conflicts
    assert {step.shared_requests for step in steps} == {2}


def test_the_panel_s_table_has_the_conflicts(emulator):
    lab = Experiment(lambda: transposer(0), counters="simulated")
    lab.run()

    assert lab.results.bank_conflicts.tolist() == [128 * 31] and "bank_conflicts" in table_html(lab)


def test_sliders_leave_the_blocks_as_they_are_written():
    def set_up():
        x = ti.field(ti.i32, (16, 16))

        @ti.kernel
        def number():
            ti.loop_config(block_dim=32)
            for i, j in x:
                ranks = block.SharedArray(32, ti.i32)
                ranks[block.thread_idx()] = ti.global_thread_idx()
                block.sync()
                x[i, j] = ranks[31 - block.thread_idx()]

        return number

    lab = Experiment(set_up)
    with pytest.warns(UserWarning, match="block_dim has no effect: the step's loops use `ti.simt`"):
        lab.sweep(block_dim=[8, 256], layout=["column_major", "pointer:4"])

    assert lab.results.matches.all() and lab.results.error.isna().all()
    assert "blocks of 32 threads are part of its meaning" in str(lab.measurements[-1].kernels[0].remarks)
