"""The lock under which LLVM and NVRTC compile.

A target machine serves one compilation at a time. And the state inside those libraries cannot be repaired in
a child, so a fork waits until no other thread is in them.
"""

from llvmlite.binding import ffi

from labkit.base import locks

locks.adopt(ffi.lib._lock._lock, locks.FOREVER)  # llvmlite holds it in each call, Numba's too.
native_lock = locks.new_lock(locks.FOREVER)
