"""Loads the operators of operators.cpp, from the library that XLOSS_OPERATORS names."""

import os

import torch

torch.ops.load_library(os.environ["XLOSS_OPERATORS"])
