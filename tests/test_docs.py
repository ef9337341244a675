"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

import rnnkit as rk
from tests.processes import ROOT, run_script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# What each page's examples take for granted.
GIVEN = {
    "README.md": "import torch; model = torch.nn.LSTM(4, 4)",
    "importing.md": """
import os; os.environ["KERAS_BACKEND"] = "torch"
import keras, numpy as np, rnnkit as rk, torch
from benchmarks.twins import onnx_model
open("model.onnx", "wb").write(onnx_model(rk.LSTM(4, 8, 2), 3, 3, False, False))
x, lengths = np.ones((3, 3, 4), np.float32), [3, 1, 2]
model = keras.Sequential([keras.Input((None, 4)), keras.layers.LSTM(8, name="lstm")])
module = torch.nn.LSTM(40, 256, 3)
""",
    "torch.md": """
import os, rnnkit as rk, torch
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", RANK="0", WORLD_SIZE="1", GLOO_SOCKET_IFNAME="lo")
model, x, lengths, state = torch.nn.LSTM(4, 4), torch.ones(3, 2, 40), [3, 1], None
done, data, x_t = torch.zeros(3, 2, dtype=bool), torch.ones(4, 40), x[0]
""",
}
PADDLE = {
    "lstm = rk.LSTM.from_paddle": "weight_x, weight_h, bias = np.ones((4, 32)), np.ones((8, 32)), np.ones((1, 32))\n",
    "gru = rk.GRU.from_paddle": "weight_x, weight_h, bias = np.ones((4, 24)), np.ones((8, 24)), np.ones((1, 24))\n",
}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    if page.name == "gpu.md" and not rk.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")
    code = "\n".join([f"import os; os.chdir({str(tmp_path)!r})", GIVEN.get(page.name, ""), *examples(page)])
    for line, arguments in PADDLE.items():
        code = code.replace(line, arguments + line)
    run_script(code, **{} if page.name == "gpu.md" else {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]
