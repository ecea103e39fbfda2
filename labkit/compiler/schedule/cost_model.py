"""The cost model: every threshold by which the compiler trades speed against compile time or memory.

Sizes are counts of ops, and work is in the units of `analysis/cost.py`. What depends on the machine is in
its target. No value here can change a result, apart from the rounding of float sums.
"""

from labkit.compiler.analysis.cost import ATOMIC_WORK
from labkit.compiler.schedule.cpu_target import Target
from labkit.compiler.schedule.gpu_target import WARP, GpuTarget

# Simplification
MAX_SPECULATED_WORK = 24  # Both sides of a branch run, if together they are this cheap.
MAX_UNROLLED_TRIPS, MAX_UNROLLED_WORK = 32, 1200
MAX_SELECTED_ENTRIES = 64  # A local array up to this size stays in registers, unless data picks what is set.
MIN_CHAINED_TERMS = 8  # A shorter sum is not reassociated.
OPS_PER_CHAIN_LINK = 8  # A fused multiply-add takes four cycles, in which this many could start.

# Real functions
MAX_INLINED_SIZE = 100  # Around a call, the caller saves and restores its vector registers.

# Fusion
MIN_FUSED_BYTES = 1 << 22  # Of the fields that two loops share. Less stays in a cache between them.
MIN_FUSED_OVERLAP = 0.875  # The share of a fused loop in which each body must run.
MAX_RECORDED_WORK = 1 << 32  # An interrupt waits for this much.
RECORDING_WORK = 1 << 19  # The least that a launch counts as, which bounds how many wait.
MAX_RECORDED_SCRATCH_BYTES = 1 << 16
MIN_PLANNED_WORK = 1 << 20  # A shorter launch is not compiled again.
MIN_WAVEFRONT_BYTES, MIN_WAVEFRONT_REUSE = 1 << 24, 1.2
WAVEFRONT_BYTES, SLAB_BYTES = 1 << 22, 1 << 18  # Of all fields, for each thread.
MAX_WAVEFRONT_STAGES = 64
MIN_GRAPH_LAUNCHES = 4  # A graph costs an upload and a launch.

# Threads
CHUNKS_PER_WORKER = 16
LANES_GAIN = 4  # What vectors are taken to gain on work other than updates.
PLAIN_UPDATE_WORK = 2
ONE_THREAD_MARGIN = 1.25

# Blocks of cooperating threads
MAX_RECOMPUTED_WORK = 12  # A cheaper value is computed again after a barrier, and not kept for each thread.

# Copies that a loop adds to
FEW_CELLS = 1 << 15  # A pass over this many cells costs next to nothing.
LONG_SUM_TERMS = 4096  # With more for each cell, a sum in f32 loses too much.
MERGE_WORK_PER_CELL = 8
MAX_COPY_BYTES, MAX_INTEGER_COPY_BYTES = 1 << 30, 1 << 28
MAX_GUESSED_COPY_BYTES = 1 << 24  # Where nothing says how much of a sparse field will be active.

# The vector loop
MIN_INNER_TRIPS = 16
ARITHMETIC_PER_SCALAR_OP = 8  # With less than this for each scalarized op, a diverging loop loses.
MAX_VECTOR_STRIDE = 4  # Cells that lie further apart are gathered.
SEARCH_GROUP = 16  # The iterations by which the lanes look ahead in an early-exit loop.

# Refilling idle lanes
MIN_REFILLED_WORK, MIN_REFILLED_TRIPS = 64, 4  # Of the loop that lanes wait for.
MIN_REFILLED_ROW = 64  # A shorter last axis has too few iterations for each lane.
MAX_REFILLS = 64  # The iterations of the parallel loop that one lane gets.
MAX_REFILL_ROUNDS = 6  # A refill that costs more rounds of that loop would hardly ever be made.
REFILL_WORK, ACCESS_WORK_OUT_OF_STEP = 30, 12
USUAL_OPEN_TRIPS = 16

# Lanes
SMALL_BODY = 160  # Up to this size, two registers' worth of lanes hide latency without spilling.
SHORT_ROW_VECTORS = 8
MAX_GATHERING_LANES = 16  # A gather has code for each lane, so more would only take longer to compile.
MAX_LANE_ARRAY_BYTES = 1024  # Of local arrays, of which each lane has its own in the first cache.
MIN_LANES = 4  # Fewer do not repay a conflict test, or a strip for each sparse block.
LIGHT_WORK_PER_ACCESS = 24
MIN_ALIGNED_STRIPS = 32  # A shorter row does not repay a further strip or mask.
MAX_UNROLLED_SIZE, MAX_UNROLLED_VECTORS = 480, 4

