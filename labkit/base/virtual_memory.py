"""Address space that takes memory only as it is used.

Linux and macOS give a page memory when it is first written. Windows counts each page that a program may touch
against the system's limit, so there a range is first reserved, and then committed piece by piece.
"""

import ctypes
import mmap
import sys
import weakref
from ctypes import c_size_t, c_uint32, c_void_p

NEEDS_COMMIT = sys.platform == "win32"
MEM_COMMIT, PAGE_READWRITE = 0x1000, 0x04
_MEM_RESERVE, _MEM_RELEASE = 0x2000, 0x8000

if sys.platform == "win32":
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _allocate, _free = _kernel32.VirtualAlloc, _kernel32.VirtualFree
    _allocate.restype, _allocate.argtypes = c_void_p, (c_void_p, c_size_t, c_uint32, c_uint32)
    _free.argtypes = (c_void_p, c_size_t, c_uint32)

    def reserve(nbytes: int) -> ctypes.Array[ctypes.c_char]:
        """Zeros, which must be committed before they are read or written. Raises `OSError`."""
        if not (address := _allocate(None, nbytes, _MEM_RESERVE, PAGE_READWRITE)):
            raise ctypes.WinError(ctypes.get_last_error())
        pages = (ctypes.c_char * nbytes).from_address(address)
        weakref.finalize(pages, _free, address, 0, _MEM_RELEASE).atexit = False  # A kernel may be running.
        return pages

    def commit(address: int, nbytes: int) -> bool:
        """Returns whether there was enough memory. Pages that were committed before keep their contents."""
        return bool(_allocate(address, nbytes, MEM_COMMIT, PAGE_READWRITE))

    def committable_bytes() -> int:
        """What this process may still commit, in memory and the paging files together."""
        status = (ctypes.c_uint64 * 8)(64)  # A MEMORYSTATUSEX, which starts with its size.
        if not _kernel32.GlobalMemoryStatusEx(status):
            raise ctypes.WinError(ctypes.get_last_error())
        return int(status[4])

else:

    def reserve(nbytes: int) -> mmap.mmap:
        return mmap.mmap(-1, nbytes, access=mmap.ACCESS_COPY)

    def commit(address: int, nbytes: int) -> bool:
        return True
