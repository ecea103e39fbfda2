from labkit.compiler.cpu import machine_code
from labkit.compiler.cpu.target import Target

LINUX = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2")
SCALING = "define float @{}(float %x) {{\n  %y = fmul float %x, {}\n  ret float %y\n}}\n"


def test_a_listing_has_all_its_instructions_before_its_constants():
    text = SCALING.format("thrice", 3.0) + SCALING.format("fivefold", 5.0)
    listing = machine_code.assembly(text, LINUX)
    places = [listing.index(part) for part in ("thrice:", "fivefold:", "0x40400000", "0x40a00000")]
    assert places == sorted(places)
