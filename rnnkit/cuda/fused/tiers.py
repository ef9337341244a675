"""The kernels that hold a layer's recurrent weights on chip, and which of them suits a batch."""

from rnnkit.batch import Batch
from rnnkit.cuda import kernel
from rnnkit.cuda.device import Device
from rnnkit.cuda.fused import costs, lanes
from rnnkit.cuda.fused.lanes import Lanes
from rnnkit.cuda.fused.layout import LANES
from rnnkit.cuda.fused.teams import Teams
from rnnkit.network import Network

type Tier = Lanes | Teams

_PREPARATION = 8  # microseconds, for the teams' form of weights that may have changed


class Tiers:
    """False if the weights fit nowhere. The device's context must be current."""

    def __init__(self, device: Device, network: Network, backwards: bool, records: bool, packed: bool) -> None:
        config, group = network.config, lanes.group_of(network, backwards)
        # Layers this narrow would leave most of each product on tensor cores empty.
        has_teams = config.dtype != "float64" and (group is None or config.hidden_size > LANES)

        def load(kind: type[Tier]) -> Tier:
            if kind is Lanes and group:
                return Lanes(device, network, group, records, packed)
            return Teams(device, network, backwards, records, packed)

        loaded = kernel.load_each(device, load, [Lanes] * bool(group) + [Teams] * has_teams)
        self._tiers = [tier for tier in loaded if isinstance(tier, Lanes) or tier.forms]
        self.forms = [form for tier in self._tiers if isinstance(tier, Teams) for form in tier.forms]
        self._directions, self._prepares = config.directions, backwards or network.weights is None

    def __bool__(self) -> bool:
        return bool(self._tiers)

    def quickest(self, batch: Batch, layers: int = 1) -> Tier:
        """With so many `layers` side by side."""
        if len(self._tiers) == 1:
            return self._tiers[0]
        return min(
            self._tiers,
            key=lambda tier: (
                batch.steps * self._microseconds(tier, batch, layers)
                + _PREPARATION * (self._prepares and isinstance(tier, Teams))
            ),
        )

    def step_microseconds(self, batch: Batch, layers: int = 1) -> float:
        """An estimate, for the average step of so many `layers` side by side."""
        return self._microseconds(self.quickest(batch, layers), batch, layers)

    def _microseconds(self, tier: Tier, batch: Batch, layers: int) -> float:
        return tier.cycles(batch.mean_running, layers * self._directions) / costs.CYCLES_PER_MICROSECOND
