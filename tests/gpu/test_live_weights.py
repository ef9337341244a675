"""A network without weights runs on those that each call brings, as PyTorch's modules need."""

import numpy as np
import pytest

import rnnkit as rk
from rnnkit.batch import Batch
from rnnkit.call import Call, sequence_call
from rnnkit.engine import NO_DROPOUT, engine_for
from tests.agreement import FLOORS, assert_close, assert_same_results, host, parts, public
from tests.derivatives import assert_same_gradients, flat
from tests.gpu.support import BACKENDS, SERVED, cuda_torch, make, moved, needs_gpu
from tests.variants import EQUATIONS, normal, random_ragged, random_resets, random_state

pytestmark = needs_gpu


def live(net):
    """The weights are views of one buffer, as in torch.nn, and aligned to their elements only."""
    arrays = list(net.state_dict().values())
    joined = moved(np.concatenate([[0], *map(np.ravel, arrays)]), "torch").to(
        getattr(cuda_torch(), net.options["dtype"])
    )
    pieces = joined[1:].split([array.size for array in arrays])
    weights = [piece.view(array.shape) for piece, array in zip(pieces, arrays, strict=True)]
    return engine_for(type(net)._network_without_weights(**net.options)), weights


def call_of(net, weights, x, state=None, lengths=None):
    return sequence_call(net._config, x, state, lengths, None, False)._replace(weights=weights)


@pytest.mark.parametrize(
    ("backend", "variant", "dtype"),
    [
        *((backend, variant, "float32") for backend in BACKENDS for variant in EQUATIONS if variant in SERVED[backend]),
        *((backend, "lstm", "float16") for backend in BACKENDS),
        ("blas", "lstm-everything", "float64"),
        ("cudnn", "lstm-coupled", "float32"),
    ],
)
def test_results_and_gradients_are_those_of_a_layer_with_these_weights(backend, variant, dtype):
    net = make(variant, backend, num_layers=2, bidirectional=True, dtype=dtype)
    engine, weights = live(net)
    arguments = (*moved((normal(5, 4, 5), random_state(net, 4)), "torch"), [3, 0, 5, 1])
    assert_same_results(public(engine.forward(call_of(net, weights, *arguments))), net(*arguments))
    (y, state), backward = net.vjp(*arguments)
    result, recording = engine.record(call_of(net, weights, *arguments), NO_DROPOUT)
    assert_same_results(public(result), (y, state))
    found, want = recording(y, parts(state), None, True, True), flat(backward(y, state))
    got = dict(zip(want, (found.x, *found.state, *found.weights), strict=True))
    assert_same_gradients(got, want, FLOORS[dtype])  # cuBLAS may add in another order for other alignments


@pytest.mark.parametrize(
    ("steps", "size", "width"), [(1, 2, 5), (4, 3, 5), (2, 5000, 512)], ids=["step", "loop", "split"]
)
def test_a_change_of_the_weights_shows_in_every_way_to_call(steps, size, width):
    net, x = make("lstm", "auto", width, max(17, width // 2), num_layers=2), moved(normal(steps, size, width), "torch")
    engine, weights = live(net)
    assert engine.quick_call(x, None, weights) is None
    for factor in (1, 1e3, 1e-6):
        for weight in weights:
            weight.mul_(factor)
        net.load_state_dict(dict(zip(net.state_dict(), weights, strict=True)))
        assert_same_results(public(engine.forward(call_of(net, weights, x))), net(x))
    assert_same_results(engine.quick_call(x, None, weights), net(x))


def test_the_quick_call_leaves_what_needs_more():
    torch, net, x = cuda_torch(), make("rnn", "auto"), moved(normal(3, 2, 5), "torch")
    engine, weights = live(net)
    want, _ = (public(engine.forward(call_of(net, weights, x))) for _ in range(2))
    first, *rest = weights
    for weight in first.double(), first.T.contiguous().T, torch.nn.Parameter(first), host(first):
        assert engine.quick_call(x, None, [weight, *rest]) is None
        assert_same_results(public(engine.forward(call_of(net, [weight, *rest], x))), want)
    assert engine.quick_call(x[:2], None, weights) is None
    with torch.no_grad():
        assert_same_results(engine.quick_call(x, None, [torch.nn.Parameter(first), *rest]), want)
    with pytest.raises(ValueError, match=r"weight_ih_l0: expected shape \(17, 5\), got \(16, 5\)"):
        engine.forward(call_of(net, [first[1:], *rest], x))
    with pytest.raises(ValueError, match="weights: expected 4 arrays, got 3"):
        engine.forward(call_of(net, rest, x))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_graph_follows_the_weights(backend):
    torch, net, x = cuda_torch(), make("gru", backend, num_layers=2), moved(normal(4, 3, 5), "torch")
    engine, weights = live(net)

    def train():
        result, recording = engine.record(call_of(net, weights, x), NO_DROPOUT)
        return [engine.forward(call_of(net, weights, x)).y, *recording(result.y, (None,), None, False, True).weights]

    train()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = train()
    for weight in weights:
        weight.mul_(3)
    graph.replay()
    assert all(map(torch.equal, replayed, train()))


@pytest.mark.parametrize("backend", ["fused", "blas"])
@pytest.mark.parametrize("variant", ["lstm", "gru-reset-before"])
def test_packed_rows_are_read_and_written_in_place(backend, variant):
    net, lengths = make(variant, backend, num_layers=2, bidirectional=True), np.array([6, 4, 4, 2, 1])
    x, resets, dy = random_ragged(net, lengths), random_resets(17), normal(17, 34)
    (y, _), backward = net.vjp(x, None, None, resets)
    want = backward(dy)
    running = np.arange(6)[:, None] < lengths
    order = rk.pad(x.with_data(np.arange(17)))[running]
    engine, weights = live(net)
    rows, flags = moved((x.data[order], resets[order]), "torch")
    call = Call(rows, Batch.packed(running.sum(1)), None, (4, 5), flags, False, weights)
    for _ in range(3):
        assert_close(engine.forward(call).y, y.data[order], FLOORS["float32"])
    found = engine.record(call, NO_DROPOUT)[1](dy[order], (None, None)[: len(parts(want.state))], None, True, True)
    assert_close(found.x, want.x.data[order], FLOORS["float32"])
    assert_same_gradients(dict(zip(want.params, found.weights, strict=True)), want.params, FLOORS["float32"])
