"""LDARNet's sizes, and the layout strings that describe its stacks."""

import re
from typing import Literal, Self

import pydantic
from pydantic import NonNegativeInt, PositiveInt

from jaxdna.models.base import ModelConfig
from jaxdna_kernels.ssd import MAX_TAPS


def parse_stack(layout: str) -> tuple[tuple[str, int], ...]:
    """`"m3t1"` is three BiMamba-2 layers, then one of attention. A capital adds a SwiGLU."""
    if not re.fullmatch(r"([mMtT][1-9]\d*)+", layout):
        raise ValueError(f"{layout!r} is no stack; write letters of mMtT, each with a count, as in 'm3t1'")
    return tuple((letter, int(count)) for letter, count in re.findall(r"(\D)(\d+)", layout))


def _freeze(layout: object) -> tuple:
    match layout:
        case [str() as innermost]:
            parse_stack(innermost)
            return (innermost,)
        case [str() as encoder, inner, str() as decoder]:
            parse_stack(encoder), parse_stack(decoder)
            return encoder, _freeze(inner), decoder
    raise ValueError(
        f"{layout!r} is no stage; write [stack] or [encoder, stage, decoder], as in [m3t1, [M6], m3]"
    )


class LDARNetConfig(ModelConfig):
    """Fields that are tuples have one entry for each stage, from the outermost in."""

    architecture: Literal["ldarnet"] = "ldarnet"
    layout: tuple
    widths: tuple[PositiveInt, ...]
    feed_forward_widths: tuple[NonNegativeInt, ...]
    """Rounded up to a multiple of 128."""
    attention_heads: tuple[NonNegativeInt, ...]
    rotary_widths: tuple[NonNegativeInt, ...]
    attention_radii: tuple[NonNegativeInt | None, ...]
    state_size: PositiveInt = 128
    conv_taps: int = pydantic.Field(4, ge=1, le=MAX_TAPS)
    expand: PositiveInt = 2
    mamba_head_width: PositiveInt = 64
    compression: float = pydantic.Field(4.0, gt=1)
    """The number of positions for each chunk that a stage aims at."""
    boundaries: Literal["learned", "fixed"] = "learned"
    """`fixed` puts a regular grid in place of the router."""
    fold: PositiveInt = 1
    """The bases that share a position, each with its own part of the width. For a layout of one stack."""
    groove_sizes: tuple[PositiveInt, ...] = ()
    """The odd sizes of TrinityDNA's Groove Fusion, to apply to the embedded bases."""
    initial_std: float = pydantic.Field(0.02, gt=0)
    """Of the layers' projections."""
    embedding_std: float = pydantic.Field(0.02, gt=0)

    _freeze_layout = pydantic.field_validator("layout", mode="before")(_freeze)

    @property
    def stages(self) -> tuple[tuple[str, ...], ...]:
        """Each stage's stacks: an encoder and a decoder, or the innermost one alone."""
        layout, stages = self.layout, []
        while len(layout) == 3:
            stages.append((layout[0], layout[2]))
            layout = layout[1]
        return (*stages, layout)

    def letters(self, stage: int) -> str:
        """One letter for each of a stage's own layers."""
        return "".join(letter * count for stack in self.stages[stage] for letter, count in parse_stack(stack))

    def feed_forward_width(self, stage: int) -> int:
        return -(-self.feed_forward_widths[stage] // 128) * 128

    @pydantic.model_validator(mode="after")
    def _check_stages(self) -> Self:
        for key in ("widths", "feed_forward_widths", "attention_heads", "rotary_widths", "attention_radii"):
            if len(getattr(self, key)) != len(self.stages):
                raise ValueError(f"{key} needs {len(self.stages)} entries, one for each stage of the layout")
        if list(self.widths) != sorted(self.widths):
            raise ValueError("widths must not shrink from one stage to the next")
        if self.boundaries == "fixed" and not self.compression.is_integer():
            raise ValueError("fixed boundaries need a whole number as the compression")
        if self.fold > 1 and (len(self.stages) > 1 or self.widths[0] % self.fold):
            raise ValueError("fold needs a layout of one stack, as in [M4], and must divide its width")
        if len({size for size in self.groove_sizes if size % 2}) < len(self.groove_sizes):
            raise ValueError("groove_sizes must be odd, and differ")
        for stage, (width, heads) in enumerate(zip(self.widths, self.attention_heads, strict=True)):
            letters, rotary = self.letters(stage), self.rotary_widths[stage]
            if "m" in letters.lower() and self.expand * width % self.mamba_head_width:
                raise ValueError(f"expand times widths[{stage}] must be a multiple of mamba_head_width")
            if not letters.islower() and not self.feed_forward_widths[stage]:
                raise ValueError(f"feed_forward_widths[{stage}] is 0, but that stage has capital letters")
            if "t" in letters.lower() and (not heads or width % heads):
                raise ValueError(f"attention_heads[{stage}] must divide widths[{stage}]")
            if "t" in letters.lower() and (rotary % 2 or rotary > width // heads):
                raise ValueError(f"rotary_widths[{stage}] must be even and at most a head's {width // heads}")
        return self
