"""How much memory this process may still take, on its machine, in its container and under `ulimit`."""

import functools
import mmap
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import psutil
from numpy.typing import NDArray

from labkit.base import virtual_memory

PROCESS = Path("/proc/self")
_NO_LIMIT = 1 << 60
_PAGE_IS_EXCLUSIVE = np.uint64(1 << 56)  # In /proc/self/pagemap. A page that was only read lacks it.


class FreeMemory(NamedTuple):
    """The `free` bytes in some `place`. A `lazy` place counts a page only once it is written."""

    place: str
    free: int
    lazy: bool = True


class _CgroupFiles(NamedTuple):
    """Where a version of cgroups has a group's limit, its use, and the cached files within that use."""

    limit: str
    usage: str
    cached: tuple[str, ...]


_CGROUP_FILES = {
    "cgroup2": _CgroupFiles("memory.max", "memory.current", ("active_file", "inactive_file")),
    "cgroup": _CgroupFiles(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
}


def limits() -> list[FreeMemory]:
    """The free memory under each limit that applies."""
    if sys.platform == "win32":  # There psutil reads the swap from counters that are often switched off.
        return [FreeMemory("on the machine", virtual_memory.committable_bytes(), lazy=False)]
    machine = FreeMemory("on the machine", psutil.virtual_memory().available + psutil.swap_memory().free)
    groups = (FreeMemory("in the container", limit - used) for limit, used in _cgroup_limits())
    return [machine, *groups, *_resource_limits()]


def free_bytes() -> int:
    return max(min(room.free for room in limits()), 0)


def capacity() -> int:
    """The memory of the machine, or of the container if that has less."""
    return int(min([psutil.virtual_memory().total, *(limit for limit, _ in _cgroup_limits())]))


def untouched_bytes(arrays: Iterable[NDArray[Any]]) -> int:
    """How much of these contiguous arrays the system has granted but does not count, as it is unwritten."""
    arrays, written = list(arrays), 0
    try:
        with (PROCESS / "pagemap").open("rb") as pages:
            for array in arrays:
                pages.seek(8 * (array.ctypes.data // mmap.PAGESIZE))
                entries = np.frombuffer(pages.read(8 * -(-array.nbytes // mmap.PAGESIZE)), np.uint64)
                written += int(np.count_nonzero(entries & _PAGE_IS_EXCLUSIVE)) * mmap.PAGESIZE
    except OSError:
        written = psutil.Process().memory_info().rss  # At most.
    return max(sum(array.nbytes for array in arrays) - written, 0)


def _cgroup_limits() -> Iterator[tuple[int, int]]:
    """Each limit, and what is used of it. Cached files do not count, since the system drops them."""
    for folder, files in _cgroups(PROCESS):
        try:
            limit = (folder / files.limit).read_text().strip()
            if limit != "max" and int(limit) < _NO_LIMIT:
                counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                cached = sum(int(counts.get(name, 0)) for name in files.cached)
                yield int(limit), int((folder / files.usage).read_text()) - cached
        except (OSError, ValueError):
            continue  # This group does not control memory.


@functools.cache
def _cgroups(process: Path) -> list[tuple[Path, _CgroupFiles]]:
    """The folders of the process's groups and of those above them, whose limits apply too."""
    try:
        memberships = [line.split(":", 2) for line in (process / "cgroup").read_text().splitlines()]
        mounts = [line.split() for line in (process / "mountinfo").read_text().splitlines()]
    except OSError:
        return []
    groups = {
        "cgroup" if controllers else "cgroup2": PurePosixPath(path)
        for _, controllers, path in memberships
        if not controllers or "memory" in controllers.split(",")
    }
    found = []
    for mount in mounts:
        root, folder, kind, options = mount[3], mount[4], mount[mount.index("-") + 1], mount[-1]
        if kind in groups and (kind == "cgroup2" or "memory" in options.split(",")):
            # A container may see its own group as the root of the mount.
            below = groups[kind].relative_to(root) if groups[kind].is_relative_to(root) else PurePosixPath()
            found += [(Path(folder, each), _CGROUP_FILES[kind]) for each in (below, *below.parents)]
    return found


def _resource_limits() -> Iterator[FreeMemory]:
    if sys.platform != "linux":  # Other systems have none, or do not hold a process to them.
        return
    import resource

    for kind, option, counter in ((resource.RLIMIT_AS, "-v", "vms"), (resource.RLIMIT_DATA, "-d", "data")):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            used = getattr(psutil.Process().memory_info(), counter)
            yield FreeMemory(f"under `ulimit {option}`", limit - used, lazy=False)
