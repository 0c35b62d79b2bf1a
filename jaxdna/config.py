"""The base of every config: frozen, typed, and strict about its keys."""

import difflib
from typing import Any

import pydantic


class Config(pydantic.BaseModel):
    """A frozen, hashable group of settings. Use tuples, not lists, in fields."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                nearest = difflib.get_close_matches(str(key), cls.model_fields, n=1, cutoff=0)
                raise ValueError(f"unknown key {key!r}; did you mean {nearest[0]!r}?")
        return values
