import struct

from labkit.profiling.processor import Cache, linux_caches, macos_caches, processor_name, windows_caches


def windows_record(cores, subject, level=0, ways=0, line=0, nbytes=0, kind=0):
    union = struct.pack("<BBHII", level, ways, line, nbytes, kind).ljust(16, b"\0")
    return struct.pack("<QQ", cores, subject) + union


def test_windows_tells_the_first_cores_data_caches():
    records = [
        windows_record(0b0011, 0, level=1),  # A core.
        windows_record(0b0011, 2, 1, 12, 64, 48 << 10, kind=2),
        windows_record(0b0011, 2, 1, 8, 64, 32 << 10, kind=1),  # For instructions.
        windows_record(0b0011, 2, 2, 10, 64, 1280 << 10),
        windows_record(0b0100, 2, 1, 8, 64, 32 << 10, kind=2),  # An efficiency core's.
        windows_record(0b0111, 2, 3, 0xFF, 64, 24 << 20),
    ]
    assert list(windows_caches(b"".join(records))) == [
        Cache(1, 48 << 10, 64, 12),
        Cache(2, 1280 << 10, 64, 10),
        Cache(3, 24 << 20, 64, 0),
    ]


def test_macos_tells_the_fastest_cores_caches_and_their_long_lines():
    values = {
        "hw.cachelinesize": struct.pack("<q", 128),
        "hw.l1dcachesize": struct.pack("<q", 64 << 10),
        "hw.l2cachesize": struct.pack("<q", 4 << 20),
        "hw.perflevel0.l1dcachesize": struct.pack("<i", 128 << 10),
        "hw.perflevel0.l2cachesize": struct.pack("<i", 16 << 20),
    }
    assert list(macos_caches(lambda name: values.get(name, b""))) == [
        Cache(1, 128 << 10, 128, 0),
        Cache(2, 16 << 20, 128, 0),
    ]
    without_levels = {name: value for name, value in values.items() if "perflevel" not in name}
    assert [each.nbytes for each in macos_caches(lambda name: without_levels.get(name, b""))] == [
        64 << 10,
        4 << 20,
    ]


def test_linux_may_leave_out_the_ways(tmp_path):
    for index, kind in enumerate(("Data", "Instruction")):
        (folder := tmp_path / f"index{index}").mkdir()
        for name, value in {"type": kind, "level": 1, "size": "64K", "coherency_line_size": 64}.items():
            (folder / name).write_text(f"{value}\n")
    assert list(linux_caches(tmp_path)) == [Cache(1, 64 << 10, 64, 0)]


def test_the_processor_has_a_name():
    assert processor_name()
