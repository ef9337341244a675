"""A call that keeps coming in one form is replayed from notes, with its launches joined into CUDA graphs.

The host then pays for one launch, and for a fifth of one for each kernel whose arrays have moved. The graphs are
built node by node, since a stream's capture would make other threads' synchronisations fail.
"""

import functools

from rnnkit._native.launch import GRAPH_FUNCTIONS, Graph, Node, Notes, Script
from rnnkit.cuda import driver
from rnnkit.cuda.device import Device, is_capturing
from rnnkit.cuda.driver import cu
from rnnkit.cuda.owner import Owner

type Stream = int | Notes


def script(device: Device) -> Script:
    """The device's context must be current when it is called."""
    return Script(functools.partial(_graph, device), is_capturing)


def _graph(device: Device, nodes: list[Node]) -> Graph:
    def instantiate(graph: Owner) -> Owner:
        executable = int(cu.cuGraphInstantiate(graph.handle, 0))
        return Owner("executable_graph", executable, cu.cuGraphExecDestroy, device, needs=graph)

    empty = Owner("graph", int(cu.cuGraphCreate(0)), cu.cuGraphDestroy, device)
    return Graph([driver.address(name) for name in GRAPH_FUNCTIONS], driver.failure, empty, instantiate, nodes)
