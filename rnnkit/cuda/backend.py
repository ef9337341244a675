"""What the GPU engine asks of each way to run a network."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, Self

from rnnkit.arrays import Array
from rnnkit.batch import Batch, Layout
from rnnkit.call import Call
from rnnkit.cuda.device import Device
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.parameters import Addresses
from rnnkit.cuda.queue import Queue
from rnnkit.engine import Dropout, Plan
from rnnkit.network import Network


class Pointers(NamedTuple):
    """A call's arrays on the device: dense, aligned to 16 bytes, and in the layer's dtype. 0 stands for none."""

    x: int  # [batch.rows, input]
    h0: int  # [layers * directions, batch, width of h]; none means zeros
    c0: int  # [layers * directions, batch, hidden]
    resets: int  # [batch.rows], bytes of 0 or 1, at any address
    y: int  # [batch.rows, directions * width of h]; a backend writes every element of the results, padding too
    h: int
    c: int
    cells: int  # [batch.rows, directions * hidden]


class BatchKey(NamedTuple):
    """Batches with equal keys are queued in the same way."""

    layout: Layout
    size: int
    steps: int
    lengths: bytes | None
    has_device_lengths: bool

    @classmethod
    def of(cls, batch: Batch) -> Self:
        lengths = None if batch.lengths is None else batch.lengths.tobytes()
        return cls(batch.layout, batch.size, batch.steps, lengths, batch.device_lengths is not None)


class Prepared(NamedTuple):
    """A call without cells, ready to be queued again. The device's context is current."""

    # Takes the stream, then pointers: weights, workspace, x, y, h0, h, c0, c, and then, only if the call has either,
    # resets and the lengths on the device as float64.
    run: Callable[..., None]
    weights: Memory | None  # None if the call brings them: `run` then takes their parameters.Addresses
    workspace_size: int


class Tape(Protocol):
    """What a recorded call has kept."""

    @property
    def memory(self) -> Array:
        """From the queue of that call."""

    def backward(self, queue: Queue, gradients: Pointers, weights: Sequence[Array] | None, targets: Addresses) -> None:
        """Queue the gradients of x, h0 and c0 from those of the results, and the parameters' unless `targets` is empty.

        That of x may be left out too. `weights` are the call's.
        """


class Backend(Protocol):
    """Making one is cheap and needs no GPU. Its other methods may be called from several threads at once."""

    def refusal(self, call: Call, device: Device, trains: bool = False) -> str | None:
        """Why it cannot serve this call, in words that follow "it", or None if it can."""

    def plan(self, call: Call, device: Device) -> Plan: ...

    def run(self, call: Call, queue: Queue, pointers: Pointers) -> None:
        """Queue a call that has at least one sequence and one row, inside `with queue`."""

    def record(self, call: Call, queue: Queue, pointers: Pointers, dropout: Dropout) -> Tape:
        """As `run`, for training."""

    def prepared(self, key: BatchKey) -> Prepared | None:
        """That call for a batch that has run before, if it is at hand. With None, the call goes through `run`."""

    def load(self, network: Network) -> None:
        """Use other weights from now on. Calls under way keep the old ones."""

    def close(self) -> None:
        """Release what it holds on the GPU. A later call acquires it again."""
