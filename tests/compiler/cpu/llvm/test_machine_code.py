import re

import pytest

import labkit as ti
from labkit.compiler.cpu.llvm import machine_code
from tests.compiler.stages import Launch
from tests.compiler.targets import AVX2, AVX512

SCALING = "define float @{}(float %x) {{\n  %y = fmul float %x, {}\n  ret float %y\n}}\n"


def test_a_listing_has_all_its_instructions_before_its_constants():
    text = SCALING.format("thrice", 3.0) + SCALING.format("fivefold", 5.0)
    listing = machine_code.assembly(text, AVX2)
    places = [listing.index(part) for part in ("thrice:", "fivefold:", "0x40400000", "0x40a00000")]
    assert places == sorted(places)


@pytest.mark.parametrize(("target", "register"), [(AVX2, "ymm"), (AVX512, "zmm")])
def test_spilled_vectors_are_aligned(target, register):
    x = ti.Vector.field(40, ti.f32, 256, layout=ti.Layout.SOA)

    @ti.kernel
    def normalize():
        for i in x:
            x[i] = x[i].normalized()

    assembly = Launch(normalize, target=target).listings["assembly"]
    spills = re.findall(rf"(\w+)\t%{register}\d+, -?\d*\(%r[sb]p\)", assembly)
    assert set(spills) == {"vmovaps"}
