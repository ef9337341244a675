"""Find the speech in a wav file with Silero VAD's published weights (Silero Team, MIT), and no PyTorch.

The audio is streamed, 32 ms at a time: NumPy computes each chunk's features, and an rnnkit LSTM takes one step.
Needs `pip install safetensors`.
"""

import argparse
import sys
import time
import wave
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from downloads import from_debian, from_wheel
from safetensors import SafetensorError
from safetensors.numpy import load_file

import rnnkit as rk

SAMPLE = "usr/share/pocketsphinx/test/data/librivox/sense_and_sensibility_01_austen_64kb-0870.wav"
RATE, CHUNK, CONTEXT = 16000, 512, 64  # samples: in a second, in a chunk, and read again from the chunk before
HOP = 128  # samples between the spectrogram's frames
SPEECH_STARTS, SPEECH_ENDS = 0.5, 0.35  # probabilities; the gap keeps a wavering one from splitting a word
SHORTEST_PAUSE = 0.1  # seconds


class Detector:
    """Called with each chunk of one recording in turn, it gives the probability that the chunk is speech."""

    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        cell = {f"{key.removeprefix('lstm_cell.')}_l0": array for key, array in weights.items() if "lstm_cell" in key}
        self.lstm = rk.LSTM.from_state_dict(cell, input_size=128, hidden_size=128)
        self.context, self.state = np.zeros(CONTEXT, np.float32), None

    def __call__(self, chunk: Any) -> float:
        samples = np.concatenate([self.context, chunk, chunk[-2 : -2 - CONTEXT : -1]])  # the end is mirrored
        self.context = chunk[-CONTEXT:]
        h, self.state = self.lstm.step(self.features(samples), self.state)
        logit = np.maximum(h, 0) @ self.weights["final_conv.weight"].ravel() + self.weights["final_conv.bias"][0]
        return float(0.5 + 0.5 * np.tanh(0.5 * logit))

    def features(self, samples: Any) -> Any:
        spectrum = convolve(samples[:, None], self.weights["stft_conv.weight"], HOP)
        x = np.hypot(*np.hsplit(spectrum, 2))  # [frames, frequencies]
        for name, stride in (("conv1", 1), ("conv2", 2), ("conv3", 2), ("conv4", 1)):
            edge = np.zeros_like(x[:1])
            x = convolve(np.concatenate([edge, x, edge]), self.weights[f"{name}.weight"], stride)
            x = np.maximum(x + self.weights[f"{name}.bias"], 0)
        return x[0]


def convolve(x: Any, weight: Any, stride: int) -> Any:
    """x [positions, inputs] with weight [outputs, inputs, taps]."""
    outputs, _, taps = weight.shape
    windows = [x[start : start + taps].T.ravel() for start in range(0, len(x) - taps + 1, stride)]
    return np.array(windows) @ weight.reshape(outputs, -1).T


def chunks(path: Path) -> Iterator[Any]:
    """A wav file's samples from -1 to 1, with the channels averaged and the last chunk filled with silence."""
    advice = f"; `ffmpeg -i {path} -ar {RATE} -ac 1 out.wav` makes one"
    try:
        file = wave.open(str(path))  # noqa: SIM115
    except (wave.Error, EOFError) as error:
        raise ValueError(f"wav: expected a PCM wav file, got another ({error!r}){advice}") from None
    with file:
        if file.getframerate() != RATE:
            raise ValueError(f"wav: expected a file sampled at {RATE} Hz, got {file.getframerate()} Hz{advice}")
        width, channels = file.getsampwidth(), file.getnchannels()
        while frames := len(data := file.readframes(CHUNK)) // (width * channels):
            raw = np.frombuffer(data, np.uint8, frames * channels * width).reshape(frames, channels, width)
            words = np.zeros((CHUNK, channels, 8), np.uint8)  # each sample as the high bytes of a 64-bit integer
            words[:frames, :, -width:] = raw ^ 0x80 if width == 1 else raw  # 8-bit samples are unsigned
            yield (words.view("<i8").mean(axis=(1, 2)) / 2.0**63).astype(np.float32)


def speech(probabilities: Iterable[float]) -> Iterator[tuple[float, float]]:
    """The start and end, in seconds, of each stretch of speech, as soon as it has ended."""
    start, end = None, 0.0
    for index, probability in enumerate(probabilities):
        now = (index + 1) * CHUNK / RATE
        if probability >= (SPEECH_STARTS if start is None else SPEECH_ENDS):
            start, end = index * CHUNK / RATE if start is None else start, now
        elif start is not None and now - end >= SHORTEST_PAUSE:
            yield start, end
            start = None
    if start is not None:
        yield start, end


def read_weights(path: Path) -> dict[str, Any]:
    try:
        weights = load_file(path)
    except SafetensorError:
        weights = {}
    if "stft_conv.weight" not in weights:
        raise ValueError(f"--weights: expected silero_vad_16k.safetensors, got {path}, which is another kind of file")
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", nargs="?", type=Path, help="16 kHz PCM; default: a LibriVox reading, fetched with apt")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="silero_vad_16k.safetensors; default: download it")
    parser.add_argument("--probabilities", action="store_true", help="print each chunk's, instead of the stretches")
    arguments = parser.parse_args()
    seconds = 0.0

    def probabilities(detector: Detector, path: Path) -> Iterator[float]:
        nonlocal seconds
        for index, chunk in enumerate(chunks(path), 1):
            seconds = index * CHUNK / RATE
            if index % 1000 == 0 and sys.stderr.isatty():
                print(f"{seconds:.0f} s", end="\r", file=sys.stderr)
            yield detector(chunk)

    try:
        weights = arguments.weights or from_wheel("silero-vad", "6.3", "silero_vad/data/silero_vad_16k.safetensors")
        stream = probabilities(
            Detector(read_weights(weights)), arguments.wav or from_debian("pocketsphinx-testdata", SAMPLE)
        )
        began = time.perf_counter()
        if arguments.probabilities:
            for probability in stream:
                print(f"{probability:.8f}")
        else:
            for start, end in speech(stream):
                print(f"speech from {start:7.2f} s to {end:7.2f} s", flush=True)
    except (OSError, ValueError) as error:
        sys.exit(str(error))
    print(f"{seconds:.1f} s of audio in {time.perf_counter() - began:.3f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
