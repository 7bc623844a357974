"""Preference pairs, packed for a loss."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

# A prompt, the preferred answer, and the other.
PAIRS = [
    ("The capital of France is", " Paris.", " a large town that lies somewhere near Rome."),
    ("Two and two make", " four.", " five, or sometimes three."),
    ("Water freezes at", " zero degrees Celsius.", " noon."),
    ("A triangle has", " three sides and three corners.", " no sides."),
    ("The sun rises in the", " east.", " evening, just after the shops have closed for the day."),
    ("Bees make", " honey and wax.", " bread."),
    ("To stop a car, press the", " brake pedal, which is next to the accelerator.", " horn."),
]


@dataclass
class Batch:
    """The model sees padded sequences. The loss sees only the answers' tokens, end to end."""

    tokens: Tensor
    predicts_answer: Tensor
    label: Tensor
    chosen: Tensor
    offsets: Tensor  # where each pair begins among those tokens


def pack(tokenizer: Any, pairs: list[tuple[str, str, str]]) -> Batch:
    texts = [
        (tokenizer.encode(prompt), tokenizer.encode(answer))
        for prompt, *answers in pairs
        for answer in answers
    ]
    tokens = pad_sequence([torch.tensor(prompt + answer) for prompt, answer in texts], batch_first=True)
    marks = [
        torch.tensor([False] * (len(prompt) - 1) + [True] * len(answer) + [False]) for prompt, answer in texts
    ]
    lengths = torch.tensor([len(answer) for _, answer in texts])
    return Batch(
        tokens,
        pad_sequence(marks, batch_first=True),
        torch.tensor([token for _, answer in texts for token in answer]),
        torch.tensor([1.0, 0.0] * len(pairs)).repeat_interleave(lengths),
        torch.cat([torch.zeros(1, dtype=torch.long), lengths.cumsum(0)[1::2]]),
    )
