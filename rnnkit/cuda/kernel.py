"""Loading and launching the kernels of cuda_src/. The device's context must be current.

A kernel is `extern "C"`, is specialised by macros, and takes one struct by value, which is packed in one call.
"""

import ctypes
import functools
import struct
import threading
from typing import Any, TypeAlias

from rnnkit.cuda import compiler
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import cu

Grid: TypeAlias = int | tuple[int, int, int]

PARAMETER_LIMIT = 4096  # bytes
_PORTABLE_CLUSTER = 8


class _Parameters(threading.local):
    """Each thread's struct, and the list of one pointer through which the driver copies it during a launch."""

    def __init__(self) -> None:
        self.struct = ctypes.create_string_buffer(PARAMETER_LIMIT)
        self._pointers = ctypes.c_void_p(ctypes.addressof(self.struct))
        self.address = ctypes.addressof(self._pointers)


_parameters = _Parameters()


class Kernel:
    """A kernel with its block size, dynamic shared memory, blocks per cluster (along x), and manner of launch.

    `fields` is the layout of its struct, in the notation of the struct module, such as "PPqi".
    """

    def __init__(
        self, function: Any, fields: str, threads: int, shared: int = 0, cluster: int = 1, cooperative: bool = False
    ) -> None:
        self.function, self.threads, self.shared = function, threads, shared
        self._pack = struct.Struct(fields).pack_into
        self._attributes = []
        if shared > self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
            cu.cuFuncSetAttribute(function, _function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"), shared)
        if cluster > _PORTABLE_CLUSTER:
            cu.cuFuncSetAttribute(function, _function_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1)
        if cluster > 1:
            attribute = _launch_attribute("CLUSTER_DIMENSION")
            attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
            self._attributes.append(attribute)
        if cooperative:
            attribute = _launch_attribute("COOPERATIVE")
            attribute.value.cooperative = 1
            self._attributes.append(attribute)
        self._cluster = cluster
        self._configuration = functools.lru_cache(64)(self._configure)

    def launch(self, stream: int, grid: Grid, *values: object) -> None:
        """Queue `grid` blocks, with these values in the struct's fields."""
        self._pack(_parameters.struct, 0, *values)
        x, y, z = grid if isinstance(grid, tuple) else (grid, 1, 1)
        if self._attributes:
            cu.cuLaunchKernelEx(self._configuration(stream, x, y, z), self.function, _parameters.address, 0)
        else:
            cu.cuLaunchKernel(self.function, x, y, z, self.threads, 1, 1, self.shared, stream, _parameters.address, 0)

    def attribute(self, name: str) -> int:
        """CU_FUNC_ATTRIBUTE_<name>."""
        return int(cu.cuFuncGetAttribute(_function_attribute(name), self.function))

    def blocks_per_multiprocessor(self) -> int:
        return int(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(self.function, self.threads, self.shared))

    def resident_clusters(self) -> int:
        """How many clusters the whole GPU holds at once."""
        return int(cu.cuOccupancyMaxActiveClusters(self.function, self._configure(0, self._cluster, 1, 1)))

    def _configure(self, stream: int, x: int, y: int, z: int) -> Any:
        configuration = cu.CUlaunchConfig()
        configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = x, y, z
        configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = self.threads, 1, 1
        configuration.sharedMemBytes, configuration.hStream = self.shared, cu.CUstream(stream)
        configuration.attrs, configuration.numAttrs = self._attributes, len(self._attributes)
        return configuration


def function(device: Device, file: str, name: str, **defines: object) -> Any:
    """The kernel `name` of cuda_src/`file`. Modules stay loaded for the life of the process."""
    return cu.cuModuleGetFunction(_module(device, file, tuple(sorted(defines.items()))), name.encode())


@functools.cache
def _module(device: Device, file: str, defines: tuple[tuple[str, object], ...]) -> Any:
    architecture = "sm_90a" if device.capability == 90 else f"sm_{device.capability}"  # "a" adds wgmma
    return cu.cuModuleLoadData(compiler.cubin(file, architecture, dict(defines)))


def word_size(*addresses_and_sizes: int) -> int:
    """The widest access, up to 16 bytes, to which all of these are aligned."""
    combined = functools.reduce(int.__or__, addresses_and_sizes, 16)
    return combined & -combined


def _function_attribute(name: str) -> Any:
    return getattr(cu.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")


def _launch_attribute(name: str) -> Any:
    attribute = cu.CUlaunchAttribute()
    attribute.id = getattr(cu.CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute
