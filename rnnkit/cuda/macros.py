"""What the kernels of a layer are specialised by, and the fields that they all take (cuda_src/layer.cuh)."""

import math

from rnnkit.activations import Activation
from rnnkit.cuda.columns import Columns
from rnnkit.cuda.cublas import ALIGNMENT
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.memory import aligned
from rnnkit.cuda.sequences import BATCH_FIELDS
from rnnkit.network import CellOptions, Config, Network

LAYER_FIELDS = f"{BATCH_FIELDS}11P"
H0_FIELD = 10  # among those
MAX_GATES, MAX_CONSTANTS = 4, 3  # as in include/unit.h


def arithmetic_dtype(config: Config) -> str:
    return "float64" if config.dtype == "float64" else "float32"


def input_gates(network: Network) -> int:
    return sum(stage.input.size for stage in network.layout if stage.input is not None)


def layer_macros(network: Network, records: bool = False, may_be_packed: bool = True) -> dict[str, object]:
    """All layers of a network have the same."""
    config, stages = network.config, network.layout
    return {
        "STORED": DTYPES[config.dtype].c_name,
        "HIDDEN": config.hidden_size,
        "OUTPUT": config.state_widths[0],
        "DIRECTIONS": config.directions,
        "REVERSE": config.reverse,
        "STAGES": len(stages),
        "FIRST_EQUATION": stages[0].equation,
        "LAST_EQUATION": stages[-1].equation,
        "FIRST_OPTIONS": _options_literal(config.cell_options[0]),
        "LAST_OPTIONS": _options_literal(config.cell_options[-1]),
        "SAME_OPTIONS": config.cell_options[0] == config.cell_options[-1],
        "INPUT_PITCH": aligned(config.directions * input_gates(network) * config.hidden_size, ALIGNMENT),
        "RECORDS": records,
        "MAY_BE_PACKED": may_be_packed,
        **Columns.of(network).macros(),
    }


def _options_literal(options: CellOptions) -> str:
    def activation(f: Activation) -> str:
        return f"{{{f.name.upper()},real({f.alpha!r}),real({f.beta!r})}}"

    clipped = options.clip is not None and options.clip < math.inf
    flags = (clipped, options.peepholes, options.coupled_gates, options.origin_mode)
    fields = [*map(activation, (options.gate, options.candidate, options.cell)), *(str(flag).lower() for flag in flags)]
    return f"CellOptions{{{','.join(fields)},real({options.clip if clipped else 0!r})}}"
