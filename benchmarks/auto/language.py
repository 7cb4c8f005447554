"""Transformers under AdamW and `PilotLR`, against the best swept warm-up and linear decay.

The texts are the docs and docstrings that come with Python.
"""

import ast
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import numpy as np

from benchmarks.auto.jobs import Jobs, auto_version, markdown
from benchmarks.auto.networks import WARMUP_SHARE, warm_linear

SWEEP_SEED, SEEDS = 1000, range(2000, 2003)
START = 1 / 30  # A share of the best rate.
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PACKAGES = ("asyncio", "email", "logging", "tkinter", "unittest", "xml", "importlib", "idlelib")
BATCH = 16
# A model's parameters, its endless losses on training batches, and its test loss.
Setting = tuple[Any, Iterator[Any], Callable[[], Any]]


def from_scratch() -> Setting:
    """Two layers of width 64 predict the next byte from the last 32."""
    import torch
    from torch import nn

    text = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")))
    windows = text[: len(text) // 33 * 33].view(-1, 33)
    train, test = windows[torch.arange(len(windows)) % 20 > 0], windows[::20]
    tokens, places = nn.Embedding(128, 64), nn.Embedding(32, 64)
    shape = {"dropout": 0.0, "batch_first": True, "norm_first": True}
    layers = [nn.TransformerEncoderLayer(64, 4, 256, **shape) for _ in range(2)]
    head = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128))
    mask = nn.Transformer.generate_square_subsequent_mask(32)

    def loss(batch: Any) -> Any:
        x = tokens(batch[:, :-1]) + places.weight
        for layer in layers:
            x = layer(x, mask, is_causal=True)
        return nn.functional.cross_entropy(head(x).flatten(0, 1), batch[:, 1:].flatten())

    losses = iter(lambda: loss(train[torch.randint(len(train), (BATCH,))]), None)
    return nn.ModuleList([tokens, places, *layers, head]).parameters(), losses, lambda: loss(test)


@cache
def _docstring_lines() -> list[tuple[str, int]]:
    lines = {}
    for label, package in enumerate(PACKAGES):
        for path in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            if "test" not in path.parent.name or package == path.parent.name:
                for node in ast.walk(ast.parse(path.read_bytes())):
                    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Module):
                        found = (ast.get_docstring(node) or "").splitlines()
                        lines |= {line.strip(): label for line in found if len(line.split()) > 5}
    return list(lines.items())


def fine_tuning() -> Setting:
    """The encoder's first three layers learn which package a line of a docstring comes from."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = AutoModelForSequenceClassification.from_pretrained(
        ENCODER, num_labels=len(PACKAGES), num_hidden_layers=3
    )
    model.base_model.embeddings.requires_grad_(False)
    lines, labels = zip(*_docstring_lines(), strict=True)
    shape = {"max_length": 12, "padding": True, "truncation": True, "return_tensors": "pt"}
    data = {
        **AutoTokenizer.from_pretrained(ENCODER)(lines, **shape),
        "labels": torch.tensor(labels),
    }
    held_out = torch.arange(len(lines)) % 8 == 0
    train = (~held_out).nonzero().ravel()

    def loss(rows: Any, training: bool) -> Any:
        return model.train(training)(**{key: value[rows] for key, value in data.items()}).loss

    losses = iter(lambda: loss(train[torch.randint(len(train), (BATCH,))], True), None)
    return model.parameters(), losses, lambda: loss(held_out, False)


class Case(NamedTuple):
    build: Callable[[], Setting]
    updates: int
    swept: tuple[float, ...]


CASES = {
    "From scratch": Case(from_scratch, 1500, (2.5e-3, 5e-3, 1e-2, 2e-2, 4e-2)),
    "Fine-tuning MiniLM": Case(fine_tuning, 400, (1e-4, 2e-4, 4e-4, 8e-4)),
}


def train(name: str, rate: float, seed: int, version: str) -> tuple[float, float]:
    """The test loss and the highest rate: under `auto` if there is a version of it."""
    import torch

    from lrpilot.integrations.torch import PilotLR

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    build, updates, _ = CASES[name]
    params, losses, test_loss = build()
    optimizer, shares = torch.optim.AdamW(params, rate, fused=True), warm_linear(updates)
    if version:
        options = {"warmup": round(WARMUP_SHARE * updates)}
        scheduler: Any = PilotLR(optimizer, learner="supervised", horizon=updates, options=options)
    else:
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, [*shares, 0].__getitem__)
    highest = 0.0
    for _ in range(updates):
        next(losses).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        highest = max(highest, *scheduler.get_last_lr())
    with torch.no_grad():
        return float(test_loss()), highest


def report(jobs: Jobs) -> str:
    rows = []
    for name, case in CASES.items():
        swept = jobs.map(train, [(name, rate, SWEEP_SEED, "") for rate in case.swept])
        best = case.swept[np.nanargmin([loss for loss, _ in swept])]
        arms = ((best, ""), (best * START, auto_version("supervised", "estimate")))
        runs = [(name, rate, seed, version) for (rate, version), seed in product(arms, SEEDS)]
        losses, peaks = np.reshape(jobs.map(train, runs), (len(arms), len(SEEDS), 2)).T
        cells = [f"{arm.mean():.3f} ± {arm.std(ddof=1):.3f}" for arm in losses.T]
        rows.append([name, str(case.updates), f"{best:g}", *cells, f"{peaks[:, 1].mean():.2g}"])
    header = ["Transformer", "Updates", "Best rate", "Best schedule", "`auto`", "`auto`'s peak"]
    return "Test loss, with its deviation over seeds:\n\n" + markdown(header, rows)
