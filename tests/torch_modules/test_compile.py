"""torch.compile, through the operators of torch.library."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.nn.utils.rnn import pack_sequence

import rnnkit as rk
from rnnkit.torch import dispatch, library, native
from rnnkit.torch.arguments import job_of
from tests.torch_modules.support import INPUT, assert_same, make, outputs, random_state, run

pytestmark = [
    pytest.mark.usefixtures("engine_only"),
    pytest.mark.filterwarnings("ignore:.*torch.jit.* is (deprecated|not supported)"),
]
breaks_the_graph = pytest.mark.filterwarnings("ignore:The .grad attribute")  # Dynamo reads it at every break


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    with torch._dynamo.config.patch(allow_rnn=True):
        yield


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_one_graph_serves_all_lengths(backend, device):
    module, counter = make("LSTM", device, bidirectional=True), CompileCounterWithBackend(backend)
    compiled = torch.compile(module, backend=counter, fullgraph=True, dynamic=True)
    for steps, lengths in [(6, [6, 0, 3]), (6, [1, 5, 5]), (9, [2, 9, 0, 4])]:
        x, state = torch.randn(steps, len(lengths), INPUT), random_state(module, len(lengths))
        resets = torch.rand(steps, len(lengths), device=device) < 0.3
        keywords = {"lengths": torch.tensor(lengths, device=device), "resets": resets, "return_cells": True}
        assert_same(run(module, x, state, compiled, **keywords), run(module, x, state, **keywords))
    assert counter.frame_count == 1


@pytest.mark.parametrize("form", ["packed", "ragged"])
def test_one_graph_serves_all_sequences(form, device):
    module, counter = make("GRU", device), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(module, backend=counter, fullgraph=True, dynamic=True)
    for lengths in ([6, 2, 3], [1, 5, 7], [2, 9, 1, 4]):
        sequences = [torch.randn(length, INPUT) for length in lengths]
        x = pack_sequence(sequences, enforce_sorted=False) if form == "packed" else rk.Ragged.from_sequences(sequences)
        assert_same(run(module, x, None, compiled), run(module, x))
    assert counter.frame_count == 1


def test_dropout_frozen_weights_and_inference(device, monkeypatch):
    module = make("LSTM", device, num_layers=2, dropout=0.5, batch_first=True).requires_grad_(False)
    x = torch.randn(3, 4, INPUT, device=device, requires_grad=True)
    recorded, record = [], native._recorded
    monkeypatch.setattr(native, "_recorded", lambda job: recorded.append(job.stack) or record(job))

    def found(call):
        torch.manual_seed(1)
        y, _ = call(x)
        with torch.no_grad():
            return [y, *torch.autograd.grad(y, x, y.sin()), *outputs(call(x))]

    assert_same(found(torch.compile(module, backend="aot_eager", fullgraph=True)), found(module))
    assert len(recorded) == 4  # each layer once in each mode: backward did not have to run forward again


@breaks_the_graph
def test_without_allow_rnn_the_module_runs_between_graphs(device):
    module, counter = make("LSTM", device), CompileCounterWithBackend("aot_eager")

    def train(x, lengths):
        loss = module(x.sin(), lengths=lengths)[0].cos().sum()
        loss.backward()
        return loss

    with torch._dynamo.config.patch(allow_rnn=False):
        compiled, counts = torch.compile(train, backend=counter), set()
        for lengths in ([4, 0, 3], [1, 2, 4]):
            x = torch.randn(4, 3, INPUT, device=device)
            found = []
            for function in (compiled, train):
                module.zero_grad()
                found.append([function(x, torch.tensor(lengths)), *(each.grad for each in module.parameters())])
            assert_same(*found)
            counts.add(counter.frame_count)
    assert len(counts) == 1 and max(counts) <= 2  # none of rnnkit's own code was compiled


def test_the_operator_keeps_torch_librarys_rules(device):
    module, x = make("LSTM", device, bidirectional=True), torch.randn(4, 3, INPUT, device=device)
    state, weights = random_state(module, 3), dispatch.live_weights(module)
    arguments = library._arguments(job_of(dispatch.stack_of(module), weights, x, state, [4, 0, 2], None, True))
    checks = ("test_schema", "test_faketensor")
    torch.library.opcheck(library.forward, (*arguments, True), test_utils=(*checks, "test_autograd_registration"))
    with torch.no_grad():
        *results, ticket = torch.ops.rnnkit.forward(*arguments, True)
        detached = (*arguments[:-1], [each.detach() for each in weights])
        torch.library.opcheck(library.backward, (*detached, ticket, results, True, True), test_utils=checks)


@breaks_the_graph
@pytest.mark.parametrize("allow_rnn", [False, True])
def test_ragged_data_made_and_padded_in_compiled_code(allow_rnn):
    module, lengths = make("GRU"), [2, 0, 3]

    def call(data, state):
        y, h = module(rk.Ragged.from_lengths(data.sin(), lengths), state)
        padded = rk.pad(y.with_data(y.data.cos())) * torch.from_numpy(y.lengths.copy())[:, None]
        return rk.unpad(padded, lengths), h + y[2].sum() / len(y)

    x = torch.randn(5, INPUT)
    with torch._dynamo.config.patch(allow_rnn=allow_rnn):
        assert_same(run(module, x, None, torch.compile(call, backend="aot_eager")), run(module, x, None, call))
