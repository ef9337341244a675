"""The training example, for a few steps on a text that needs no download."""

import re

import pytest

from tests.processes import ROOT, python

EXAMPLE = ROOT / "examples" / "train_segmenter.py"


def test_both_runs_learn_alike_and_are_plotted(tmp_path):
    pytest.importorskip("matplotlib")
    arguments = ["--text", ROOT / "LICENSE", "--steps", 4, "--plot", tmp_path / "losses.png"]
    process = python(EXAMPLE, *arguments, OMP_NUM_THREADS="1")
    assert process.returncode == 0, process.stderr
    ours, theirs = map(float, re.findall(r"last loss ([\d.]+)", process.stdout))
    assert ours == pytest.approx(theirs, abs=2e-4) and ours < 0.6
    assert (tmp_path / "losses.png").read_bytes().startswith(b"\x89PNG")
