"""The voice-activity example, on the published weights and real speech. The first run downloads them."""

import wave

import numpy as np
import onnx
import pytest

from benchmarks import twins
from tests import published
from tests.processes import ROOT, python

EXAMPLE = ROOT / "examples" / "voice_activity.py"


@pytest.fixture(scope="module")
def samples():
    published.silero_vad("6.3", "silero_vad_16k.safetensors")
    with wave.open(str(published.speech())) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def wav(folder, data, width=2, channels=1, rate=16000):
    with wave.open(str(folder / "audio.wav"), "wb") as file:
        file.setparams((channels, width, rate, 0, "NONE", ""))
        file.writeframes(data.tobytes())
    return folder / "audio.wav"


def printed(*arguments):
    process = python(EXAMPLE, *arguments)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def makers_probabilities(audio):
    session = twins.onnxruntime_session(
        onnx.load(published.silero_vad("6.3", "silero_vad.onnx")).SerializeToString(), 1
    )
    audio, state = np.pad(np.float32(audio), (64, -len(audio) % 512)), np.zeros((2, 1, 128), np.float32)
    for start in range(0, len(audio) - 64, 512):
        feed = {"input": audio[None, start : start + 576], "state": state, "sr": np.array(16000)}
        probability, state = session.run(None, feed)
        yield probability.item()


@pytest.mark.parametrize("form", ["sample", "8-bit", "24-bit stereo"])
def test_matches_the_makers_onnx_file(form, samples, tmp_path):
    if form == "sample":
        arguments, audio = [], samples / 2**15
    elif form == "8-bit":
        arguments, audio = [wav(tmp_path, np.uint8((samples >> 8) + 128), 1)], (samples >> 8) / 2**7
    else:
        left_only = np.stack([samples.astype("<i4") << 8, np.zeros(len(samples), "<i4")], axis=1)
        arguments, audio = [wav(tmp_path, left_only[..., None].view(np.uint8)[..., :3], 3, 2)], samples / 2**16
    want = np.array(list(makers_probabilities(audio)))
    assert want.min() < 0.2 < 0.9 < want.max()
    np.testing.assert_allclose(np.float64(printed("--probabilities", *arguments)), want, rtol=0, atol=1e-5)


def test_finds_speech_between_silences_without_pytorch(samples, tmp_path):
    words, silence = samples[16000:48000], np.zeros(16000, "<i2")
    path = wav(tmp_path, np.concatenate([silence, words, silence, words]))
    process = python("-X", "importtime", EXAMPLE, path)
    times = [[float(word) for word in line.split()[2::3]] for line in process.stdout.splitlines()]
    np.testing.assert_allclose(times, [[1, 3], [4, 6]], atol=0.2)
    assert "rnnkit" in process.stderr
    assert "torch" not in process.stderr


def test_what_it_cannot_read_gets_a_message(samples, tmp_path):
    for arguments, message in [
        ([wav(tmp_path, samples, rate=44100)], "expected a file sampled at 16000 Hz, got 44100 Hz; `ffmpeg"),
        ([ROOT / "LICENSE"], "wav: expected a PCM wav file"),
        (["missing.wav"], "No such file or directory: 'missing.wav'"),
        (["--weights", ROOT / "LICENSE"], "--weights: expected silero_vad_16k.safetensors"),
    ]:
        process = python(EXAMPLE, *arguments)
        assert process.returncode == 1
        assert message in process.stderr
        assert "Traceback" not in process.stderr
