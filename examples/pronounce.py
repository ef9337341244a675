"""Pronounce English text with g2p-en's published GRU encoder and decoder (Park and Kim, Apache-2.0).

The words are encoded as one ragged batch, then decoded together, a step at a time, into ARPAbet phonemes.
The model guesses from spelling alone, with no dictionary, so it gets some irregular words wrong.
"""

import argparse
import sys
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from downloads import from_wheel
from spelling import english_words

import rnnkit as rk

SAMPLE = "Recurrent networks pronounce 42 unheard words, like activationist, frabjous and borogoves."

# The model's vocabularies. Letters a to z are ids 3 to 28.
FIRST_LETTER, END_OF_WORD = 3, 2
START, STOP = 2, 3
PHONEMES = """<pad> <unk> <s> </s> AA0 AA1 AA2 AE0 AE1 AE2 AH0 AH1 AH2 AO0 AO1 AO2 AW0 AW1 AW2 AY0 AY1 AY2 B CH D DH
    EH0 EH1 EH2 ER0 ER1 ER2 EY0 EY1 EY2 F G HH IH0 IH1 IH2 IY0 IY1 IY2 JH K L M N NG OW0 OW1 OW2 OY0 OY1 OY2 P R S SH
    T TH UH0 UH1 UH2 UW UW0 UW1 UW2 V W Y Z ZH""".split()  # noqa: SIM905


class Pronouncer:
    def __init__(self, arrays: dict[str, Any], device: str) -> None:
        self.arrays = arrays
        self.encoder, self.decoder = self._gru("enc", device), self._gru("dec", device)

    def _gru(self, prefix: str, device: str) -> rk.GRU:
        weights = {
            f"{kind}_{side}_l0": self.arrays[f"{prefix}_{kind[0]}_{side}"]
            for kind in ("weight", "bias")
            for side in ("ih", "hh")
        }
        gru = rk.GRU(weights["weight_ih_l0"].shape[1], weights["weight_hh_l0"].shape[1], device=device)
        gru.load_state_dict(weights)
        return gru

    def embed(self, words: list[str]) -> rk.Ragged:
        spelt = ([ord(letter) - ord("a") + FIRST_LETTER for letter in word] + [END_OF_WORD] for word in words)
        ids = rk.Ragged.from_sequences(spelt)
        return ids.with_data(self.arrays["enc_emb"][ids.data])

    def decode(self, state: Any, letters: Any) -> list[list[str]]:
        """Greedy phonemes from each word's final state. A word leaves the batch when it ends."""
        phonemes: list[list[str]] = [[] for _ in letters]
        live, ids = np.arange(len(letters)), np.full(len(letters), START)
        step = 0
        while len(live):
            y, state = self.decoder.step(self.arrays["dec_emb"][ids], state)
            ids = (y @ self.arrays["fc_w"].T + self.arrays["fc_b"]).argmax(axis=1)
            going = (ids != STOP) & (step < 20 + letters[live])  # on nonsense the model may never stop
            live, ids, state, step = live[going], ids[going], state[:, going], step + 1
            for word, phoneme in zip(live.tolist(), ids.tolist(), strict=True):
                phonemes[word].append(PHONEMES[phoneme])
        return phonemes

    def __call__(self, words: list[str]) -> tuple[list[list[str]], float, float]:
        """The phonemes of words spelt in a to z, and the seconds spent encoding and decoding."""
        x = self.embed(words)
        start = time.perf_counter()
        _, state = self.encoder(x)
        encoded = time.perf_counter()
        phonemes = self.decode(state, x.lengths)
        return phonemes, encoded - start, time.perf_counter() - encoded


def read_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        arrays = dict(np.lib.npyio.NpzFile(file)) if zipfile.is_zipfile(file) else {}
    if "enc_emb" not in arrays:
        raise ValueError(f"--weights: expected g2p-en's checkpoint20.npz, got {path}, which is another kind of file")
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="*", help="default: what is piped in, or else a sample")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="checkpoint20.npz, instead of downloading it")
    arguments = parser.parse_args()
    text = " ".join(arguments.text)
    if not arguments.text:
        piped = b"" if sys.stdin.isatty() else sys.stdin.buffer.read()
        text = piped.decode(errors="replace") or SAMPLE
    words, foreign = english_words(text)
    if foreign:
        print(f"Left out, as the model knows only Latin letters: {' '.join(foreign)}", file=sys.stderr)
    if not words:
        sys.exit("text: expected English words or numbers, got none")

    try:
        checkpoint = arguments.weights or from_wheel("g2p-en", "2.1.0", "g2p_en/checkpoint20.npz")
        pronounce = Pronouncer(read_checkpoint(checkpoint), arguments.device)
        _, *first = pronounce(words)
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        sys.exit(str(error))
    phonemes, encoding, decoding = pronounce(words)

    width = min(max(map(len, words)), 24)
    for word, sounds in zip(words, phonemes, strict=True):
        print(f"{word:<{width}}  {' '.join(sounds)}")
    print(
        f"\n{len(words)} word{'s' * (len(words) > 1)}: encoded in {1e3 * encoding:.2f} ms, decoded in "
        f"{1e3 * decoding:.2f} ms (the first run, which prepares the weights, took {1e3 * sum(first):.1f} ms)"
    )
    print(f"Encoder's plan: {pronounce.encoder.plan(pronounce.embed(words))}")


if __name__ == "__main__":
    main()
