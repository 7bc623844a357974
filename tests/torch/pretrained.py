"""Has load_resnet.cpp, whose program is the argument, load timm's ResNet-18 as it comes, and as shards."""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download, save_torch_state_dict
from safetensors.torch import load_file


def check(source, prefix, expected):
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "loaded.safetensors")
        report = subprocess.check_output([sys.argv[1], source, prefix, target], text=True)
        found = load_file(target)
    print(report, end="")
    assert report.startswith("loaded 120 variables. Not loaded: fc.weight, fc.bias.")
    assert found.keys() == expected.keys()
    for name, tensor in found.items():
        assert name.startswith("fc.") or torch.equal(tensor, expected[name].to(tensor.dtype)), name


original = Path(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
weights = load_file(original)
check(original.parent, "", weights)

for dtype in torch.bfloat16, torch.float16:
    rounded = {name: each.to(dtype) if each.is_floating_point() else each for name, each in weights.items()}
    with tempfile.TemporaryDirectory() as shards:
        wrapped = {f"module.{name}": each for name, each in rounded.items()}
        save_torch_state_dict(wrapped, shards, max_shard_size="8MB")
        assert len(list(Path(shards).glob("*.safetensors"))) > 2
        check(shards, "module.", rounded)
