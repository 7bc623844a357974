"""Importing this registers torch.ops.packed_dpo."""

from pathlib import Path

import torch

torch.ops.load_library(Path(__file__).with_name("_losses.so"))
