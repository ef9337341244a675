"""Layers on the GPU against the reference and against torch.nn, on every backend."""

import copy
import pickle

import numpy as np
import pytest

import rnnkit as rk
from tests.agreement import (
    FLOORS,
    assert_close,
    assert_matches_reference,
    assert_result_matches,
    assert_same_results,
    host,
    named,
    parts,
)
from tests.gpu.support import BACKENDS, DTYPES, LIBRARIES, SERVED, cuda_torch, make, moved, needs_gpu
from tests.variants import STANDARD_VARIANTS, normal, random_ragged, random_state

pytestmark = needs_gpu
each_backend = pytest.mark.parametrize("backend", BACKENDS)
each_direction = pytest.mark.parametrize("direction", [{}, {"reverse": True}, {"bidirectional": True}], ids=str)
UNSORTED = [3, 7, 0, 5, 1, 7, 2]  # the sort is not its own inverse


@pytest.mark.parametrize(
    ("backend", "variant", "dtype"),
    [(name, variant, dtype) for name in SERVED for variant in SERVED[name] for dtype in DTYPES],
)
def test_every_variant_and_dtype(backend, variant, dtype):
    # Each direction is another kernel to compile, so the lone ones are tried in one dtype only.
    for direction in [{"bidirectional": True}, *([{}, {"reverse": True}] if dtype == "float32" else [])]:
        net = make(variant, backend, num_layers=2, dtype=dtype, **direction)
        assert_matches_reference(net, random_ragged(net, UNSORTED), random_state(net, len(UNSORTED)))
        assert_matches_reference(net, normal(9, 2, 5))


@each_backend
@pytest.mark.parametrize("seed", range(24))
def test_random_layers_and_batches(backend, seed):
    random = np.random.default_rng(seed)
    direction = [{}, {"reverse": True}, {"bidirectional": True}][random.integers(3)]
    sizes = (random.integers(1, 70), random.choice([4, 33, 64, 128, 200, 256]), random.integers(1, 5))
    options = {"dtype": random.choice(DTYPES), "batch_first": bool(random.integers(2))}
    hidden = min(sizes[1], 33) if (backend, options["dtype"]) == ("fused", "float64") else sizes[1]  # all that fits
    net = make(random.choice(SERVED[backend]), backend, sizes[0], hidden, num_layers=sizes[2], **options, **direction)
    steps, size = random.integers(1, 20), random.choice([1, 2, 5, 16, 37])
    x = normal(*((size, steps) if options["batch_first"] else (steps, size)), sizes[0])
    lengths = random.integers(0, steps + 1, size) if random.integers(2) else None
    state = random_state(net, size) if random.integers(2) else None
    result = assert_matches_reference(net, x, state, lengths)
    assert_same_results(net(x, state, lengths), result)


@each_backend
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("hidden", "size"), [(32, 1), (128, 1), (128, 32), (256, 4), (512, 1), (1024, 2)])
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn", "rnn-relu"])
def test_sizes_that_get_other_kernels(backend, variant, hidden, size, dtype):
    net = make(variant, backend, 64, hidden, dtype=dtype)
    assert_matches_reference(net, normal(40, size, 64), random_state(net, size))


@each_backend
@pytest.mark.parametrize("library", LIBRARIES)
def test_results_come_in_the_callers_library(backend, library):
    net = make("lstm", backend, bidirectional=True)
    for x in (random_ragged(net, [2, 0, 4]), normal(4, 3, 5)):
        x, state = moved((x, random_state(net, 3)), library)
        y, final = assert_matches_reference(net, x, state)
        for array in (y.data if isinstance(y, rk.Ragged) else y, *final):
            assert type(array) is type(state[0])
            assert array.device == state[0].device


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("variant", STANDARD_VARIANTS)
def test_agrees_with_torch(backend, variant):
    torch = cuda_torch()
    net = make(variant, backend, num_layers=3, bidirectional=True, dtype="float64")
    own = {"nonlinearity" if name == "activation" else name: v for name, v in STANDARD_VARIANTS[variant][1].items()}
    module = getattr(torch.nn, type(net).__name__)(5, 17, 3, bidirectional=True, **own).to("cuda", torch.float64)
    net.load_state_dict(module.state_dict())
    lengths = [3, 7, 5, 1]
    x, state = moved((normal(7, 4, 5, dtype="float64"), random_state(net, 4, dtype="float64")), "torch")
    with torch.no_grad():
        y, final = module(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False), state)
    assert_same_results(net(x, state, lengths), (torch.nn.utils.rnn.pad_packed_sequence(y)[0], final), 1e-12)


@each_backend
@each_direction
@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("lengths", [[3, 0, 2], [0, 0, 0], [0], []], ids=str)
def test_empty_sequences_return_their_initial_state(backend, direction, lengths, library):
    net = make("lstm", backend, num_layers=2, **direction)
    for state in (None, moved(random_state(net, len(lengths)), library)):
        assert_matches_reference(net, moved(random_ragged(net, lengths), library), state)
        assert_matches_reference(net, moved(normal(4, len(lengths), 5), library), state, lengths)
        assert_matches_reference(net, moved(normal(0, len(lengths), 5), library), state)
    assert net.plan(random_ragged(net, lengths)).backend == backend


