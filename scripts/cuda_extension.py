#!/usr/bin/env python3
"""Builds a file of operators for CUDA tensors as PyTorch builds an extension, and loads it to check its links.

Usage: cuda_extension.py SOURCE FOLDER   The library is FOLDER/operators.so.
Without a GPU, TORCH_CUDA_ARCH_LIST says what to compile for.
"""

import sys
from pathlib import Path

from torch.utils import cpp_extension


def main(source: str, folder: str) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    cpp_extension.load(
        "operators",
        [source],
        extra_cuda_cflags=["-std=c++20", "-O1", "-Werror=all-warnings"],
        extra_include_paths=[str(Path(__file__).parents[1] / "include")],
        build_directory=folder,
        is_python_module=False,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
