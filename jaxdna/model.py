"""A model with its weights, and the two ways to get one."""

import dataclasses
import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any, Literal, overload

import jax
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PyTree

from jaxdna import presets
from jaxdna.checkpoints import load_checkpoint, save_model
from jaxdna.checkpoints.exporting import ExportOptions, export_model
from jaxdna.checkpoints.variables import random_variables
from jaxdna.data.alphabet import clean_sequence
from jaxdna.data.tokenizer import Tokenizer
from jaxdna.errors import UserError
from jaxdna.layers.execution import Execution
from jaxdna.models import architecture
from jaxdna.models.base import MaskedModel, ModelConfig
from jaxdna.models.head import Head
from jaxdna.tasks.embed import EmbedOptions, embed, embedding_width
from jaxdna.tasks.evaluate import EvaluateOptions, evaluate
from jaxdna.tasks.head_logits import head_logits, require_head
from jaxdna.tasks.logits import logits

Sequences = str | Iterable[str]
Strand = Literal["forward", "reverse", "both"]


@dataclasses.dataclass(eq=False, repr=False)
class Model:
    """A Flax module and its variables. In every method a bare string is a list of one sequence."""

    module: MaskedModel
    variables: PyTree
    head: Head | None = None
    """What fine-tuning adds. Its parameters are not among `variables`."""

    @property
    def config(self) -> Any:
        return self.module.config

    @property
    def tokenizer(self) -> Tokenizer:
        return self.module.tokenizer

    def logits(self, sequences: Sequences) -> list[np.ndarray]:
        """A (length, vocabulary) array for each sequence, in which `<mask>` is one position.

        Take the softmax over the columns `tokenizer.output_ids`.
        """
        return logits(self.module, self.variables, _clean(sequences))

    @overload
    def embed(
        self,
        sequences: Sequences,
        *,
        pool: Literal["mean", "max"] = "mean",
        layer: int | None = None,
        strand: Strand = "forward",
    ) -> np.ndarray: ...

    @overload
    def embed(
        self,
        sequences: Sequences,
        *,
        pool: Literal["none"] | None,
        layer: int | None = None,
        strand: Strand = "forward",
    ) -> list[np.ndarray]: ...

    def embed(
        self,
        sequences: Sequences,
        *,
        pool: str | None = "mean",
        layer: int | None = None,
        strand: Strand = "forward",
    ) -> np.ndarray | list[np.ndarray]:
        """An (n, width) array; with `pool="none"`, a (length, width) array for each sequence.

        `layer` counts from 0, and the default is the output of the final norm. `strand="both"`
        averages a sequence with its reverse complement. A sequence longer than the context goes
        through in overlapping windows.
        """
        settings = {"pool": "none" if pool is None else pool, "layer": layer, "strand": strand}
        options = presets.validate(EmbedOptions, settings, "embed")
        rows = list(embed(self.module, self.variables, _clean(sequences), options))
        if options.pool == "none":
            return rows
        if not rows:
            return np.zeros((0, embedding_width(self.module, self.variables, options.layer)), np.float32)
        return np.stack(rows)

    def evaluate(
        self, sequences: Sequences, *, mask_rate: float | None = None, seed: int = 0
    ) -> dict[str, Any]:
        """Masks the sequences by the model's recipe, and scores its predictions beside baselines."""
        options = presets.validate(EvaluateOptions, {"mask_rate": mask_rate, "seed": seed}, "evaluate")
        return evaluate(self.module, self.variables, _clean(sequences), options)

    def predict(self, sequences: Sequences) -> np.ndarray | list[np.ndarray]:
        """An (n, outputs) array of probabilities, or of values in regression.

        `head.config.labels` names the outputs. A per-base head gives a (length, outputs) array for
        each sequence.
        """
        head = require_head(self.head)
        rows = head_logits(self.module, self.variables, head, map(self.tokenizer.encode, _clean(sequences)))
        if head.config.task == "per-base":
            return [head.outputs(row) for row in rows]
        return head.outputs(np.array(list(rows), np.float32).reshape(-1, len(head.config.labels)))

    def save(
        self, folder: str | os.PathLike[str], *, dtype: Literal["float32", "float16"] = "float32"
    ) -> None:
        """Writes a model folder, or replaces the model in one. float16 weights load as float32."""
        save_model(folder, self.config, self.variables, self.head, dtype)

    def save_torch(
        self, target: str | os.PathLike[str], *, dtype: Literal["float32", "bfloat16"] = "float32"
    ) -> None:
        """Writes a new Hugging Face folder, or the LDARNet authors' file if `target` ends in `.pt`."""
        options = presets.validate(ExportOptions, {"dtype": dtype}, "save_torch")
        export_model(target, self.config, self.variables, options, head=self.head)

    def __repr__(self) -> str:
        parameters = sum(leaf.size for leaf in jax.tree.leaves(self.variables["params"]))
        sizes = f"{parameters:,} parameters, context {self.config.context:,}"
        head = f", a head of {len(self.head.config.labels)} outputs" if self.head else ""
        return f"<{type(self.module).__name__}: {sizes}{head}>"


def create(
    preset: str | os.PathLike[str] | ModelConfig,
    seed: int = 0,
    *,
    backend: str = "auto",
    dtype: DTypeLike = "auto",
    attention_backend: str | None = None,
) -> Model:
    """A model with random weights, from a config or the `model:` section of a preset or YAML file."""
    if isinstance(preset, ModelConfig):
        config = preset
    else:
        config = presets.model_config(presets.read(preset).get("model"), os.fspath(preset))
    module = architecture(config.architecture)(config, _execution(backend, dtype, attention_backend))
    return Model(module, random_variables(config, operator.index(seed)))


def load(
    source: str | os.PathLike[str],
    *,
    backend: str = "auto",
    dtype: DTypeLike = "auto",
    attention_backend: str | None = None,
    ignore_tensors: Sequence[str] = (),
) -> Model:
    """Opens a model folder, a run's folder, a Hugging Face folder or hub id, or an LDARNet .pt file.

    A Hugging Face folder's tensor that the model has no place for is refused, unless it matches a
    name or wildcard pattern in `ignore_tensors`.
    """
    execution = _execution(backend, dtype, attention_backend)
    config, variables, head = load_checkpoint(source, ignore_tensors)
    # Moving the arrays one by one frees each as it goes, so the model is never in memory twice.
    leaves, structure = jax.tree.flatten(variables)
    del variables
    for index, leaf in enumerate(leaves):
        leaves[index] = jax.block_until_ready(jax.device_put(leaf))
    module = architecture(config.architecture)(config, execution)
    return Model(module, jax.tree.unflatten(structure, leaves), head)


def _execution(backend: str, dtype: DTypeLike, attention_backend: str | None) -> Execution:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    settings = {"backend": backend, "dtype": name, "attention_backend": attention_backend}
    return presets.validate(Execution, settings, "the model's options")


def _clean(sequences: Sequences) -> Iterator[str]:
    if isinstance(sequences, str):
        sequences = [sequences]
    # A dict would give its keys, and a set's order would not match the result's rows.
    if not isinstance(sequences, Iterable) or isinstance(sequences, bytes | Mapping | Set):
        raise UserError(f"give the sequences as a list of strings, not as {type(sequences).__name__}")
    return (clean_sequence(text, f"sequences[{index}]") for index, text in enumerate(sequences))
