"""Builds the native core: its loops once per instruction set, and one extension that picks among them.

With FASTGP_SANITIZE=1 every memory access is checked, for `make sanitize`.
"""

import os
import platform
from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

NATIVE = "fastgp/_native"
HEADERS = sorted(glob(f"{NATIVE}/**/*.h", recursive=True))
# No -ffast-math, which would change the floating-point mode of the whole process.
FLAGS = ["-O3", "-std=gnu11", "-fno-math-errno", "-ffp-contract=fast", "-fno-strict-aliasing"]
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"] if os.environ.get("FASTGP_SANITIZE") else []
CHECKS = [*SANITIZERS, "-O1", "-g1", "-fno-wrapv", "-DFASTGP_SANITIZE"] if SANITIZERS else ["-g0"]
BUILD = "build/sanitize" if SANITIZERS else "build"
VARIANTS: dict[str, list[str]] = {"baseline": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VARIANTS["avx2"] = ["-mavx2", "-mfma"]
    VARIANTS["avx512"] = ["-mavx512f", "-mavx512dq", "-mfma", "-mprefer-vector-width=512"]

libraries = [
    (f"fastgp_{name}", {"sources": [f"{NATIVE}/{name}.c"], "cflags": FLAGS + CHECKS + flags, "obj_deps": {"": HEADERS}})
    for name, flags in VARIANTS.items()
]
core = Extension(
    "fastgp._native.core",
    [f"{NATIVE}/core.pyx", f"{NATIVE}/dispatch.c", f"{NATIVE}/pool.c"],
    include_dirs=[NATIVE, numpy.get_include()],
    define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
    depends=HEADERS,
    extra_compile_args=["-O2", "-pthread", *CHECKS],
    extra_link_args=["-pthread", *SANITIZERS],
)

setup(
    libraries=libraries,
    ext_modules=cythonize([core], build_dir=f"{BUILD}/cython"),
    options={"build": {"build_base": BUILD}},
)
