"""The layers and batches that the benchmarks time.

Shapes follow models in use: Silero VAD, DeepFilterNet, Kokoro, EnCodec, pyannote, Resemblyzer, Flair, LAC, EasyOCR,
DeepAR, NeuralHydrology, DPRNN and recurrent PPO.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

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

    def layer(self, **options: Any) -> rk.Layer:
        sizes = (self.input_size, self.hidden_size, self.num_layers)
        layer: rk.Layer = getattr(rk, self.cell)(*sizes, bidirectional=self.bidirectional, seed=0, **options)
        return layer

    def lengths(self, seed: int = 0) -> NDArray[np.int64]:
        """Each sequence's steps, unsorted. Each seed draws another batch of sentences."""
        if self.steps is None:
            return np.random.default_rng(seed).choice(sentence_lengths(), self.batch, replace=False)
        return np.full(self.batch, self.steps, np.int64)

    def padded_input(self, seed: int = 0) -> NDArray[np.float32]:
        """[longest length, batch, input], random in the padding too."""
        shape = (int(self.lengths(seed).max()), self.batch, self.input_size)
        return np.random.default_rng(seed).standard_normal(shape, np.float32)

    def state(self) -> tuple[NDArray[np.float32], ...]:
        """(h,) or (h, c), each [layers * directions, batch, hidden]."""
        shape = (2 if self.cell == "LSTM" else 1, self.num_layers * self.directions, self.batch, self.hidden_size)
        return tuple(np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32))

    def flops(self, seed: int = 0) -> int:
        """Multiplications and additions in the forward products. Padding and activations do not count."""
        inputs = self.input_size + (self.num_layers - 1) * self.directions * self.hidden_size
        weights = self.directions * GATES[self.cell] * self.hidden_size * (inputs + self.num_layers * self.hidden_size)
        return 2 * weights * int(self.lengths(seed).sum())

    def __str__(self) -> str:
        depth = f" x{self.num_layers}" if self.num_layers > 1 else ""
        layer = f"{'Bi' * self.bidirectional}{self.cell} {self.input_size}>{self.hidden_size}{depth}"
        return f"{layer}, {self.batch} x {self.steps or 'ragged'}"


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
