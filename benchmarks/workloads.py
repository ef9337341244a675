"""The layers and batches that the benchmarks time.

Shapes follow models in use: Silero VAD, DeepFilterNet, Kokoro, EnCodec, pyannote, Resemblyzer, Flair, LAC, EasyOCR,
DeepAR, NeuralHydrology, DPRNN and recurrent PPO.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import rnnkit as rk

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def sentence_lengths() -> NDArray[np.int64]:
    """Words per sentence in real English text. The file credits its source."""
    lines = (Path(__file__).parent / "data" / "sentence_lengths.txt").read_text().splitlines()
    return np.array([word for line in lines if not line.startswith("#") for word in line.split()], np.int64)


@dataclass(frozen=True)
class Workload:
    name: str
    cell: str  # the name of the class, in rnnkit and in torch.nn
    input_size: int
    hidden_size: int
    batch: int
    steps: int | None  # None for a batch of sentences
    num_layers: int = 1
    bidirectional: bool = False
    options: dict[str, Any] = field(default_factory=dict, hash=False)  # of the layer
    longest: int | None = None  # in place of sentences: one sequence of this length among many short ones

    @property
    def ragged(self) -> bool:
        return self.steps is None

    @property
    def streaming(self) -> bool:
        """One step at a time, with the state passed in and out."""
        return self.steps == 1

    @property
    def directions(self) -> int:
        return 1 + self.bidirectional

    @property
    def has_kinks(self) -> bool:
        """Whether its gradients jump somewhere."""
        return self.options.get("activation") == "relu" or "clip" in self.options

    @property
    def layer_dtype(self) -> str:
        return str(self.options.get("dtype", "float32"))

    @property
    def dtype(self) -> str:
        """Of the host's arrays."""
        return "float64" if self.layer_dtype == "float64" else "float32"

    @property
    def width(self) -> int:
        """Of h."""
        return self.options.get("proj_size") or self.hidden_size

    def with_options(self, **options: Any) -> Self:
        return replace(self, options=self.options | options)

    def without_lengths(self) -> Self:
        """With every sequence as long as the longest."""
        return replace(self, steps=int(self.lengths().max()), longest=None)

    def layer(self, **options: Any) -> rk.Layer:
        sizes = (self.input_size, self.hidden_size, self.num_layers)
        layer: rk.Layer = getattr(rk, self.cell)(
            *sizes, bidirectional=self.bidirectional, seed=0, **self.options | options
        )
        return layer

    def lengths(self, seed: int = 0) -> NDArray[np.int64]:
        """Each sequence's steps, unsorted. Each seed draws another batch of sentences."""
        if self.longest:
            random = np.random.default_rng(seed)
            return random.permutation([self.longest, *random.integers(1, 2 + self.longest // 20, self.batch - 1)])
        if self.steps is None:
            return np.random.default_rng(seed).choice(sentence_lengths(), self.batch, replace=self.batch > 1000)
        return np.full(self.batch, self.steps, np.int64)

    def padded_input(self, seed: int = 0) -> NDArray[Any]:
        """[longest length, batch, input], random in the padding too."""
        shape = (int(self.lengths(seed).max()), self.batch, self.input_size)
        return np.random.default_rng(seed).standard_normal(shape, self.dtype)

    def state(self) -> tuple[NDArray[Any], ...]:
        """(h,) or (h, c), each [layers * directions, batch, width]."""
        random, lead = np.random.default_rng(0), (self.num_layers * self.directions, self.batch)
        widths = (self.width, self.hidden_size)[: 2 if self.cell == "LSTM" else 1]
        return tuple(random.uniform(-1, 1, (*lead, width)).astype(self.dtype) for width in widths)

    def weights(self) -> int:
        """The elements of the matrices."""
        inputs = self.input_size + (self.num_layers - 1) * self.directions * self.width
        projections = self.num_layers * self.options.get("proj_size", 0)
        depth = GATES[self.cell] * (inputs + self.num_layers * self.width) + projections
        return int(self.directions * self.hidden_size * depth)

    def flops(self, seed: int = 0) -> int:
        """Multiplications and additions in the forward products. Padding and activations do not count."""
        return 2 * self.weights() * int(self.lengths(seed).sum())

    def __str__(self) -> str:
        depth = f" x{self.num_layers}" if self.num_layers > 1 else ""
        layer = f"{'Bi' * self.bidirectional}{self.cell} {self.input_size}>{self.hidden_size}{depth}"
        steps = self.steps or (f"skewed {self.longest}" if self.longest else "ragged")
        return ", ".join(
            [layer, f"{self.batch} x {steps}", *(f"{name}={value}" for name, value in self.options.items())]
        )


CPU = (
    Workload("vad_step", "LSTM", 128, 128, batch=1, steps=1),
    Workload("denoise_step", "GRU", 256, 256, batch=1, steps=1, num_layers=2),
    Workload("tts", "LSTM", 640, 256, batch=1, steps=200, bidirectional=True),
    Workload("codec", "LSTM", 512, 512, batch=1, steps=750, num_layers=2),
    Workload("diarize", "LSTM", 60, 128, batch=1, steps=589, num_layers=4, bidirectional=True),
    Workload("speaker", "LSTM", 40, 256, batch=8, steps=160, num_layers=3),
    Workload("tagger", "LSTM", 128, 256, batch=32, steps=None, num_layers=2, bidirectional=True),
    Workload("lexer", "GRU", 128, 128, batch=32, steps=None, num_layers=2, bidirectional=True),
    Workload("ocr", "LSTM", 256, 256, batch=8, steps=64, bidirectional=True),
    Workload("forecast", "LSTM", 16, 40, batch=32, steps=168, num_layers=2),
    Workload("hydro", "LSTM", 32, 256, batch=64, steps=365),
    Workload("dualpath", "LSTM", 64, 128, batch=128, steps=100, bidirectional=True),
    Workload("lm", "LSTM", 1024, 1024, batch=16, steps=35, num_layers=2),
)

GPU = (
    Workload("vad_step", "LSTM", 128, 128, batch=1, steps=1),
    Workload("tts", "LSTM", 640, 256, batch=1, steps=200, bidirectional=True),
    Workload("codec", "LSTM", 512, 512, batch=1, steps=750, num_layers=2),
    Workload("diarize", "LSTM", 60, 128, batch=32, steps=589, num_layers=4, bidirectional=True),
    Workload("speaker", "LSTM", 40, 256, batch=64, steps=160, num_layers=3),
    Workload("tagger", "LSTM", 128, 256, batch=64, steps=None, num_layers=2, bidirectional=True),
    Workload("lexer", "GRU", 128, 128, batch=64, steps=None, num_layers=2, bidirectional=True),
    Workload("ocr", "LSTM", 256, 256, batch=32, steps=64, bidirectional=True),
    Workload("hydro", "LSTM", 32, 256, batch=256, steps=365),
    Workload("dualpath", "LSTM", 64, 128, batch=1024, steps=100, bidirectional=True),
    Workload("policy", "GRU", 512, 512, batch=128, steps=128),
    Workload("lm", "LSTM", 1024, 1024, batch=64, steps=128, num_layers=2),
)
