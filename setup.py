"""Builds each pyx/NAME.pyx as rnnkit._native.NAME, and puts OpenBLAS and the GPU's sources inside the package."""

import os
import platform
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext
from setuptools.modified import newer_group

HEADERS = sorted(map(str, [*Path("include").glob("*.h"), *Path("pyx").rglob("*.h")]))
C_FLAGS = ["-O2", "-g0", "-std=gnu11", "-fno-wrapv", "-ffp-contract=fast", "-fvisibility=hidden"]
C_FLAGS += shlex.split(os.environ.get("CFLAGS", ""))  # again, so that they win

# The code that depends on the instruction set, as (object's name, source, flags). pyx/cpu/isa.c chooses at run time.
AVX512 = ["-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mfma"]
X86 = platform.machine() == "x86_64"
INSTRUCTION_SETS = {"baseline": []} | ({"avx2": ["-mavx2", "-mfma"], "avx512": AVX512} if X86 else {})
VECTOR_OBJECTS = [
    (f"{name}_{bits}", "pyx/cpu/vector/arithmetic.c", [*flags, f"-DRK_BITS={bits}", f"-DRK_ARITHMETIC={name}_{bits}"])
    for name, flags in INSTRUCTION_SETS.items()
    for bits in (32, 64)
] + ([("amx", "pyx/cpu/vector/tile_product.c", [*AVX512, "-mamx-tile", "-mamx-bf16"])] if X86 else [])


def extension(source: Path) -> Extension:
    """The C files in the folder named like a module belong to it."""
    folder = source.with_suffix("")
    threaded = ["-fopenmp"] if folder.is_dir() else []
    return Extension(
        f"rnnkit._native.{source.stem}",
        [str(source), *sorted(map(str, folder.glob("*.c")))],
        include_dirs=["include", "pyx", numpy.get_include()],
        depends=[*HEADERS, *map(str, Path("pyx").glob("*.pxi")), *sorted(map(str, folder.glob("*/*.c")))],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"), ("_GNU_SOURCE", None)],
        extra_compile_args=[*C_FLAGS, *threaded],
        extra_link_args=threaded,
        libraries=["m", "dl"],
    )


class Build(build_ext):
    """Also copies OpenBLAS from the build requirement, whose makers ask that nobody depend on it at run time."""

    def build_extension(self, ext: Extension) -> None:
        stale = self.force or newer_group([*ext.sources, *ext.depends], self.get_ext_fullpath(ext.name), "newer")
        if ext.name == "rnnkit._native.cpu" and stale:
            with ThreadPoolExecutor(self.parallel) as pool:
                ext.extra_objects = list(pool.map(lambda job: self.compile_vector_object(*job), VECTOR_OBJECTS))
        super().build_extension(ext)

    def compile_vector_object(self, name: str, source: str, flags: list[str]) -> str:
        folder = os.path.join(self.build_temp, name)
        flags = [*flags, "-fschedule-insns", "-fsched-pressure"]  # interleaves the equations' independent chains
        [compiled] = self.compiler.compile([source], folder, None, ["include", "pyx"], extra_postargs=flags + C_FLAGS)
        return compiled

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def run(self) -> None:
        super().run()
        vendor = Path("." if self.inplace else self.build_lib, "rnnkit", "_vendor")
        vendor.mkdir(parents=True, exist_ok=True)
        for file in metadata.files("scipy-openblas32") or []:
            if ".so" in file.suffixes or file.name.startswith("LICENSE"):
                (vendor / file.name).unlink(missing_ok=True)  # a running process may have the old one mapped
                shutil.copy(str(file.locate()), vendor)
        if not self.inplace:  # a checkout's kernels are compiled from where they lie
            for folder in ("cuda_src", "include"):
                shutil.copytree(folder, vendor.with_name("_sources") / folder, dirs_exist_ok=True)


setup(
    packages=[*find_packages(include=["rnnkit*"])],
    package_data={"rnnkit": ["py.typed"], "rnnkit._native": ["*.pyi"]},
    include_package_data=False,
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("pyx").glob("*.pyx"))],
        build_dir="build/cython",
        include_path=["pyx"],
        compiler_directives={"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True},
    ),
    cmdclass={"build_ext": Build},
)
