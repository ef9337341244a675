"""Builds each pyx/NAME.pyx as rnnkit._native.NAME, and puts OpenBLAS and the GPU's sources inside the package."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

HEADERS = sorted(map(str, [*Path("include").glob("*.h"), *Path("pyx").rglob("*.h")]))


def extension(source: Path) -> Extension:
    """The C files in the folder named like a module belong to it."""
    c_sources = sorted(map(str, source.with_suffix("").rglob("*.c")))
    threaded = ["-fopenmp"] if c_sources else []
    return Extension(
        f"rnnkit._native.{source.stem}",
        [str(source), *c_sources],
        include_dirs=["include", "pyx", numpy.get_include()],
        depends=HEADERS,
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION"), ("_GNU_SOURCE", None)],
        extra_compile_args=[
            "-O2",
            "-g0",
            "-std=gnu11",
            "-fno-wrapv",
            "-ffp-contract=fast",
            "-fvisibility=hidden",
            *threaded,
        ],
        extra_link_args=threaded,
        libraries=["m", "dl"],
    )


class BuildWithOpenBLAS(build_ext):
    """Copies the build requirement's library, whose makers ask that nobody depend on their wheel at run time."""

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
    cmdclass={"build_ext": BuildWithOpenBLAS},
)
