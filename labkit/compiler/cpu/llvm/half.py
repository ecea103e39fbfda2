"""Conversions of `f16` for x86 processors without F16C, where LLVM calls functions that a process lacks."""

from labkit.compiler.schedule.cpu_target import Target

_DEFINITIONS = """
define internal float @__extendhfsf2(half %value) nounwind {
  %short = bitcast half %value to i16
  %bits = sext i16 %short to i32
  %sign = and i32 %bits, u0x80000000
  %magnitude = and i32 %bits, u0x7fff
  %shifted = shl i32 %magnitude, 13
  %tiny = bitcast i32 %shifted to float
  %scaled = fmul float %tiny, 0x46f0000000000000 ; 2**112, the difference of the biases
  %finite = bitcast float %scaled to i32
  %special = or i32 %shifted, u0x7f800000
  %is_finite = icmp ult i32 %magnitude, u0x7c00
  %unsigned = select i1 %is_finite, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %result = bitcast i32 %signed to float
  ret float %result
}

define internal half @__truncsfhf2(float %value) nounwind {
  %bits = bitcast float %value to i32
  %high = lshr i32 %bits, 16
  %sign = and i32 %high, u0x8000
  %magnitude = and i32 %bits, u0x7fffffff
  %absolute = bitcast i32 %magnitude to float
  %aligned = fadd float %absolute, 0.5 ; Its last digit is then that of a subnormal half.
  %aligned_bits = bitcast float %aligned to i32
  %subnormal = sub i32 %aligned_bits, u0x3f000000
  %kept = lshr i32 %magnitude, 13
  %odd = and i32 %kept, 1
  %rebiased = sub i32 %magnitude, u0x37fff001 ; The biases, less just under half of the last digit.
  %rounded = add i32 %rebiased, %odd
  %normal = lshr i32 %rounded, 13
  %is_subnormal = icmp ult i32 %magnitude, u0x38800000
  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal
  %is_nan = icmp ugt i32 %magnitude, u0x7f800000
  %special = select i1 %is_nan, i32 u0x7e00, i32 u0x7c00
  %fits = icmp ult i32 %magnitude, u0x47800000
  %unsigned = select i1 %fits, i32 %finite, i32 %special
  %signed = or i32 %unsigned, %sign
  %short = trunc i32 %signed to i16
  %result = bitcast i16 %short to half
  ret half %result
}"""


def half_conversions(target: Target) -> list[str]:
    """The definitions that a module needs. macOS has its own, with another calling convention."""
    lacks_them = target.triple.startswith("x86_64") and "apple" not in target.triple
    return [_DEFINITIONS] if lacks_them and not target.has("f16c") else []
