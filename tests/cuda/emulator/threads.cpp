// Runs a grid on one CPU thread: block after block, with a fiber for each thread of the block.
//
// A warp runs as far as it can before the next one starts, so a missing barrier gives a wrong result.
// Breaking CUDA's rules for barriers and shuffles, or C++'s for arithmetic, is reported as a fault.
#undef _FORTIFY_SOURCE  // Its `longjmp` refuses to change stacks.
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

struct Dimension { unsigned x; };
extern "C" {
Dimension threadIdx, blockIdx, gridDim;
unsigned long long* dynamic_shared;
}

namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 1 << 20;
constexpr unsigned long long GARBAGE = 0xcdcdcdcdcdcdcdcd;

enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
enum Operation { INDEX, UP, DOWN, XOR, BALLOT, MATCH };

struct Fiber {
    jmp_buf resume;
    bool started;
    State state;
    void* waits_at;
    int operation;
    unsigned mask, operand;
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

unsigned long long result_for(unsigned lane, const Fiber* lanes, unsigned waiting) {
    const Fiber& self = lanes[lane];
    if (self.operation == BALLOT || self.operation == MATCH) {
        unsigned found = 0;
        for (unsigned other = 0; other < WARP; ++other) {
            if (waiting >> other & 1 && lanes[other].offered == (self.operation == MATCH ? self.offered : 1)) {
                found |= 1u << other;
            }
        }
        return found;
    }
    const unsigned sources[] = {self.operand % WARP, lane - self.operand, lane + self.operand, lane ^ self.operand};
    const unsigned source = sources[self.operation] < WARP ? sources[self.operation] : lane;
    return waiting >> source & 1 ? lanes[source].offered : GARBAGE;
}

// Whether the warp was at a shuffle or a vote, which is then done.
bool shuffle(Fiber* lanes, unsigned count) {
    unsigned waiting = 0;
    for (unsigned lane = 0; lane < count; ++lane) waiting |= unsigned(lanes[lane].state == AT_SHUFFLE) << lane;
    for (unsigned lane = 0; lane < count; ++lane) {
        Fiber& self = lanes[lane];
        if (self.state != AT_SHUFFLE) continue;
        if (self.mask != waiting) fault = "a shuffle's mask is not the lanes that take part";
        if (self.waits_at != lanes[__builtin_ctz(waiting)].waits_at) fault = "lanes wait at different shuffles";
        self.received = result_for(lane, lanes, waiting);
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
        unsigned count = 0;
        for (unsigned thread = 0; thread < threads; ++thread) count += fibers[thread].offered != 0;
        for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].received = count;
    }
}

}  // namespace

extern "C" {

// Gives the fault, or null.
const char* run_grid(
    void (*start)(void**), void (*spoil_shared)(), void** slots, unsigned blocks, unsigned threads, bool reversed,
    unsigned long long* shared, unsigned shared_bytes
) {
    kernel = start, arguments = slots, fault = nullptr, gridDim.x = blocks, backwards = reversed;
    for (unsigned turn = 0; turn < blocks && !fault; ++turn) {
        blockIdx.x = backwards ? blocks - 1 - turn : turn;
        spoil_shared();
        __builtin_memset(dynamic_shared = shared, 0xcd, shared_bytes);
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

int __syncthreads_count(int predicate) {
    Fiber& self = fibers[threadIdx.x];
    self.waits_at = __builtin_return_address(0), self.offered = predicate;
    wait(AT_BARRIER);
    return self.received;
}

unsigned long long in_warp(int operation, unsigned mask, unsigned long long value, unsigned operand, void* site) {
    Fiber& self = fibers[threadIdx.x];
    self.operation = operation, self.mask = mask, self.offered = value, self.operand = operand, self.waits_at = site;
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
