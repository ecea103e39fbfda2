// What every generated kernel includes. NVRTC has no standard headers, so this needs none.
// The arithmetic follows ir/semantics.py, and never meets behaviour that C++ leaves undefined.
#pragma once

typedef bool u1;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__

// Types

#ifdef __CUDACC__
INLINE u16 round_to_half(f32 x) { u16 h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x)); return h; }
INLINE f32 widen_half(u16 h) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h)); return x; }
#endif

// Computes as an f32, and is rounded after each operation.
struct f16 {
    u16 bits;
    f16() = default;
    INLINE explicit f16(f32 x) : bits(round_to_half(x)) {}
    INLINE operator f32() const { return widen_half(bits); }
};

// `Bits` has the same size. `Word` is what a register holds, and wraps where a signed type would overflow.
template <int BYTES> struct Unsigned;
template <> struct Unsigned<1> { typedef u8 Bits; typedef u32 Word; };
template <> struct Unsigned<2> { typedef u16 Bits; typedef u32 Word; };
template <> struct Unsigned<4> { typedef u32 Bits; typedef u32 Word; };
template <> struct Unsigned<8> { typedef u64 Bits; typedef u64 Word; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::Bits;
template <class T> using Word = typename Unsigned<sizeof(T)>::Word;

template <class T> constexpr u32 WIDTH = 8 * sizeof(T);
template <> constexpr u32 WIDTH<u1> = 1;
template <class T> constexpr bool SIGNED = T(-1) < T(0);

template <class To, class From> INLINE To bit_cast(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
template <class T> INLINE Word<T> to_word(T value) { return bit_cast<Bits<T>>(value); }
template <class T> INLINE T from_word(Word<T> word) { return bit_cast<T>(Bits<T>(word)); }

// Cuts an f64 to an f32, and sets the last digit if any was lost. The nearest f32 might be a tie between
// two f16s, where this rounds to the same one as the whole value does.
INLINE f32 round_to_odd(f64 x) {
    const u64 bits = to_word(x), extra = (1 << 29) - 1;
    return f32(from_word<f64>((bits | ((bits & extra) + extra)) & ~extra));
}

// Integers

template <class T> INLINE T wrap(Word<T> word) { return T(WIDTH<T> == 1 ? word & 1 : word); }
template <class T> INLINE T wrap_add(T a, T b) { return wrap<T>(Word<T>(a) + Word<T>(b)); }
template <class T> INLINE T wrap_sub(T a, T b) { return wrap<T>(Word<T>(a) - Word<T>(b)); }
template <class T> INLINE T wrap_mul(T a, T b) { return wrap<T>(Word<T>(a) * Word<T>(b)); }
template <class T> INLINE T wrap_neg(T a) { return wrap_sub(T(0), a); }
template <class T> INLINE T wrap_abs(T a) { return SIGNED<T> && i64(a) < 0 ? wrap_neg(a) : a; }
template <class T> INLINE T shl(T a, T b) { return wrap<T>(Word<T>(a) << (u32(b) % WIDTH<T>)); }
template <class T> INLINE T shr(T a, T b) { return T(a >> (u32(b) % WIDTH<T>)); }
template <class T> INLINE T popcount(T a) { return T(__popcll(to_word(a))); }
template <class T> INLINE T clz(T a) { return T(__clzll(to_word(a)) - (64 - WIDTH<T>)); }
template <class T> INLINE u1 within(T a, T low, T high) { return low <= a && a <= high; }

template <class T> INLINE T truncdiv(T a, T b) {
    return b == 0 ? T(0) : SIGNED<T> && b == T(-1) ? wrap_neg(a) : T(a / b);
}
template <class T> INLINE T truncmod(T a, T b) {
    return b == 0 || (SIGNED<T> && b == T(-1)) ? T(0) : T(a % b);
}
template <class T> INLINE u1 rounds_up(T a, T b) {
    const T rest = truncmod(a, b);
    return SIGNED<T> && rest != 0 && i64(rest ^ b) < 0;
}
template <class T> INLINE T floordiv(T a, T b) { return T(truncdiv(a, b) - rounds_up(a, b)); }
template <class T> INLINE T mod(T a, T b) { return T(truncmod(a, b) + (rounds_up(a, b) ? b : T(0))); }

// The device's conversions saturate, but most of them turn NaN into the least integer.
INLINE i32 saturate_i32(f32 x) { return __float2int_rz(x); }
INLINE i64 saturate_i64(f32 x) { return x == x ? __float2ll_rz(x) : 0; }
INLINE u64 saturate_u64(f32 x) { return x == x ? __float2ull_rz(x) : 0; }
INLINE i32 saturate_i32(f64 x) { return x == x ? __double2int_rz(x) : 0; }
INLINE i64 saturate_i64(f64 x) { return x == x ? __double2ll_rz(x) : 0; }
INLINE u64 saturate_u64(f64 x) { return x == x ? __double2ull_rz(x) : 0; }

// One step of spreading bits over a Z-order mask, or of packing them.
template <class T> INLINE T move_up(T a, T bits, u32 by) { return (a & ~bits) | (a & bits) << by; }
template <class T> INLINE T move_down(T a, T bits, u32 by) { return (a & ~bits) | (a & bits) >> by; }

// The kinds of atomics and reductions

#define KIND(Kind, integer, single, twice)                                \
    struct Kind {                                                         \
        template <class T> static INLINE T of(T a, T b) { return T(integer); } \
        static INLINE f16 of(f16 a, f16 b) { return f16(of(f32(a), f32(b))); } \
        static INLINE f32 of(f32 a, f32 b) { return single; }             \
        static INLINE f64 of(f64 a, f64 b) { return twice; }              \
    };
KIND(Add, wrap_add(a, b), a + b, a + b)
KIND(Mul, wrap_mul(a, b), a * b, a * b)
KIND(Min, b < a ? b : a, fminf(a, b), fmin(a, b))
KIND(Max, b > a ? b : a, fmaxf(a, b), fmax(a, b))
struct And { template <class T> static INLINE T of(T a, T b) { return T(a & b); } };
struct Or { template <class T> static INLINE T of(T a, T b) { return T(a | b); } };
struct Xor { template <class T> static INLINE T of(T a, T b) { return T(a ^ b); } };

// Memory

// For a cell through which threads signal: it is never held in a register or in the L1 cache.
template <class T> INLINE T load_volatile(const T* cell) { return bit_cast<T>(*(const volatile Bits<T>*)cell); }
template <class T> INLINE void store_volatile(T* cell, T value) { *(volatile Bits<T>*)cell = to_word(value); }

// For a cell that no thread of the task writes.
template <class T> INLINE T load_read_only(const T* cell) { return bit_cast<T>(__ldg((const Bits<T>*)cell)); }

// An atomic that the device lacks. A narrow cell is swapped inside its aligned word, whose other bytes
// keep their values. That word cannot leave an allocation, since those are aligned to 256 bytes.
template <class Kind, class T> INLINE T atomic_by_swap(T* cell, T value) {
    const u32 skipped = u32((u64)cell % sizeof(Word<T>));
    Word<T>* word = (Word<T>*)((char*)cell - skipped);
    Word<T> seen = load_volatile(word);
    while (true) {
        const T old = from_word<T>(seen >> 8 * skipped);
        const Word<T> change = (to_word(old) ^ to_word(Kind::of(old, value))) << 8 * skipped;
        if (change == 0) return old;
        const Word<T> found = atomicCAS(word, seen, seen ^ change);
        if (found == seen) return old;
        seen = found;
    }
}

// Gives the old value. A narrow cell's neighbours may change meanwhile, which is no reason to fail.
template <class T> INLINE T swap_if_equal(T* cell, T value, T expected) {
    if constexpr (sizeof(T) >= 4) return T(atomicCAS((Word<T>*)cell, to_word(expected), to_word(value)));
    const u32 skipped = u32((u64)cell % sizeof(Word<T>));
    Word<T>* word = (Word<T>*)((char*)cell - skipped);
    Word<T> seen = load_volatile(word);
    while (from_word<T>(seen >> 8 * skipped) == expected) {
        const Word<T> found = atomicCAS(word, seen, seen ^ (to_word(expected) ^ to_word(value)) << 8 * skipped);
        if (found == seen) break;
        seen = found;
    }
    return from_word<T>(seen >> 8 * skipped);
}

// Cooperation. The generated code brings all lanes of a warp to each shuffle.

#ifdef __CUDACC__
extern __shared__ u64 dynamic_shared[];
#endif

#define SHUFFLE(name, builtin) \
    template <class T> INLINE T name(T value, i32 by) { return from_word<T>(builtin(~0u, to_word(value), by)); }
SHUFFLE(shuffle_index, __shfl_sync)
SHUFFLE(shuffle_up, __shfl_up_sync)
SHUFFLE(shuffle_down, __shfl_down_sync)
SHUFFLE(shuffle_xor, __shfl_xor_sync)

// Reductions: within the warp, then the block, then the grid. Every thread of the block must take part.

// One thread's sum of f32 terms, with about 48 bits and no f64 arithmetic or branch for a term.
struct PairSum {
    f32 high = 0, low = 0;  // `low` is what rounding has taken from `high`.
    f32 huge = -0.0f;       // The terms that could make the pair overflow, over 2^32, and the sign of a zero.
    f64 wide = -0.0;

    // Knuth's two-sum, and then Dekker's, so that `low` stays small. `__fadd_rn` is never fused.
    INLINE void add(f32 term) {
        const u1 fits = fabsf(term) < 0x1p96f;
        huge += term * (fits ? 0.0f : 0x1p-32f);
        const f32 x = fits ? term : 0.0f;
        const f32 sum = __fadd_rn(high, x), taken = sum - high;
        const f32 lost = (high - (sum - taken)) + __fadd_rn(x, -taken) + low;
        high = sum + lost;
        low = lost - (high - sum);
    }
    INLINE void add(f16 term) { add(f32(term)); }
    INLINE void add(f64 term) { wide += term; }
    INLINE f64 total() const {
        const f64 rest = f64(huge) * 0x1p32 + wide;
        return high == 0 ? rest : f64(high) + f64(low) + rest;
    }
};

// Lane 0 gets the total of the first `count` lanes. `lanes` is how many threads the warp has.
template <class Kind, class T> INLINE T warp_total(T value, u32 lanes, u32 count) {
    const u32 mask = 0xffffffffu >> (32 - lanes);
    for (u32 distance = 16; distance > 0; distance /= 2) {
        const Word<T> other = __shfl_down_sync(mask, to_word(value), distance);
        if (threadIdx.x % 32 + distance < count) value = Kind::of(value, from_word<T>(other));
    }
    return value;
}

// Thread 0 gets the total.
template <class Kind, u32 THREADS, class T> INLINE T block_total(T value) {
    constexpr u32 WARPS = (THREADS + 31) / 32;
    const u32 warp = threadIdx.x / 32;
    const u32 lanes = warp + 1 < WARPS ? 32 : THREADS - 32 * (WARPS - 1);
    value = warp_total<Kind>(value, lanes, lanes);
    if constexpr (WARPS > 1) {
        __shared__ Word<T> of_warp[WARPS];
        if (threadIdx.x % 32 == 0) of_warp[warp] = to_word(value);
        __syncthreads();  // Every warp has written.
        if (warp == 0) value = warp_total<Kind>(from_word<T>(of_warp[threadIdx.x % WARPS]), 32, WARPS);
        __syncthreads();  // The next reduction may write.
    }
    return value;
}

template <class Kind, u32 THREADS, class T> INLINE void share_block_total(u64* partials, T value) {
    value = block_total<Kind, THREADS>(value);
    if (threadIdx.x == 0) store_volatile(partials + blockIdx.x, u64(to_word(value)));
}

// True in the block that gets here last, which then sees what all have shared. The count returns to 0.
INLINE u1 is_last_block(u64* arrivals) {
    __shared__ u1 last;
    if (threadIdx.x == 0) {
        __threadfence();
        last = atomicInc((u32*)arrivals, gridDim.x - 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    return last;
}

// The order is fixed, so a sum is the same in every run.
template <class Kind, u32 THREADS, class T> INLINE T grid_total(const u64* partials, T identity) {
    T value = identity;
    for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) {
        value = Kind::of(value, from_word<T>(Word<T>(load_volatile(partials + block))));
    }
    return block_total<Kind, THREADS>(value);
}

// Reports. A record is a site's number and its values, each widened to 8 bytes.

// The tasks of all launches are numbered in order, as steps. runtime/cuda/stream.py reads this.
struct Status {
    u64 last_step;    // Later steps do nothing. A step never lowers it below its own number.
    u64 returned;     // The first step of the last launch that returned early.
    u64 failure;      // The address of the first failure's record, or 0.
    u64 log_words;    // How many words the prints have asked for.
    u64 log_capacity;
};

template <class T> INLINE u64 to_slot(T value) { return u64(value); }
INLINE u64 to_slot(f64 value) { return to_word(value); }
INLINE u64 to_slot(f32 value) { return to_word(f64(value)); }
INLINE u64 to_slot(f16 value) { return to_slot(f32(value)); }

template <class... T> INLINE void write_slots(u64* slot, T... values) { ((*slot++ = to_slot(values)), ...); }

template <class... T> INLINE void print(Status* status, u64* printed, u32 site, T... values) {
    const u64 words = 1 + sizeof...(values), start = atomicAdd(&status->log_words, words);
    if (start + words <= status->log_capacity) {
        write_slots(printed + start, site, values...);
    } else if (start < status->log_capacity) {
        printed[start] = ~0ull;
    }
}

template <class... T> INLINE void fail(Status* status, u64 last_step, u64* record, u32 site, T... values) {
    if (last_step < load_volatile(&status->last_step)) atomicMin(&status->last_step, last_step);
    if (load_volatile(&status->failure) == 0 && atomicCAS(&status->failure, 0ull, (u64)record) == 0) {
        write_slots(record, site, values...);
    }
}
