"""The guard on memory, in containers that are made of files in a temporary folder."""

import sys

import numpy as np
import pytest

import labkit as ti
from labkit.runtime.storage import free_memory, memory

MIB = 1 << 20


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Gives a function that puts the process in `/pod/box` and writes files under the mount."""
    if sys.platform == "win32":
        pytest.skip("Windows has no control groups")

    def enter(membership, mount, files, root="/"):
        (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{membership}:/pod/box\n")
        (tmp_path / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:2 {root} {tmp_path}/mount rw shared:9 - {mount}\n"
        )
        for name, text in files.items():
            (path := tmp_path / "mount" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{text}\n")
        monkeypatch.setattr(free_memory, "PROCESS", tmp_path)

    return enter


def version_2(folder, limit, used=0, cached=0):
    stat = f"anon 1\nactive_file {cached * MIB}\ninactive_file {cached * MIB}"
    files = {"max": limit if limit == "max" else limit * MIB, "current": used * MIB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def test_the_tightest_group_above_the_process_counts_without_its_cached_files(container):
    files = version_2("pod/box", 500, 100) | version_2("pod", 600, 450, cached=25) | version_2(".", "max")
    container("0:", "cgroup2 cgroup2 rw", files)
    assert (free_memory.free_bytes(), free_memory.capacity()) == (200 * MIB, 500 * MIB)
    assert memory.heap_limit() == 250 * MIB


def test_version_1_with_the_container_as_the_root_of_the_mount(container):
    files = {
        "memory.limit_in_bytes": 300 * MIB,
        "memory.usage_in_bytes": 200 * MIB,
        "memory.stat": f"total_inactive_file {50 * MIB}",
    }
    container("4:memory", "cgroup cgroup rw,memory", files, root="/pod/box")
    assert free_memory.free_bytes() == 150 * MIB


@pytest.mark.parametrize("files", [{}, version_2("pod", "max"), {"pod/memory.max": "nonsense"}])
def test_a_group_without_a_limit_leaves_that_of_the_machine(container, files):
    container("0:", "cgroup2 cgroup2 rw", files)
    assert "in the container" not in [room.place for room in free_memory.limits()]


def test_a_field_that_does_not_fit_the_container_is_refused(container):
    container("0:", "cgroup2 cgroup2 rw", version_2("pod/box", 1000, 800))
    with pytest.raises(MemoryError, match=r"256\.0 MiB for a field: only .* MiB are free in the container"):
        ti.field(ti.f32, 64 * MIB).fill(1)
    small = ti.field(ti.f32, 4)
    small[0] = 1
    assert small[0] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/self/pagemap")
def test_pages_that_were_never_written_count_as_taken(monkeypatch):
    monkeypatch.setattr(free_memory, "limits", lambda: [free_memory.FreeMemory("here", 164 * MIB)])
    monkeypatch.setattr(memory, "_live", type(memory._live)())
    first = memory.HostBlock(64 * MIB)
    assert not first.bytes.any()
    with pytest.raises(MemoryError, match="free here"):
        memory.HostBlock(64 * MIB)
    first.bytes[:] = 1  # From now on the system counts them itself.
    assert np.size(memory.HostBlock(64 * MIB).bytes) == 64 * MIB
