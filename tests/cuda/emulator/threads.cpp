// Runs a grid on one CPU thread: block after block, with a fiber for each thread of the block.
//
// A warp runs as far as it can before the next one starts, so a missing barrier gives a wrong result.
// Breaking CUDA's rules for barriers and shuffles, or C++'s for arithmetic, is reported as a fault.
#undef _FORTIFY_SOURCE  // Its `longjmp` refuses to change stacks.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

struct Dimension { unsigned x; };
extern "C" { Dimension threadIdx, blockIdx, gridDim; }

namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 20;
constexpr unsigned long long GARBAGE = 0xcdcdcdcdcdcdcdcd;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

struct Fiber {
    jmp_buf resume;
    bool started;
    State state;
    void* waits_at;
    unsigned mask, distance;
    unsigned long long offered, received;
};

Fiber fibers[MOST_THREADS];
jmp_buf scheduler;
void (*kernel)(void**);
void** arguments;
const char* fault;
bool backwards;  // Warps and blocks run from the last to the first.

void wait(State state) {
    Fiber& self = fibers[threadIdx.x];
    self.state = state;
    if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void run_kernels() {
    while (true) {
        kernel(arguments);
        wait(DONE);
    }
}

void resume(unsigned thread) {
    static char* stacks = (char*)mmap(
        nullptr, size_t(MOST_THREADS) * STACK_BYTES, PROT_READ | PROT_WRITE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[thread].started) _longjmp(fibers[thread].resume, 1);
    fibers[thread].started = true;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + size_t(thread) * STACK_BYTES;
    context.uc_stack.ss_size = STACK_BYTES - 64 * (thread % 64);  // Not all in one cache set.
    makecontext(&context, run_kernels, 0);
    setcontext(&context);
}

// Whether the warp was at a shuffle, which is then done.
bool shuffle(Fiber* lanes, unsigned count) {
    unsigned waiting = 0;
    for (unsigned lane = 0; lane < count; ++lane) waiting |= unsigned(lanes[lane].state == AT_SHUFFLE) << lane;
    for (unsigned lane = 0; lane < count; ++lane) {
        Fiber& self = lanes[lane];
        if (self.state != AT_SHUFFLE) continue;
        if (self.mask != waiting) fault = "a shuffle's mask is not the lanes that take part";
        const unsigned source = lane + self.distance < WARP ? lane + self.distance : lane;
        self.received = waiting >> source & 1 ? lanes[source].offered : GARBAGE;
        self.state = READY;
    }
    return waiting;
}

void run_block(unsigned threads) {
    while (!fault) {
        for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = READY;
        for (unsigned warps = (threads + WARP - 1) / WARP, turn = 0; turn < warps; ++turn) {
            const unsigned first = WARP * (backwards ? warps - 1 - turn : turn);
            const unsigned count = threads - first < WARP ? threads - first : WARP;
            do {
                for (unsigned thread = first; thread < first + count; ++thread) {
                    if (fibers[thread].state == READY) resume(thread);
                }
            } while (shuffle(fibers + first, count));
        }
        for (unsigned thread = 1; thread < threads; ++thread) {
            const Fiber &self = fibers[thread], &leader = fibers[0];
            if (self.state != leader.state || (self.state == AT_BARRIER && self.waits_at != leader.waits_at)) {
                fault = "not every thread of the block reaches the same barrier";
            }
        }
        if (fibers[0].state == DONE) return;
    }
}

}  // namespace

extern "C" {

// Gives the fault, or null.
const char* run_grid(
    void (*start)(void**), void (*spoil_shared)(), void** slots, unsigned blocks, unsigned threads, bool reversed
) {
    kernel = start, arguments = slots, fault = nullptr, gridDim.x = blocks, backwards = reversed;
    for (unsigned turn = 0; turn < blocks && !fault; ++turn) {
        blockIdx.x = backwards ? blocks - 1 - turn : turn;
        spoil_shared();
        run_block(threads);
    }
    if (fault) {
        for (Fiber& fiber : fibers) fiber.started = false;
    }
    return fault;
}

void __syncthreads() {
    fibers[threadIdx.x].waits_at = __builtin_return_address(0);
    wait(AT_BARRIER);
}

unsigned long long shuffle_down(unsigned mask, unsigned long long value, unsigned distance) {
    Fiber& self = fibers[threadIdx.x];
    self.mask = mask, self.offered = value, self.distance = distance;
    wait(AT_SHUFFLE);
    return self.received;
}

unsigned short round_to_half(float x) { return __builtin_bit_cast(unsigned short, _Float16(x)); }
float widen_half(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }

// The handlers that -fsanitize calls.
#define UNDEFINED(name) void __ubsan_handle_##name() { fault = "undefined behaviour: " #name; }
UNDEFINED(add_overflow) UNDEFINED(sub_overflow) UNDEFINED(mul_overflow) UNDEFINED(negate_overflow)
UNDEFINED(divrem_overflow) UNDEFINED(shift_out_of_bounds) UNDEFINED(float_cast_overflow)
UNDEFINED(type_mismatch_v1)

}
