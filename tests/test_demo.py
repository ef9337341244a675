"""The demo, on the published weights. The first run downloads them."""

import runpy

import pytest

from tests.processes import ROOT, python

DEMO = ROOT / "examples" / "pronounce.py"
ACTIVATIONIST = "AE2 K T IH0 V EY1 SH AH0 N IH0 S T"

english_words = runpy.run_path(str(DEMO.with_name("spelling.py")))["english_words"]


def pronunciations(process):
    assert process.returncode == 0, process.stderr
    return [tuple(line.split(maxsplit=1)) for line in process.stdout.partition("\n\n")[0].splitlines()]


def test_activationist_with_timing_and_plan():
    process = python(DEMO, "activationist")
    assert pronunciations(process) == [("activationist", ACTIVATIONIST)]
    assert " ms" in process.stdout
    assert "backend fused" in process.stdout


def test_without_text_it_reads_a_sample():
    assert len(pronunciations(python(DEMO))) > 5


def test_text_on_standard_input_keeps_its_order():
    words = pronunciations(python(DEMO, input="Two,\nACTIVATIONIST... 5!"))
    assert words == [("two", "T UW1"), ("activationist", ACTIVATIONIST), ("five", "F AY1 V")]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "text: expected English words or numbers, got none"),
        (["?!", "привет"], "only Latin letters: привет"),
        (["word", "--weights", "missing.npz"], "No such file or directory: 'missing.npz'"),
        (["word", "--weights", ROOT / "tests" / "data" / "paddle.npz"], "--weights: expected g2p-en's"),
        (["word", "--weights", ROOT / "LICENSE"], "--weights: expected g2p-en's"),
        (["word", "--device", "tpu"], "device: expected 'cpu', 'cuda' or 'cuda:N', got 'tpu'"),
    ],
)
def test_what_it_cannot_do_gets_a_message(arguments, message):
    process = python(DEMO, *arguments)
    assert process.returncode == 1
    assert message in process.stderr
    assert "Traceback" not in process.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Café, naïve Ærø Straße!", "cafe naive aero strasse"),
        ("don't well-known snake_case R&D", "dont well known snake case r and d"),
        ("0 13 40 101 1,234,000", "zero thirteen forty one hundred one one million two hundred thirty four thousand"),
        ("3.05% 007 1,2 mp3.", "three point zero five percent zero zero seven one two mp three"),
        ("1st 12th 20th 104th", "first twelfth twentieth one hundred fourth"),
    ],
)
def test_spelling(text, words):
    assert english_words(text) == (words.split(), [])
