"""What the "fused" and "blas" backends share: a network on the device, and what they ask of their time loops."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rnnkit.batch import Batch
from rnnkit.cuda import memory, parameters
from rnnkit.cuda.device import DEFAULT_STREAM, Device
from rnnkit.cuda.driver import cu
from rnnkit.cuda.input_product import InputProduct
from rnnkit.cuda.memory import Memory
from rnnkit.cuda.parameters import Addresses, Places
from rnnkit.cuda.preparation import Arranger, Form, Preparation, Ready
from rnnkit.cuda.script import Stream
from rnnkit.cuda.sequences import Sequences
from rnnkit.network import Network

if TYPE_CHECKING:
    from rnnkit.cuda.program import Program


class Steps(NamedTuple):
    """How one batch's time loops run. It outlives the call, so it must not keep the batch's device lengths."""

    # Takes the stream, the layer's weights, its LAYER_FIELDS, a workspace for cuBLAS, and the scratch.
    queue: Callable[[Stream, Ready, tuple[int, ...], int, int], None]
    scratch_bytes: int
    form: Form | None  # None if they read the parameters in place


class TimeLoop(Protocol):
    """The kernels that take a layer through its steps."""

    @property
    def forms(self) -> Sequence[Form]:
        """All that `steps` may ask for."""

    def steps(self, batch: Batch, records: bool = False) -> Steps: ...

    def steps_back(self, batch: Batch) -> Steps:
        """They turn any loop's tape into deltas (cuda_src/stage_gradients.cuh)."""

    def shortcut(self, stack: "Stack", batch: Batch) -> "Program | None":
        """A quicker way to run this batch than an input product and a time loop for each layer, if it has one."""


class OwnWeights(NamedTuple):
    memory: tuple[Memory, ...]
    addresses: Addresses
    layers: list[Ready]


class Stack:
    def __init__(self, device: Device, network: Network, loop: TimeLoop) -> None:
        config = network.config
        self.device, self.network, self.config, self.loop = device, network, config, loop
        self.sequences, self.places = Sequences(device, config), Places(network)
        self.arranger = Arranger(device, network, self.places)
        self.products = [InputProduct(device, network, layer) for layer in range(config.num_layers)]
        self.own = None if network.weights is None else self._upload()
        self._preparations: dict[tuple[Form | None, InputProduct | None, bool], Preparation] = {}

    def preparation(self, form: Form | None, product: InputProduct | None = None, splits: bool = False) -> Preparation:
        """For the weights of one call."""
        key = form, product, splits
        if key not in self._preparations:
            self._preparations[key] = Preparation(self.arranger, [form] if form else [], product, splits)
        return self._preparations[key]

    def _upload(self) -> OwnWeights:
        """In every form, so that no later batch has to wait for one."""
        uploaded, addresses = parameters.upload(self.device, self.network)
        preparations = [Preparation(self.arranger, self.loop.forms, each, splits=True) for each in self.products]
        *starts, size = memory.lay_out(*(each.size for each in preparations))
        prepared = Memory(self.device, size)
        prepared.share()
        layers = [
            preparation.run(DEFAULT_STREAM, self.places.of_layer(layer, addresses), prepared.pointer + starts[layer])
            for layer, preparation in enumerate(preparations)
        ]
        cu.cuStreamSynchronize(DEFAULT_STREAM)
        return OwnWeights((uploaded, prepared), addresses, layers)
