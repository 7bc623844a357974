"""Builds losses.cpp for this processor, with the xloss that pkg-config finds."""

import shlex
import subprocess

from setuptools import setup  # type: ignore[import-untyped, unused-ignore]
from torch.utils.cpp_extension import BuildExtension, CppExtension

xloss = shlex.split(subprocess.check_output(["pkg-config", "--cflags", "xloss"], text=True))
flags = ["-std=c++20", "-O2", "-g0", "-march=native", *xloss]

setup(
    packages=["packed_dpo"],
    ext_modules=[CppExtension("packed_dpo._losses", ["losses.cpp"], extra_compile_args=flags)],
    cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
)
