"""Every kernel compiles, and the cache of cubins survives abuse. None of this needs a GPU."""

import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import rnnkit as rk
from rnnkit.cuda import compiler, copies, few_rows, libraries
from rnnkit.cuda.cudnn.packing import SMALL_TABLE
from rnnkit.cuda.dtypes import DTYPES
from rnnkit.cuda.fused import step
from rnnkit.cuda.fused.lanes import Group
from rnnkit.cuda.padding import Variant
from rnnkit.cuda.parameters import Shape
from rnnkit.cuda.products import plain_tiles
from tests.gpu.support import macros_of, needs_library
from tests.processes import run_script
from tests.variants import make

pytestmark = needs_library("nvrtc")
ELF = b"\x7fELF"
LAYERS = [
    macros_of(make("lstm-everything", dtype="float64")),
    macros_of(make("gru-reset-before-activations", device="cuda", dtype="bfloat16", reverse=True)),
    macros_of(make("rnn", activation=["relu", "tanh"], bidirectional=True)),
]


def jobs(dtype, transposed):
    return {"STORED": DTYPES[dtype].c_name, "MOST_JOBS": 6, "LEFT_TRANSPOSED": transposed}


# Macros that reach every branch of each file. The fused kernel's are in test_planner.py.
KERNELS = {
    "arrange.cu": [
        macros_of(make(variant, device="cuda", dtype=dtype)) | {"THREADS": 128}
        for variant, dtype in [("lstm-everything", "float32"), ("gru", "float64"), ("gru-paddle", "float16")]
    ],
    "copy.cu": [
        {"SOURCE": source, "TARGET": DTYPES[target].c_name, "RANK": 3}
        for source, target in [("float16", "bfloat16"), ("bfloat16", "bool"), ("signed long long", "float16")]
    ]
    + [{"SOURCE": "Words<16>::Type", "TARGET": "Words<16>::Type", "RANK": 1}],
    "differences.cu": [{"STORED": name, "MOST_JOBS": 64} for name in ("double", "bfloat16")],
    "dropout.cu": [macros_of(make("gru", dtype="float64")), macros_of(make("rnn", device="cuda", dtype="float16"))],
    "few_rows.cu": [{"STORED": name, "WARPS": 4} | few_rows.MACROS for name in ("float", "double")],
    "fill_padding.cu": [{"STORED": name, "MAY_BE_PACKED": False} for name in ("double", "float16")],
    "fragments.cu": [macros_of(make("lstm-projected")), macros_of(make("gru", device="cuda", dtype="bfloat16"))],
    "gate_gradients.cu": LAYERS,
    "gates.cu": [*LAYERS, *(macros | {"RECORDS": True} for macros in LAYERS)],
    "lane_gradients.cu": [macros | Group((Shape(1, 17, 17, 0),), 1, True, 2, 4).macros() for macros in LAYERS],
    "lane_recurrence.cu": [
        macros | {"RECORDS": True} | Group((Shape(1, 17, 17, 0),), 1, False, 1, 2).macros() for macros in LAYERS
    ],
    "lengths.cu": [{"THREADS": 1024, "MAY_BE_PACKED": False}],
    "split_product.cu": [jobs("float32", each) | {"GROUP_MMA": False} for each in (False, True)],
    "pad_rows.cu": [{}],
    "split_rows.cu": [{}],
    "split_weights.cu": [{"THREADS": 1024}],
    "step.cu": [
        LAYERS[0] | {"STAGE": 1} | plain_tiles("float64")[0].macros(),
        LAYERS[1] | {"STAGE": 0} | plain_tiles("bfloat16")[1].macros(),
        macros_of(make("lstm-peepholes")) | {"STAGE": 0} | step.macros_of(step.Warps(1)),
        LAYERS[1] | {"STAGE": 0} | step.macros_of(step.Warps(4)),
        LAYERS[1] | {"STAGE": 1} | step.macros_of("cublas"),
    ],
    "tile_product.cu": [
        jobs(dtype, left) | {"RIGHT_TRANSPOSED": right} | plain_tiles(dtype)[left].macros()
        for dtype, left, right in [("float32", True, True), ("float16", False, True), ("float64", False, False)]
    ],
    "sum_rows.cu": [{"SOURCE": a, "TARGET": b, "MOST_JOBS": 16} for a, b in [("float", "bfloat16"), ("double",) * 2]],
    "literal.cu": [{"CAPACITY": copies.LITERAL_BYTES}],
    "packing.cu": [{"WORD": word, "SMALL_TABLE": SMALL_TABLE} for word in (2, 16)],
    "padding_direct.cu": [
        Variant(pad, *rest, tiled_width=0).defines
        for pad in (False, True)
        for rest in [(False, 1, 8, None), (False, 4, 4, "float32"), (True, 16, 4, "bfloat16")]
    ],
    "padding_tiled.cu": [
        Variant(False, True, 1, 4, None, 127).defines,
        Variant(True, True, 8, 8, "float64", 3).defines,
        Variant(False, True, 1, 8, None, 2, few_sequences=True).defines,  # the most shared memory
    ],
}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def packing(word=4, architecture="sm_80"):
    return compiler.cubin("packing.cu", architecture, {"WORD": word, "SMALL_TABLE": 8})


