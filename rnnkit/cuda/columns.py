"""Where training puts each stage's values in the rows of the tape and of the deltas (cuda_src/tape.cuh)."""

from typing import NamedTuple, Self

from rnnkit.cuda.cublas import ALIGNMENT
from rnnkit.cuda.memory import aligned
from rnnkit.network import Network


class StageColumns(NamedTuple):
    operand: int
    extra: int  # -1 for none
    deltas: int  # of each gate's units, and then of the product that is read apart, or else of the constants
    deltas_of_unit: int


class Columns(NamedTuple):
    """Of one direction."""

    stages: tuple[StageColumns, ...]
    kept_width: int
    delta_width: int

    @classmethod
    def of(cls, network: Network) -> Self:
        stages, kept, deltas = [], 0, 0
        for index, stage in enumerate(network.layout):
            depth, apart = network.layout[index - 1].units, stage.reads_apart
            has_extra = apart or stage.uses_carry
            count = stage.recurrent.size + (1 if apart else stage.constants.size if stage.constants else 0)
            stages.append(StageColumns(kept, kept + depth if has_extra else -1, deltas, count))
            kept, deltas = kept + depth + has_extra * stage.units, deltas + count * stage.units
        return cls(tuple(stages), kept, aligned(deltas, ALIGNMENT))

    def macros(self) -> dict[str, object]:
        first, last = (",".join(map(str, self.stages[at])) for at in (0, -1))
        return {
            "KEPT_WIDTH": self.kept_width,
            "DELTA_WIDTH": self.delta_width,
            "FIRST_COLUMNS": first,
            "LAST_COLUMNS": last,
        }
