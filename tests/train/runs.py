"""Small inputs for runs, and ways to look at what a run wrote."""

import contextlib
import json

import numpy as np

from jaxdna.data.masking import BASE_MASKING
from jaxdna.data.tokenizer import BASE_TOKENIZER

TIMED = ("time", "bases_per_second", "mfu")


def write_genome(path, seed, size=20_000):
    """Three bases in four repeat the one before, so there is something to learn."""
    rng = np.random.default_rng(seed)
    bases = np.cumsum(rng.integers(1, 4, size) * (rng.random(size) < 0.25)) % 4
    path.write_text(f">contig{seed}\n" + "".join("ACGT"[base] for base in bases) + "\n")
    return path


def settings(genome):
    return {
        "model": {"architecture": "stand-in"},
        "data": {"sources": [str(genome)], "batch": 8},
        "optimizer": {"steps": 30, "learning_rate": 0.05},
        "checkpoint": {"every": 10},
        "log": {"every": 1, "held_out_every": 15},
    }


def staged_settings():
    """For a folder with first.fa and second.fa, given as the run's data."""
    return {
        **settings(""),
        "data": {"batch": 8},
        "stages": [
            {"name": "short", "data": {"sources": ["first.fa"]}, "optimizer": {"steps": 14}},
            {
                "name": "long",
                "data": {
                    "sources": [{"path": "first.fa", "weight": 1}, {"path": "sec*.fa", "weight": 3}],
                    "length": 64,
                },
                "optimizer": {"steps": 36, "learning_rate": 0.01, "schedule": "warmup-stable-decay"},
            },
        ],
    }


def rows(out):
    """The log without the figures that depend on the clock."""
    parsed = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in row.items() if key not in TIMED} for row in parsed]


def weights_name(model_folder):
    """It holds the weights' checksum."""
    return json.loads((model_folder / "model.json").read_text())["weights"]


def tensorboard_scalars(out, tag):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(out / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return [(event.step, event.value) for event in events.Scalars(tag)]


def padded_batch(size, length, seed=0):
    """Rows grow from a few bases to the full length, so micro-batches hold very different counts."""
    rng = np.random.default_rng(seed)
    ids = rng.integers(0, 4, (size, length)).astype(np.int32)
    ids[np.arange(length) >= np.linspace(3, length, size)[:, None]] = BASE_TOKENIZER.pad_id
    return BASE_MASKING.corrupt(ids, BASE_TOKENIZER, rng)


def at_step(step, action):
    """A progress bar that acts once `step` has been dispatched."""

    @contextlib.contextmanager
    def bar(description, total, completed):
        def advance(amount=1, note=None):
            nonlocal completed
            completed += amount
            if amount and completed == step:
                action()

        yield advance

    return bar
