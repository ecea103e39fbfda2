"""Processors to generate code for, so that a test does not depend on the one that runs it."""

from labkit.compiler.schedule.cpu_target import Target

AVX2 = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2")
AVX512 = Target("x86_64-unknown-linux-gnu", "znver4", "+sse2,+avx2,+bmi2,+avx512f,+avx512bw,+avx512vl")
AARCH64 = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
