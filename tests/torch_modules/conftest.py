import pytest
import torch

from rnnkit.torch import plain


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU, and a PyTorch built for CUDA")
    return request.param


@pytest.fixture(autouse=True)
def _seeded_on_one_thread():
    """On a busy machine, PyTorch's small operations take a thousand times as long on two."""
    threads = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def engine_only(monkeypatch):
    """Fails the test if one of rnnkit's modules takes a slower path."""

    def fail(*arguments):
        pytest.fail("a call did not reach the engine")

    monkeypatch.setattr(plain, "forward", fail)
    for name in ("LSTM", "GRU", "RNN"):
        monkeypatch.setattr(f"rnnkit.torch.{name}._namesake", type("Failing", (), {"forward": fail}))