@pytest.mark.parametrize("architecture", ["sm_80", "sm_89", "sm_90a"])
@pytest.mark.parametrize("file", KERNELS)
def test_kernels_compile(file, architecture):
    for defines in KERNELS[file]:
        assert compiler.cubin(file, architecture, defines).startswith(ELF)


@pytest.mark.parametrize("transposed", [False, True])
def test_hoppers_large_product_compiles(transposed):
    defines = jobs("float32", transposed) | {"GROUP_MMA": True}
    assert compiler.cubin("split_product.cu", "sm_90a", defines).startswith(ELF)


def test_a_cubin_is_compiled_once_for_its_macros_and_architecture(monkeypatch):
    images = [packing(), packing(word=8), packing(architecture="sm_90")]
    assert len(set(images)) == 3
    monkeypatch.delattr(compiler, "_compile")
    assert [packing(), packing(word=8), packing(architecture="sm_90")] == images


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:99] + data[99:][::-1]])
def test_a_damaged_file_is_replaced(cache, damage):
    image = packing()
    (file,) = cache.iterdir()
    intact = file.read_bytes()
    file.write_bytes(damage(intact))
    assert packing() == image
    assert file.read_bytes() == intact


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.write_text("not a directory")  # unlike permissions, this stops root too
    assert packing().startswith(ELF)


def test_cold_starts_at_once_leave_one_whole_file(cache):
    code = "from tests.gpu.test_compiler import packing; print(packing().hex())"
    with ThreadPoolExecutor() as pool:
        images = set(pool.map(run_script, [code] * 2))
    assert len(list(cache.iterdir())) == 1
    assert images == {packing().hex() + "\n"}


def test_no_thread_gets_a_library_that_another_is_still_loading(monkeypatch):
    path, events = libraries.load("nvrtc")._name, []

    def slowly(name):
        events.append("start")
        time.sleep(0.02)
        events.append("end")
        return SimpleNamespace(abs_path=path)

    monkeypatch.setattr(libraries.python_module("pathfinder"), "load_nvidia_dynamic_lib", slowly)
    with ThreadPoolExecutor() as pool:
        list(pool.map(libraries.load.__wrapped__, ["nvrtc"] * 3))
    assert events == ["start", "end"] * 3


def test_a_compile_error_names_the_file_the_options_and_the_line():
    with pytest.raises(rk.cuda.CudaError, match=r"(?s)compile packing\.cu with .*-DWORD=3.*packing\.cu\(\d+\): error"):
        packing(word=3)