# Versions of a loop's body
LARGE_BODY = 200  # Beyond this size, a version for the edges that rarely runs is not vectorized.
GATHERING_GROWTH = 4  # A body that grows more when vectorized mostly gathers, and counts as grown.
OPS_PER_MASKED_ACCESS = 32  # With this much work for each access, its mask costs next to nothing.
RARE_TAIL_STRIPS = 64  # In a nested loop that usually has this many strips, half the size counts as large.
MAX_REQUIREMENTS = 48  # Tests that the interior version makes before it starts.
MIN_PERIOD = 32  # An index that wraps more often than this has no interior.

# Vector code
MAX_RAMP_BASES = 8
FEW_DISTINCT_LANES = 4  # Up to this many, scalar arithmetic for each is worth keeping a ramp.
MAX_WAITING_STORES = 8
MIN_WIDE_CELL = 6  # Under a mask, each lane stores so many values behind a branch of its own.
MAX_UNSKIPPED_WORK = 8  # A cheaper branch runs even if no lane takes it.

# Block-local tiles, patch caches and sparse neighbours
MIN_REUSE = 2  # A field without a hint is cached if each cell of its copy is used this often, on average.
MIN_SHARED_TESTS = 4  # This many accesses around one cell are tested at once, which doubles their code.
MAX_DOUBLINGS = 2
MIN_TABLE_SPAN = 16  # In a narrower table, the branch for its edges costs more than following a pointer.

# CUDA
GPU_BATCH, MAX_BATCHED_WORK, MIN_BATCHED_TRIPS = 4, 80, 1 << 16
USUAL_BLOCK_THREADS, MOST_BLOCK_THREADS = 128, 256
CLEANUP_BLOCKS = 16  # A cleanup usually finds little to do.
LARGE_GPU_BODY = 80  # The assembler would spill a larger body around a cold path.


def inlines(size: int, calls: int) -> bool:
    """Whether to inline a real function that is not recursive, and that a loop calls in so many places."""
    return calls == 1 or size <= MAX_INLINED_SIZE


def is_long_sum(cells: int, trips: int | None, updates: int) -> bool:
    """Whether a loop may add so much to each cell of a field that an f32 would lose the terms."""
    return cells <= FEW_CELLS if trips is None else trips * updates > LONG_SUM_TERMS * cells


def is_faster_alone(work: int, atomics: int, threads: int) -> bool:
    """Whether one thread with plain updates beats all threads with atomics, for one iteration's work."""
    rest = (work - atomics * ATOMIC_WORK) / LANES_GAIN
    alone, shared = rest + atomics * PLAIN_UPDATE_WORK, (rest + atomics * ATOMIC_WORK) / threads
    return threads > 1 and atomics > 0 and ONE_THREAD_MARGIN * alone < shared


def trips_to_repay_copies(cells: int, updates: int, target: Target) -> float:
    """The iterations from which merging so many cells costs less than the atomics that it saves."""
    return cells / (target.merged_cells_per_atomic * updates)


def gpu_batch(work: int, trips: int | None) -> int:
    """The iterations for each thread. One short one keeps too few loads in flight to fill the memory bus."""
    return GPU_BATCH if work <= MAX_BATCHED_WORK and (trips is None or trips >= MIN_BATCHED_TRIPS) else 1


def block_threads(trips: int | None, batch: int, target: GpuTarget) -> int:
    """A loop with few iterations gets small blocks, so that it still spreads over the multiprocessors."""
    if batch > 1 or trips is None:
        return MOST_BLOCK_THREADS if batch > 1 else USUAL_BLOCK_THREADS
    return min(WARP * max(trips // (WARP * target.multiprocessors), 1), USUAL_BLOCK_THREADS)


def cooperating_threads(trips: int | None) -> int:
    """Whole warps for the threads of a block that share a nested loop of this length."""
    return USUAL_BLOCK_THREADS if trips is None else min(max(trips + -trips % WARP, WARP), MOST_BLOCK_THREADS)