@each_backend
@each_direction
@pytest.mark.parametrize("batch_first", [False, True])
def test_padding_is_never_read_and_always_written(backend, direction, batch_first):
    net, lengths = make("gru", backend, num_layers=2, batch_first=batch_first, **direction), [3, 5, 1]
    x = random_ragged(net, lengths)
    want, _ = net(x)
    for length in (5, 9):
        padded = rk.cuda.asarray(rk.pad(x, batch_first, np.nan, length))
        dirt = [rk.cuda.asarray(np.full(1 << bits, np.nan, np.float32)) for bits in range(6, 20)]
        del dirt  # the next results come from this memory
        y, _ = assert_matches_reference(net, padded, lengths=lengths)
        assert_close(rk.unpad(host(y), lengths, batch_first), want, FLOORS["float32"])


@each_backend
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn", "rnn-relu"])
@pytest.mark.parametrize("lengths", [None, [6, 5, 4]], ids=str)
def test_a_nan_shows_in_its_own_sequence_only(backend, variant, lengths):
    x = normal(6, 3, 5)
    x[2, 1, 0] = np.nan
    y, _ = assert_matches_reference(make(variant, backend), x, lengths=lengths)
    assert np.isnan(y).any(axis=(0, 2)).tolist() == [False, True, False]


@each_backend
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("size", [1, 64])
def test_saturated_gates_reach_their_limits(backend, variant, size):
    net = make(variant, backend, 1, 17)
    net.load_state_dict({key: np.full_like(array, "weight_ih" in key) for key, array in net.state_dict().items()})
    x = np.array([20, -20, 89, -89, 1e4, -1e4, 1e30, -1e30], np.float32)
    assert_matches_reference(net, np.tile(x[:, None, None], (1, size, 1)))


