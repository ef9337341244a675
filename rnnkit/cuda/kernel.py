"""Loading and launching the kernels of cuda_src/. The device's context must be current.

A kernel is `extern "C"`, is specialised by macros, and takes one struct by value, which is packed in one call.
"""

import functools
import struct
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rnnkit._native.launch import Launch
from rnnkit.cuda import compiler, driver
from rnnkit.cuda.device import Device
from rnnkit.cuda.driver import cu

_PORTABLE_CLUSTER = 8


class Kernel:
    """A kernel with its block size, dynamic shared memory, blocks per cluster (along x), and manner of launch.

    `fields` is the layout of its struct, in the notation of the struct module, such as "PPqi".
    `launch(stream, grid, *values)` queues `grid` blocks, a number or (x, y, z), with these values in the fields.
    """

    def __init__(
        self, function: Any, fields: str, threads: int, shared: int = 0, cluster: int = 1, cooperative: bool = False
    ) -> None:
        self.function, self.threads, self.shared = function, threads, shared
        attributes = []
        if shared > self.attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"):
            cu.cuFuncSetAttribute(function, _function_attribute("MAX_DYNAMIC_SHARED_SIZE_BYTES"), shared)
        if cluster > _PORTABLE_CLUSTER:
            cu.cuFuncSetAttribute(function, _function_attribute("NON_PORTABLE_CLUSTER_SIZE_ALLOWED"), 1)
        if cluster > 1:
            attribute = _launch_attribute("CLUSTER_DIMENSION")
            attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster, 1, 1
            attributes.append(attribute)
        if cooperative:
            attribute = _launch_attribute("COOPERATIVE")
            attribute.value.cooperative = 1
            attributes.append(attribute)
        self._model = model = cu.CUlaunchConfig()
        model.gridDimX, model.gridDimY, model.gridDimZ = cluster, 1, 1
        model.blockDimX, model.blockDimY, model.blockDimZ, model.sharedMemBytes = threads, 1, 1, shared
        model.attrs, model.numAttrs = attributes, len(attributes)
        address = driver.address("cuLaunchKernelEx")
        self.launch = Launch(address, int(function), model, struct.Struct(fields), driver.failure)

    def attribute(self, name: str) -> int:
        """CU_FUNC_ATTRIBUTE_<name>."""
        return int(cu.cuFuncGetAttribute(_function_attribute(name), self.function))

    def blocks_per_multiprocessor(self) -> int:
        return int(cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(self.function, self.threads, self.shared))

    def resident_clusters(self) -> int:
        """How many clusters the whole GPU holds at once."""
        return int(cu.cuOccupancyMaxActiveClusters(self.function, self._model))


def function(device: Device, file: str, name: str, **defines: object) -> Any:
    """The kernel `name` of cuda_src/`file`. Modules stay loaded for the life of the process."""
    return cu.cuModuleGetFunction(_module(device, file, tuple(sorted(defines.items()))), name.encode())


def load_each[Key, Loaded](device: Device, load: Callable[[Key], Loaded], keys: Iterable[Key]) -> list[Loaded]:
    """Side by side, as each may have to compile."""

    def in_context(key: Key) -> Loaded:
        with device:
            return load(key)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(in_context, keys))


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
