// What NVRTC builds in, for g++. It includes no system header, so that a kernel compiles quickly.
#pragma once

#define __device__
#define __global__
#define __forceinline__ inline
#define __noinline__
#define __shared__ static  // One block runs at a time.
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy

struct Dimension { unsigned x; };

// Defined in threads.cpp.
extern "C" {
extern Dimension threadIdx, blockIdx, gridDim;
void __syncthreads();
int __syncthreads_count(int predicate);
unsigned long long in_warp(int operation, unsigned mask, unsigned long long value, unsigned operand, void* site);
extern unsigned long long* dynamic_shared;
unsigned short round_to_half(float);
float widen_half(unsigned short);
}

// A block finds garbage in shared memory. That is all the zeroed data that a kernel's library has.
extern "C" char __bss_start[], _end[];
extern "C" void spoil_shared() { __builtin_memset(__bss_start, 0xcd, _end - __bss_start); }

// The numbers are those of `Operation` in threads.cpp.
#define IN_WARP(operation, value, operand) in_warp(operation, mask, value, operand, __builtin_return_address(0))
template <class T> T __shfl_sync(unsigned mask, T value, int lane) { return T(IN_WARP(0, value, lane)); }
template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned by) { return T(IN_WARP(1, value, by)); }
template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned by) { return T(IN_WARP(2, value, by)); }
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits) { return T(IN_WARP(3, value, bits)); }
inline unsigned __ballot_sync(unsigned mask, int predicate) { return IN_WARP(4, predicate != 0, 0); }
inline unsigned __match_any_sync(unsigned mask, int value) { return IN_WARP(5, value, 0); }
inline void __syncwarp(unsigned mask = ~0u) { IN_WARP(4, 0, 0); }
inline void __threadfence_block() {}
inline void __threadfence() {}
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dmul_rn(double a, double b) { return a * b; }
template <class T> T __ldg(const T* cell) { return *cell; }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }

// Threads switch only at barriers and shuffles, so plain code is atomic. NVRTC checks the types.
#define ATOMIC(name, result) \
    template <class T> T name(T* cell, T value) { const T old = *cell; *cell = result; return old; }
template <class T> T wrapping_sum(T a, T b) { return a + b; }
inline int wrapping_sum(int a, int b) { return int(unsigned(a) + unsigned(b)); }
ATOMIC(atomicAdd, wrapping_sum(old, value))
ATOMIC(atomicMin, value < old ? value : old)
ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old & value)
ATOMIC(atomicOr, old | value)
ATOMIC(atomicXor, old ^ value)
ATOMIC(atomicInc, old >= value ? 0 : old + 1)
template <class T> T atomicCAS(T* cell, T expected, T value) {
    const T old = *cell;
    if (old == expected) *cell = value;
    return old;
}

// As the PTX manual gives `cvt.rzi`: it clamps, and NaN gives 0 only from f32 to 32 bits.
#define CONVERSION(name, From, To, least, most, nan) \
    inline To name(From x) { return x != x ? (To)(nan) : x <= least ? least : x >= most ? most : (To)x; }
CONVERSION(__float2int_rz, float, int, -__INT_MAX__ - 1, __INT_MAX__, 0)
CONVERSION(__double2int_rz, double, int, -__INT_MAX__ - 1, __INT_MAX__, 1u << 31)
CONVERSION(__float2ll_rz, float, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__, 1ull << 63)
CONVERSION(__double2ll_rz, double, long long, -__LONG_LONG_MAX__ - 1, __LONG_LONG_MAX__, 1ull << 63)
CONVERSION(__float2ull_rz, float, unsigned long long, 0ull, ~0ull, 1ull << 63)
CONVERSION(__double2ull_rz, double, unsigned long long, 0ull, ~0ull, 1ull << 63)

#define UNARY(name) extern "C" { float name##f(float) noexcept; double name(double) noexcept; }
#define BINARY(name) extern "C" { float name##f(float, float) noexcept; double name(double, double) noexcept; }
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(tanh) UNARY(exp) UNARY(log)
UNARY(sqrt) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(fabs)
BINARY(atan2) BINARY(pow) BINARY(copysign) BINARY(fmin) BINARY(fmax) BINARY(fmod)
