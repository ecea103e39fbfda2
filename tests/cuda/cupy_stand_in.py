"""Stands in for CuPy, on the emulator. Each name and each call is checked against the installed CuPy."""

import ctypes
import inspect
import itertools
import re
import threading
import time
from types import ModuleType, SimpleNamespace

import numpy as np

C_TYPES = {
    "int": lambda value: type(value) is int and -(2**31) <= value < 2**31,
    "unsigned int": lambda value: type(value) is int and 0 <= value < 2**32,
    "intptr_t": lambda value: type(value) is int and -(2**63) <= value < 2**63,
    "size_t": lambda value: type(value) is int and 0 <= value < 2**64,
    "bytes": lambda value: type(value) is bytes,
    "str": lambda value: type(value) is str,
    "": lambda value: True,
}


def declared_parameters(function):
    """The C type, name and whether there is a default, from Python's signature or Cython's docstring."""
    try:
        parameters = inspect.signature(function).parameters.values()
        found = [("", each.name, each.default is not each.empty) for each in parameters]
    except ValueError:
        listed = re.match(r"[\w.]+\((.*?)\)", function.__doc__)[1]
        parts = [each.strip().partition("=") for each in listed.split(",") if each]
        found = [(*declaration.rpartition(" ")[::2], bool(equals)) for declaration, equals, _ in parts]
    return [each for each in found if each[1] != "self"]


def checked(real, fake):
    """`fake` takes its arguments by the names that `real` gives them, so a wrong order shows too."""
    declared = declared_parameters(real)

    def call(*args):
        assert sum(not optional for *_, optional in declared) <= len(args) <= len(declared), real
        for (c_type, name, _), value in zip(declared, args, strict=False):
            assert C_TYPES[c_type](value), f"{real}: {name} is a {c_type}, not {value!r}"
        return fake(**{name: value for (_, name, _), value in zip(declared, args, strict=False)})

    return call


class Module:
    """Constants and exceptions are CuPy's own. A function that `fakes` lacks is an error."""

    def __init__(self, real, fakes):
        self._real, self._fakes = real, fakes

    def __getattr__(self, name):
        real = getattr(self._real, name)
        if isinstance(real, ModuleType):
            return Module(real, self._fakes)
        if isinstance(real, int) or name in ("CUDARuntimeError", "CUDADriverError", "Stream"):
            return real
        return checked(real, getattr(self._fakes, name))


def host_bytes(address, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))


