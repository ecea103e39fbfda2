"""Shuffles and votes mean the same on the interpreter, the CPU and CUDA."""

import numpy as np
import pytest

import labkit as ti

warp, subgroup = ti.simt.warp, ti.simt.subgroup
Array = ti.types.ndarray()
ALL = 0xFFFFFFFF
pytestmark = pytest.mark.usefixtures("backend")


def bits(lanes):
    return sum(1 << lane for lane in lanes)


@pytest.mark.parametrize("mask", [ALL, 0x0FFFFF3F])
def test_every_function_sees_the_lanes_that_are_here_and_in_its_mask(mask):
    is_divergent = mask != ALL

    @ti.kernel
    def apply(x: Array, by: int, out: Array):
        ti.loop_config(block_dim=40)
        for i in x:
            v = x[i]
            if ti.static(is_divergent):  # noqa: SIM102
                if v == 3:
                    continue
            results = [
                warp.shfl_sync_i32(mask, v, by + 32),
                warp.shfl_sync_f32(mask, v, v),
                warp.shfl_up_i32(mask, v, by),
                warp.shfl_up_f32(mask, v, 1),
                warp.shfl_down_i32(ti.u32(mask), v, 30),
                warp.shfl_down_f32(mask, v, offset=by),
                warp.shfl_xor_i32(mask, v, by),
                warp.shfl_xor_i32(mask, v, 4),
                warp.ballot(v % 2),
                warp.active_mask(),
                warp.all_nonzero(mask, v),
                warp.any_nonzero(mask, v == 2),
                warp.unique(mask, v > 0),
                warp.match_any(mask, v),
                warp.match_all(mask, v > 0),
                subgroup.reduce_add(ti.f64(v)),
                subgroup.inclusive_add(v),
                subgroup.reduce_min(ti.u8(v)),
                subgroup.elect(),
                subgroup.invocation_id(),
            ]
            for k in ti.static(range(len(results))):
                out[i, k] = ti.cast(results[k], ti.i64)

    x, out = np.random.default_rng(1).integers(0, 6, 60).astype(np.int32), np.full((60, 20), -1, np.int64)
    x[32:40] = [1, 3, 4, 4, 5, 1, 3, 1]
    apply(x, 5, out)
    for first, last in ((0, 32), (32, 40), (40, 60)):
        here = {lane: v for lane, v in enumerate(x[first:last].tolist()) if not (is_divergent and v == 3)}
        named = {lane: v for lane, v in here.items() if mask >> lane & 1}
        for lane, v in here.items():
            sources = 5, v, lane - 5, lane - 1, lane + 30, lane + 5, lane ^ 5, lane ^ 4
            assert out[first + lane].tolist() == [
                *(named.get(at if 0 <= at < 32 else lane, 0) for at in sources),
                bits(at for at in here if here[at] % 2),
                bits(here),
                all(named.values()),
                2 in named.values(),
                len({each > 0 for each in named.values()}) == 1,
                bits(at for at in named if named[at] == v),
                bits(named) * all((each > 0) == (v > 0) for each in named.values()),
                sum(here.values()),
                sum(here[at] for at in here if at <= lane),
                min(here.values()),
                lane == min(here),
                lane,
            ]


def test_warps_and_lanes_leave_loops_one_by_one_between_barriers():
    @ti.kernel
    def run(trips: Array, out: Array):
        ti.loop_config(block_dim=96)
        for i in trips:
            seen, mail = 0, ti.simt.block.SharedArray(96, ti.i32)
            for _ in range(2):
                for k in range(i % 2, trips[i]):
                    if warp.all_nonzero(ALL, k > i // 32 + 1):
                        break
                    if k == 1:
                        continue
                    seen += subgroup.reduce_add(1)
                ti.simt.block.sync()
            mail[i] = seen
            warp.sync(ALL)
            out[i] = mail[i ^ 1]
            subgroup.barrier()

    trips, out = np.random.default_rng(2).integers(0, 7, 96).astype(np.int32), np.zeros(96, np.int32)
    run(trips, out)
    expected = np.zeros(96, int)
    for number in range(3):
        lanes = np.arange(32) + 32 * number
        for rounds in range(7):
            k = lanes % 2 + rounds
            here = k < trips[lanes]
            if (k[here] > number + 1).all():
                break
            expected[lanes[here & (k != 1)]] += 2 * (here & (k != 1)).sum()
    assert (out == expected[np.arange(96) ^ 1]).all()
