"""What to pre-train on."""

import os
from typing import Any, Self

import pydantic

from jaxdna.config import Config


class Source(Config):
    """Sequences that are shuffled together. A bare path stands for a source with nothing else set."""

    path: str
    """A file, a folder, a glob or a store."""
    weight: float | None = pydantic.Field(default=None, gt=0)
    """Its share of the training windows, relative to the others. Without weights, sizes decide."""
    bed: str | None = None
    """Keeps only these intervals. If column 4 is train, valid or test, that is the split."""
    column: str | None = None
    """The Parquet column with the bases, if its name is not a usual one."""

    @pydantic.field_validator("path", "bed", mode="before")
    @classmethod
    def _accept_path_objects(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class DataConfig(Config):
    sources: tuple[Source, ...] = ()
    """With none, the embedded genome of E. coli."""
    length: int = pydantic.Field(default=4096, gt=0, le=1 << 24)
    """Bases in a window."""
    held_out: float = pydantic.Field(default=0.05, ge=0, lt=1)
    """The share of each source that is kept from training, unless its BED file has `valid` rows."""
    min_gap: int = pydantic.Field(default=50, gt=0)
    """A run of this many N is a gap, which windows skip. Shorter runs stay in the windows."""

    @pydantic.field_validator("sources", mode="before")
    @classmethod
    def _accept_bare_paths(cls, value: Any) -> Any:
        sources = value if isinstance(value, list | tuple) else [value]
        return [{"path": source} if isinstance(source, str | os.PathLike) else source for source in sources]

    @pydantic.model_validator(mode="after")
    def _weigh_all_or_none(self) -> Self:
        unweighted = [source.path for source in self.sources if source.weight is None]
        if 0 < len(unweighted) < len(self.sources):
            raise ValueError(f"the source {unweighted[0]} has no weight; give every source one, or none")
        return self
