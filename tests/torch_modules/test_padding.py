"""pad and unpad on tensors that need gradients."""

import pytest
import torch

import rnnkit as rk
from tests.torch_modules.support import assert_same

LENGTHS = [2, 0, 3]


@pytest.mark.parametrize("norm_by_times", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_each_is_the_others_gradient(batch_first, norm_by_times, device):
    options = {"batch_first": batch_first, "norm_by_times": norm_by_times}
    x = rk.Ragged.from_lengths(torch.randn(5, 2, 3, device=device, requires_grad=True), LENGTHS)
    padded = rk.pad(x, value=7, length=4, **options)
    given = torch.randn_like(padded, requires_grad=True)
    back = rk.unpad(given, LENGTHS, **options).data
    gradients = [*torch.autograd.grad(padded, x.data, given), *torch.autograd.grad(back, given, x.data)]
    with torch.no_grad():
        assert_same([padded, back], [rk.pad(x, value=7, length=4, **options), rk.unpad(given, LENGTHS, **options).data])
        assert_same(gradients, [back, rk.pad(x, length=4, **options)])


@pytest.mark.parametrize("shape", [(), (2,)])
def test_the_value_and_second_derivatives(shape):
    def call(data, value):
        padded = rk.pad(rk.Ragged(data, [[0, 1, 3], [0, 2, 2, 5]]), value=value, level=0, norm_by_times=True)
        return padded.square(), rk.unpad(padded.sin(), [3, 1]).data

    arguments = [torch.randn(each, dtype=torch.float64, requires_grad=True) for each in ((5, 2), shape)]
    assert torch.autograd.gradcheck(call, arguments, check_forward_ad=False, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(call, arguments)


def test_torch_func():
    def call(data):
        return rk.unpad(rk.pad(rk.Ragged.from_lengths(data, LENGTHS), value=-1), [3, 1, 0]).data

    data = torch.arange(10.0).view(2, 5)
    assert torch.func.vmap(call)(data).tolist() == [[0, 1, -1, -1], [5, 6, -1, -1]]
    assert torch.func.grad(lambda data: call(data).sum())(data[0]).tolist() == [1, 1, 0, 0, 0]