@each_backend
@pytest.mark.parametrize("variant", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("size", [1, 64])
@pytest.mark.parametrize("magnitude", [1e-4, 60])
def test_float32_stays_accurate_with_tiny_and_huge_weights(backend, variant, size, magnitude):
    """Huge weights get one step of small inputs: beyond that the layer is chaotic, and any rounding is amplified."""
    net, gain = make(variant, backend, 64, 128), magnitude * 128**0.5
    weights = {key: array * (gain if "weight" in key else min(gain, 1)) for key, array in net.state_dict().items()}
    net.load_state_dict(weights)
    state = tuple(part / max(gain, 1) for part in parts(random_state(net, size)))
    x = normal(1 if gain > 1 else 3, size, 64) / max(gain, 1)
    assert_matches_reference(net, x, state if len(state) == 2 else state[0])


@each_backend
def test_tf32_is_used_only_when_permitted(backend):
    x = normal(4, 256, 256)
    assert_matches_reference(make("lstm", backend, 256, 256), x)
    assert_matches_reference(make("lstm", backend, 256, 256, tf32=True), x)


@each_backend
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("variant", ["lstm", "lstm-projected", "gru"])
@pytest.mark.parametrize("batch", [(), (1,), (3,)], ids=str)
def test_steps_equal_one_call(backend, variant, library, batch):
    net = make(variant, backend, num_layers=2)
    x = moved(normal(5, *batch, 5), library)
    state, outputs = None, []
    for t in range(5):
        y, state = net.step(x[t], state)
        outputs.append(y)
    assert_same_results((np.stack([host(y) for y in outputs]), state), net(x), FLOORS["float32"])
    assert all(type(array) is type(x) for array in (y, *parts(state)))


@each_backend
@pytest.mark.parametrize("variant", ["lstm-projected", "gru"])
def test_repeated_calls_on_tensors_follow_their_own_arguments(backend, variant):
    net = make(variant, backend, num_layers=2)
    square = moved(normal(3, 5), "torch")  # one sequence of three steps, or one step of three sequences
    for seed in range(4):
        x = moved(normal(4, 3, 5, seed=seed), "torch")
        assert_matches_reference(net, x, moved(random_state(net, 3, seed=seed), "torch") if seed % 2 else None)
    assert_matches_reference(net, x, lengths=[4, 0, 2])
    assert_matches_reference(net, moved(normal(4, 3, 5), "torch").flip(0).transpose(0, 1))
    for call in (net, net, net, net.step, net.step, net.step, net):
        y, state = call(square)
        assert_result_matches(
            (y, state) if call is net else (y[None], state), net, square if call is net else square[None]
        )
        assert all(array.is_contiguous() for array in (y, *parts(state)))


@each_backend
@each_direction
@pytest.mark.parametrize("lengths", [[3, 7, 5, 1], UNSORTED, [1, 2, 4] * 100], ids=["few", "empty", "many"])
def test_ragged_batches_of_one_size_do_not_stand_in_for_each_other(backend, direction, lengths):
    net = make("lstm", backend, **direction)
    for seed in range(8):
        x = rk.Ragged.from_lengths(normal(sum(lengths), 5, seed=seed), np.roll(lengths, seed // 4))
        state = random_state(net, len(lengths), seed=seed) if seed % 2 else None
        assert_matches_reference(net, *moved((x, state), "torch"))


@each_backend
def test_a_step_takes_and_refuses_what_a_call_does(backend):
    torch, net = cuda_torch(), make("lstm", backend)
    x, (h, c) = moved((normal(2, 5), random_state(net, 2)), "torch")
    want = net.step(x, (h, c))
    for _ in range(3):
        assert_same_results(net.step(x, (h, c)), want)
    strided = h.transpose(1, 2).contiguous().transpose(1, 2)
    for same in [(x.double(), (h, c)), (x, [strided, c]), (x, (h, torch._neg_view(-c))), (x.T.contiguous().T, (h, c))]:
        assert_same_results(net.step(*same), want)
    for wrong, message in [
        ((x[:, :4].contiguous(), (h, c)), "x: expected"),
        ((x, (h[:, :1], c)), "state's h: expected shape"),
        ((x, (h, c.cpu())), "state's c: expected an array on the GPU"),
        ((x, h), "state: expected a pair"),
        ((x.clone().requires_grad_(), (h, c)), "x: expected a tensor that needs no gradient"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            net.step(*wrong)
    net.load_state_dict(make("lstm", backend, seed=1).state_dict())
    assert_same_results(net.step(x, (h, c)), make("lstm", backend, seed=1).step(x, (h, c)))
    with pytest.raises(ValueError, match="step: expected a forward layer"):
        make("lstm", backend, reverse=True).step(x, (h, c))


@each_backend
@pytest.mark.parametrize(
    ("variant", "options"), [("gru", {"reverse": True}), ("lstm", {"bidirectional": True, "num_layers": 2})], ids=str
)
def test_more_than_65535_steps(backend, variant, options):
    net, lengths = make(variant, backend, 2, 4, **options), [3, 65540, 0, 65537]
    assert_matches_reference(net, random_ragged(net, lengths), random_state(net, 4))


@each_backend
@pytest.mark.parametrize("lengths", [None, np.arange(70_000) % 3], ids=["equal", "unequal"])
def test_70000_sequences(backend, lengths):
    net = make("lstm", backend, 2, 4, bidirectional=True)
    assert_matches_reference(net, normal(2, 70_000, 2), random_state(net, 70_000), lengths)


@each_backend
def test_gates_beyond_2_to_the_31_elements(backend):
    torch = cuda_torch()
    if torch.cuda.mem_get_info()[0] < 40 << 30:
        pytest.skip("needs 40 GiB of free GPU memory")
    net, few = make("lstm", backend, 8, 128, dtype="float16"), moved(normal(66, 8, 8), "torch")
    want = net(few)[0]
    y = net(few.half().repeat(1, 8192, 1))[0]
    assert y.numel() * 4 > 2**31
    error = y.view(66, -1, 8, 128).sub_(want[:, None]).abs_().max() / want.abs().max()
    del y
    torch.cuda.empty_cache()
    assert error <= FLOORS["float16"]


@each_backend
def test_one_layer_serves_changing_lengths_like_a_new_one(backend):
    net = make("lstm", backend, bidirectional=True)
    for lengths in ([74, 74], [75, 74], [1, 75], [75, 1], [74, 75], [74, 74], [75, 75]):
        x = random_ragged(net, lengths)
        assert_same_results(net(x), make("lstm", backend, bidirectional=True)(x))


@each_backend
@pytest.mark.parametrize("library", LIBRARIES)
def test_lengths_in_any_library(backend, library):
    net = make("gru", backend)
    assert_matches_reference(net, rk.cuda.asarray(normal(7, 7, 5)), lengths=moved(np.array(UNSORTED), library))


@each_backend
def test_new_weights_take_effect_and_earlier_results_stay(backend):
    net, x = make("lstm", backend), rk.cuda.asarray(normal(4, 2, 5))
    first = net(x)
    kept = named(first)
    net.load_state_dict(make("lstm", backend, seed=1).state_dict())
    assert_matches_reference(net, x)
    assert not np.array_equal(net(x)[0], kept["y"])
    assert_close(first[0], kept["y"], 0)


@each_backend
def test_copies_made_after_a_call_hold_no_handles(backend):
    net, x = make("gru", backend), normal(4, 2, 5)
    stored, want = pickle.dumps(net), net(x)
    assert pickle.dumps(net) == stored
    for other in (pickle.loads(stored), copy.deepcopy(net), copy.copy(net)):
        assert_same_results(other(x), want)
        other.close()
    assert_same_results(net(x), want)


@each_backend
def test_a_gpu_that_is_not_there_is_named(backend):
    with pytest.raises(ValueError, match=r"device: expected one of the \d+ GPUs of this machine, got cuda:99"):
        rk.GRU(5, 4, device="cuda:99", backend=backend)(normal(2, 5))
