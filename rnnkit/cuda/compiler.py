"""The files of cuda_src/ as cubins: compiled by NVRTC, which needs no GPU, and cached on disk."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rnnkit.cuda import libraries
from rnnkit.cuda.driver import CudaError

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE / "_sources" if (_PACKAGE / "_sources").is_dir() else _PACKAGE.parent  # a wheel, or a checkout
SOURCES, HEADERS = _ROOT / "cuda_src", _ROOT / "include"
_DIGEST_BYTES = hashlib.sha256().digest_size


def cubin(file: str, architecture: str, defines: Mapping[str, object]) -> bytes:
    """cuda_src/`file` compiled for an architecture such as "sm_90a", with these macros."""
    options = [
        f"-arch={architecture}",
        "-std=c++17",
        "-default-device",  # for generic lambdas
        *(f"-D{name}={_macro(defines[name])}" for name in sorted(defines)),
    ]
    key = hashlib.sha256(repr((file, options, version(), _sources_digest())).encode()).hexdigest()
    path = cache_directory() / f"{Path(file).stem}-{key[:32]}.cubin"
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            return stored[_DIGEST_BYTES:]
    image = _compile(file, options)
    with suppress(OSError):  # an unwritable cache only costs time
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as private:
            draft = Path(private, path.name)
            draft.write_bytes(hashlib.sha256(image).digest() + image)
            draft.replace(path)
    return image


def cache_directory() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("RNNKIT_CACHE_DIR") or Path(base, "rnnkit"))


@functools.cache
def version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


def _nvrtc() -> Any:
    libraries.load("nvrtc")
    return libraries.python_module("bindings.nvrtc")


def _macro(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


@functools.cache
def _sources_digest() -> bytes:
    files = sorted(file for folder in (SOURCES, HEADERS) for file in folder.rglob("*") if file.is_file())
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).digest()


def _compile(file: str, options: list[str]) -> bytes:
    nvrtc = _nvrtc()

    def checked(status: Any, value: Any = None) -> Any:
        if status:
            raise CudaError(f"NVRTC failed on {file} with {status.name}", int(status))
        return value

    def fetched(size_of: Any, read: Any) -> bytes:
        buffer = bytearray(checked(*size_of(program)))
        checked(*read(program, buffer))
        return bytes(buffer)

    program = checked(*nvrtc.nvrtcCreateProgram((SOURCES / file).read_bytes(), file.encode(), 0, [], []))
    try:
        encoded = [os.fsencode(option) for option in (*options, f"-I{SOURCES}", f"-I{HEADERS}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)
        if status:
            log = fetched(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).rstrip(b"\0").decode(errors="replace")
            raise CudaError(f"NVRTC could not compile {file} with {' '.join(options)}:\n{log}", int(status))
        return fetched(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
