"""Seeded random combinations of everything that a layer and a call can be given."""

import os
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import rnnkit as rk
from rnnkit.cpu.isa import supported
from tests.agreement import assert_matches_reference, assert_same_results
from tests.variants import normal, random_ragged, random_resets, random_state

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)

flags = st.booleans()
batches = st.lists(st.integers(0, 12), max_size=20)
# Continuous, so that rounding cannot flip a result; and gates are bounded, so that states cannot explode.
gates = st.sampled_from(["sigmoid", "sigmoid", "hard_sigmoid", ("hard_sigmoid", 1 / 6, 0.5)])
candidates = st.sampled_from(["tanh", "tanh", "relu", "identity", "elu", "softsign", "softplus", ("leaky_relu", 0.1)])


@st.composite
def layers(draw):
    hidden = draw(st.integers(1, 80))
    activations = {"gate_activation": gates, "candidate_activation": candidates}
    own = {
        rk.LSTM: activations
        | {
            "cell_activation": candidates,
            "peepholes": flags,
            "coupled_gates": flags,
            "proj_size": st.integers(0, hidden - 1),
        },
        rk.GRU: activations | {"reset_after": flags, "origin_mode": flags},
        rk.RNN: {"activation": candidates},
    }
    common = {
        "num_layers": st.integers(1, 3),
        "bias": flags,
        "clip": st.floats(0.1, 3),
        "batch_first": flags,
        "dtype": st.sampled_from(["float32", "float64"]),
        "backend": st.sampled_from(["fused", "blas"]),
        "schedule": st.sampled_from(["sequence", "batch"]),
    }
    cell = draw(st.sampled_from(list(own)))
    options = draw(st.fixed_dictionaries({"seed": st.integers(0, 99)}, optional=own[cell] | common))
    direction = draw(st.sampled_from([{}, {"reverse": True}, {"bidirectional": True}]))
    return cell(draw(st.integers(1, 40)), hidden, **options, **direction)


@seeded
@given(layers(), batches, st.sampled_from(supported()), st.sampled_from(["ragged", "padded", "dense"]), st.data())
def test_any_call_matches_the_reference_and_repeats_exactly(net, lengths, isa, form, data):
    x = random_ragged(net, lengths)
    if form != "ragged":
        steps = max(lengths, default=0) + data.draw(st.integers(0, 2))
        x = rk.pad(x, net.options["batch_first"], value=np.nan if form == "padded" else 0.5, length=steps)
    arguments = {
        "lengths": lengths if form == "padded" else None,
        "state": random_state(net, len(lengths)) if data.draw(flags) else None,
        "resets": random_resets(*(x.data if form == "ragged" else x).shape[:-1]) if data.draw(flags) else None,
        "return_cells": isinstance(net, rk.LSTM) and data.draw(flags),
    }
    with mock.patch.dict(os.environ, RNNKIT_ISA=isa):
        assert_same_results(assert_matches_reference(net, x, **arguments), net(x, **arguments))


@seeded
@given(batches, hnp.array_shapes(min_dims=0, max_dims=2, min_side=0), flags, st.integers(0, 3), st.data())
def test_pad_places_every_row_and_unpad_undoes_it(lengths, step, batch_first, extra, data):
    dtype = data.draw(st.sampled_from(["float16", "float32", "float64", "uint8", "int32", "int64", "complex64"]))
    x = rk.Ragged.from_lengths(np.abs(50 * normal(sum(lengths), *step)).astype(dtype), lengths)
    steps = max(lengths, default=0) + extra
    want = np.full((len(lengths), steps, *step), 7, dtype)
    for row, sequence in zip(want, x, strict=True):
        row[: len(sequence)] = sequence
    padded = rk.pad(x, batch_first, value=7, length=steps)
    np.testing.assert_array_equal(padded, want if batch_first else want.swapaxes(0, 1), strict=True)
    back = rk.unpad(padded, lengths, batch_first)
    np.testing.assert_array_equal(back.data, x.data, strict=True)
    np.testing.assert_array_equal(back.offsets, x.offsets)


@seeded
@given(batches, flags, flags)
def test_pad_and_unpad_are_adjoint(lengths, batch_first, norm_by_times):
    x = rk.Ragged.from_lengths(normal(sum(lengths), 3, dtype="float64"), lengths)
    padded = rk.pad(x, batch_first, norm_by_times=norm_by_times)
    other = normal(*padded.shape, seed=2, dtype="float64")
    back = rk.unpad(other, lengths, batch_first, norm_by_times)
    np.testing.assert_allclose(np.vdot(padded, other), np.vdot(x.data, back.data), atol=1e-12)
