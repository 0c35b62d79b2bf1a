"""What `python -m benchmarks` can run. A piece is one shape of one kernel or model, on one kind of device."""

import fnmatch
from collections.abc import Sequence
from typing import Any, NamedTuple

OURS = "jaxdna"
"""The contender that the others are checked against. Names that merely start with it are ours too."""
TRAINING, INFERENCE = "training step", "inference"
FORWARD, BOTH = "forward", "forward and backward"


class Piece(NamedTuple):
    module: str
    """The module of this package whose `contest(**shape)` sets it up."""
    shape: dict[str, Any]
    fills_the_card: bool = False
    """Its contenders then take turns, and JAX and PyTorch run in processes of their own."""

    @property
    def shares(self) -> tuple[str, ...]:
        """What each of its processes runs: our side of one pass, the peers, or everything."""
        return (TRAINING, "peers", INFERENCE) if self.fills_the_card else ("all",)


def _attention(batch: int, length: int, heads: int, head_size: int, *radii: int) -> Piece:
    shape = {"batch": batch, "length": length, "heads": heads, "head_size": head_size, "radii": radii}
    return Piece("attention", shape)


def _model(preset: str, batch: int, length: int, large: bool = False) -> Piece:
    """A large preset's update takes dozens of micro-batches; four make the optimiser's share small too."""
    shape = {"preset": preset, "batch": batch, "length": length, "micro_batches": 4 if large else 1}
    return Piece("whole_model", shape, fills_the_card=large)


_WINDOWS = (64, 256, 1024, 4096)
# (batch, length) of the short input and of the long one. A tiny preset's short input is its own batch.
_CPU_INPUTS = {
    "ldarnet-tiny": ((8, 256), (1, 4096)),
    "trinity-tiny": ((32, 64), (1, 4096)),
    "hybridmoe-tiny": ((32, 64), (1, 2048)),
    "ldarnet-2m": ((4, 256), (1, 4096)),
    "trinity-6m": ((2, 256), (1, 2048)),
    "hybridmoe-50m": ((2, 256), (1, 2048)),
}

# The slowest to compile come first.
PIECES = {
    "gpu/ldarnet-110m": _model("ldarnet-110m", 16, 4096, large=True),
    "gpu/hybridmoe-1.2b": _model("hybridmoe-1.2b", 2, 8192, large=True),
    "gpu/trinity-1b": _model("trinity-1b", 1, 8192, large=True),
    "gpu/attention-multi-window": _attention(4, 8192, 16, 128, *_WINDOWS),
    "gpu/attention-head-256": _attention(2, 8192, 8, 256),
    "gpu/attention-head-32": _attention(32, 4096, 16, 32, 1023),
    # LDARNet-110M's inner stack sees a quarter of the bases.
    "gpu/ssd-outer": Piece("ssd", {"batch": 32, "length": 4096, "heads": 16}),
    "gpu/ssd-inner": Piece("ssd", {"batch": 32, "length": 1024, "heads": 24}),
    "gpu/experts": Piece("experts", {"tokens": 32768}),
    "gpu/grouped-matmuls": Piece("grouped_matmuls", {"tokens": 32768}),
    "cpu/bimamba": Piece("mamba_layer", {"width": 512, "length": 4096}),
    "cpu/attention-multi-window": _attention(1, 4096, 4, 64, *_WINDOWS),
    "cpu/experts": Piece("experts", {"tokens": 2048}),
    **{
        f"cpu/{preset}-{size}": _model(preset, *shape)
        for preset, shapes in _CPU_INPUTS.items()
        for size, shape in zip(("short", "long"), shapes, strict=True)
    },
}


def select(patterns: Sequence[str]) -> list[str]:
    """The pieces whose names start with one of the patterns, which may hold wildcards."""
    chosen = []
    for pattern in patterns:
        if not (found := fnmatch.filter(PIECES, f"{pattern}*")):
            raise LookupError(f"no piece starts with {pattern!r}; the pieces are {', '.join(PIECES)}")
        chosen += found
    return list(dict.fromkeys(chosen))
