import dataclasses
import re

import pytest

import labkit as ti
from labkit.compiler.cpu import machine_code
from labkit.compiler.cpu.target import Target
from tests.compiler.stages import Launch

LINUX = Target("x86_64-unknown-linux-gnu", "haswell", "+avx2")
AVX512 = Target("x86_64-unknown-linux-gnu", "znver4", "+avx2,+avx512f")
SCALING = "define float @{}(float %x) {{\n  %y = fmul float %x, {}\n  ret float %y\n}}\n"


def test_a_listing_has_all_its_instructions_before_its_constants():
    text = SCALING.format("thrice", 3.0) + SCALING.format("fivefold", 5.0)
    listing = machine_code.assembly(text, LINUX)
    places = [listing.index(part) for part in ("thrice:", "fivefold:", "0x40400000", "0x40a00000")]
    assert places == sorted(places)


@pytest.mark.parametrize(("target", "register"), [(LINUX, "ymm"), (AVX512, "zmm")])
def test_spilled_vectors_are_aligned(target, register):
    x = ti.Vector.field(40, ti.f32, 256, layout=ti.Layout.SOA)

    @ti.kernel
    def normalize():
        for i in x:
            x[i] = x[i].normalized()

    recipe = dataclasses.replace(Launch(normalize).program.executable.recipe, target=target)
    spills = re.findall(rf"(\w+)\t%{register}\d+, -?\d*\(%r[sb]p\)", recipe.listings()["assembly"])
    assert set(spills) == {"vmovaps"}
