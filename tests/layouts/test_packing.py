from labkit.base.quantized import QuantFloat, QuantInt
from labkit.base.scalars import f32, i32
from labkit.layouts.packing import Pack, Slot, word_of


def roles(word):
    return [(each.offset, each.bits, each.role, each.members) for each in word.ranges()]


def test_members_follow_each_other_from_the_lowest_bit():
    pack, real = Pack(32), QuantFloat(9, True, f32, 5, "nearest")
    word = word_of(
        [Slot(QuantInt(3, False, i32), pack), Slot(real, pack, 1), Slot(real, pack, 1), Slot(real, pack)]
    )
    assert roles(word) == [
        (0, 3, "integer", (0,)),
        (3, 5, "exponent", (1, 2)),
        (8, 3, "fraction", (1,)),
        (11, 1, "sign", (1,)),
        (12, 3, "fraction", (2,)),
        (15, 1, "sign", (2,)),
        (16, 3, "fraction", (3,)),
        (19, 5, "exponent", (3,)),
        (24, 1, "sign", (3,)),
        (25, 7, "unused", ()),
    ]


def test_an_array_repeats_its_member():
    word = word_of([Slot(QuantInt(3, False, i32), Pack(8, is_array=True))], cells=2)
    assert [(each.offset, each.bits, each.cell) for each in word.ranges()] == [
        (0, 3, 0),
        (3, 3, 1),
        (6, 2, 0),
    ]