class Fakes:
    """`cubins` has what NVRTC compiled, by its image, since the emulator needs the source."""

    def __init__(self, cupy, emulator, cubins):
        self.cupy, self.emulator, self.cubins = cupy, emulator, cubins
        self.thread = threading.local()
        self.modules, self.functions, self.calls = {}, [None], []
        self.current_stream = cupy.cuda.Stream.null
        self.streams, self.captures, self.graphs, self.instances = set(), {}, {}, {}
        self.handles = itertools.count(0x100)
        self.pool, self.shared_limits = [], {}
        self.properties = {"name": b"Stand-in", "major": 9, "minor": 0, "multiProcessorCount": 2}
        self.properties["totalGlobalMem"] = 1 << 40

    def needs_context(self):
        assert getattr(self.thread, "has_context", False), "the driver has no context in this thread"

    def getDevice(self):
        return 0

    def setDevice(self, device):
        self.thread.has_context = True

    def getDeviceProperties(self, device):
        return self.properties

    def memGetInfo(self):
        return 1 << 30, 8 << 30

    def Memory(self, size):
        try:
            return self.emulator.allocate(size)
        except MemoryError:
            error = self.cupy.cuda.runtime.CUDARuntimeError(2)
            assert "cudaErrorMemoryAllocation" in str(error)
            raise error from None

    def get_default_memory_pool(self):
        return SimpleNamespace(
            free_all_blocks=checked(self.cupy.cuda.MemoryPool.free_all_blocks, self.pool.clear)
        )

    def empty(self, shape, dtype):
        return self.emulator.new_array(shape, dtype)

    def pointerGetAttributes(self, ptr):
        return SimpleNamespace(device=0 if self.emulator.holds(ptr) else 1)

    def memsetAsync(self, ptr, value, size, stream):
        assert (value, stream) == (0, 0)
        self.emulator.zero(ptr, size)

    def memcpy(self, dst, src, size, kind):
        if kind == self.cupy.cuda.runtime.memcpyHostToDevice:
            self.emulator.upload(dst, host_bytes(src, size))
        else:
            assert kind == self.cupy.cuda.runtime.memcpyDeviceToHost
            self.emulator.download(src, host_bytes(dst, size))

    def memcpyAsync(self, dst, src, size, kind, stream):
        assert (kind, stream) == (self.cupy.cuda.runtime.memcpyDeviceToDevice, 0)
        self.emulator.copy(dst, src, size)

    def moduleLoadData(self, image):
        self.needs_context()
        self.modules[handle := next(self.handles)] = self.emulator.load(self.cubins[image])
        self.calls.append("load")
        return handle

    def moduleGetFunction(self, module, funcname):
        self.needs_context()
        self.functions.append((module, funcname))
        return len(self.functions) - 1

    def moduleUnload(self, module):
        self.needs_context()
        self.calls.append("unload")
        del self.modules[module]

    def funcSetAttribute(self, f, attribute, value):
        self.needs_context()
        assert attribute == 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self.shared_limits[f] = value

    def launchKernel(self, f, grid_dim_x, block_dim_x, kernel_params, shared_mem_bytes, stream, **others):
        self.needs_context()
        assert shared_mem_bytes <= self.shared_limits.get(f, 48 << 10)
        assert others == {name: int("_dim_" in name) for name in others}
        module, name = self.functions[f]
        self.calls.append("capture" if stream else "launch")
        (self.captures[stream] if stream else self.emulator.launch)(
            self.modules[module](name), grid_dim_x, block_dim_x, kernel_params, shared_mem_bytes
        )

    def streamCreateWithFlags(self, flags):
        assert flags == self.cupy.cuda.runtime.streamNonBlocking
        self.streams.add(stream := next(self.handles))
        return stream

    def streamDestroy(self, stream):
        assert stream not in self.captures
        self.streams.remove(stream)

    def streamBeginCapture(self, stream, mode):
        assert stream in self.streams
        self.graphs[stream] = self.emulator.graph(lambda add: self.captures.setdefault(stream, add))

    def streamEndCapture(self, stream):
        del self.captures[stream]
        self.graphs[graph := next(self.handles)] = self.graphs.pop(stream)
        return graph

    def graphInstantiate(self, graph):
        self.instances[instance := next(self.handles)] = self.graphs[graph]
        return instance

    def graphDestroy(self, graph):
        del self.graphs[graph]

    def graphExecDestroy(self, graphExec):
        del self.instances[graphExec]

    def graphLaunch(self, graphExec, stream):
        assert stream == 0
        self.calls.append("graph")
        self.instances[graphExec]()

    def streamSynchronize(self, stream):
        self.calls.append(f"wait for {stream:#x}" if stream else "wait")

    def deviceSynchronize(self):
        self.calls.append("wait for all")

    def get_current_stream(self):
        return self.current_stream

    def Event(self):
        real, event = self.cupy.cuda.Event, SimpleNamespace(done=False)

        def record(stream):
            assert stream.ptr == 0
            self.calls.append("record")
            event.at, event.done = time.perf_counter(), False

        event.record = checked(real.record, record)
        event.synchronize = checked(real.synchronize, lambda: setattr(event, "done", True))
        return event

    def get_elapsed_time(self, start_event, end_event):
        assert start_event.at < end_event.at and end_event.done
        return 250.0
