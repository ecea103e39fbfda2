"""Ctrl-C stops an endless CPU kernel with KeyboardInterrupt, and kernels still run afterwards."""

import faulthandler
import signal
import threading

import labkit as ti

ti.init(arch=ti.cpu)
x = ti.field(ti.i32, ())


@ti.kernel
def spin(goal: ti.i32):
    while x[None] != goal:
        x[None] = (x[None] + 2) % 1000


spin(10)
signal.signal(signal.SIGINT, signal.default_int_handler)
faulthandler.dump_traceback_later(6, exit=True)  # turns a hang into exit status 1
threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
try:
    spin(1)  # x is always even
    raise SystemExit("the endless loop returned")
except KeyboardInterrupt:
    faulthandler.cancel_dump_traceback_later()
spin(20)
assert x[None] == 20
