"""Writing a model for PyTorch. A Hugging Face folder is written without torch or transformers."""

import ast
import json
import os
from collections.abc import Callable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree
from pydantic import PositiveFloat

from jaxdna.atomic import check_vacant, whole_folder
from jaxdna.checkpoints import ldarnet
from jaxdna.checkpoints.checkpoint import check_head
from jaxdna.checkpoints.conversion import EXTRAS, VERSION, VERSION_WITH_HEAD, conversion
from jaxdna.checkpoints.hugging_face import CONFIG, INDEX, WEIGHTS, write_tensors
from jaxdna.checkpoints.model_card import model_card
from jaxdna.checkpoints.name_table import Entry, NameTable
from jaxdna.checkpoints.tokenizer_files import tokenizer_files
from jaxdna.checkpoints.torch_head import auto_class, head_settings, head_tensors
from jaxdna.checkpoints.variables import abstract_variables, check_shapes, flatten
from jaxdna.config import Config
from jaxdna.errors import UserError
from jaxdna.models import architecture
from jaxdna.models.base import ModelConfig
from jaxdna.models.head import Head
from jaxdna.models.ldarnet_config import LDARNetConfig

OnProgress = Callable[[int, int], None]
"""Receives the bytes written so far, and their total."""


class ExportOptions(Config):
    format: Literal["auto", "hf", "pt"] = "auto"
    """A Hugging Face folder or the LDARNet authors' file; `auto` goes by the target's suffix."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    shard_megabytes: PositiveFloat = 1000

    def destination(self, target: str | os.PathLike[str]) -> Path:
        """The folder or the .pt file to write, which must not replace anything."""
        path = Path(target).expanduser()
        if path.suffix != ".pt":
            check_vacant(path)
            return path / "model.pt" if self.format == "pt" else path
        if self.format == "hf":
            raise UserError(f"{path} names a .pt file, but the format hf is a folder; change one of the two")
        if path.exists():
            raise UserError(f"{path} exists, and is left as it is; delete it, or choose another name")
        return path


def export_model(
    target: str | os.PathLike[str],
    config: ModelConfig,
    variables: PyTree,
    options: ExportOptions,
    on_progress: OnProgress | None = None,
    head: Head | None = None,
) -> Path:
    """Returns the folder or the file, which appears whole or not at all."""
    destination = options.destination(target)
    check_shapes(flatten(variables), flatten(abstract_variables(config)), f"cannot export to {destination}")
    variables = jax.device_get(variables)
    if head:
        check_head(head, variables, f"cannot export to {destination}")
    if destination.suffix == ".pt":
        if not isinstance(config, LDARNetConfig):
            title = conversion(config.architecture).title
            raise UserError(f"only LDARNet has a .pt format; write {title} to a Hugging Face folder")
        if head:
            raise UserError("the authors' .pt format has no place for a head; write a Hugging Face folder")
        ldarnet.write_checkpoint(destination, config, variables, options.dtype)
        return destination

    table, leaves = conversion(config.architecture).name_table(config), flatten(variables)
    settings: dict[str, Any] = torch_settings(config, head) | {"dtype": options.dtype}
    settings[EXTRAS] |= {path: leaves[path].tolist() for path in table.ours_only}
    parameters = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    tokenizer = architecture(config.architecture).tokenizer
    with whole_folder(destination, last=CONFIG) as folder:
        index = _write_weights(folder, table, variables, head_tensors(head), options, on_progress)
        documents = {CONFIG: settings, **index, **tokenizer_files(tokenizer, config.context)}
        texts = {name: json.dumps(content, indent=2) + "\n" for name, content in documents.items()}
        texts["README.md"] = model_card(conversion(config.architecture).title, parameters, settings, head)
        for name, text in (texts | dict(_modelling_code(config.architecture))).items():
            (folder / name).write_text(text, encoding="utf-8")
    return destination


def torch_settings(config: ModelConfig, head: Head | None = None) -> dict[str, Any]:
    """The content of `config.json`."""
    chosen, tokenizer = conversion(config.architecture), architecture(config.architecture).tokenizer
    return {
        "model_type": chosen.model_type,
        "architectures": [chosen.classes[auto_class(head)]],
        "auto_map": {auto: f"modeling_{config.architecture}.{name}" for auto, name in chosen.classes.items()},
        **chosen.config_to_torch(config),
        "mask_token_id": tokenizer.mask_id,
        "output_token_ids": list(tokenizer.output_ids),
        "tie_word_embeddings": False,
        **(head_settings(head.config, tokenizer) if head else {}),
        EXTRAS: {"version": VERSION_WITH_HEAD if head else VERSION},
    }


def _modelling_code(name: str) -> Iterator[tuple[str, str]]:
    """The architecture's file and those that it imports, each with its text."""
    package, main = resources.files("jaxdna.torch_models"), f"modeling_{name}.py"
    statements = ast.parse(package.joinpath(main).read_bytes()).body
    imported = [f"{node.module}.py" for node in statements if isinstance(node, ast.ImportFrom) and node.level]
    return ((file, package.joinpath(file).read_text(encoding="utf-8")) for file in (main, *imported))


def _write_weights(
    folder: Path,
    table: NameTable,
    variables: PyTree,
    head: dict[str, np.ndarray],
    options: ExportOptions,
    on_progress: OnProgress | None,
) -> dict[str, Any]:
    """Holds one shard in memory at a time. Returns the index of the shards by its file's name, if any."""
    shapes = table.torch_shapes(variables)
    # bfloat16 would round the experts' biases, which are no parameters, enough to change the routing.
    types = {
        name: jnp.dtype(options.dtype if entry.paths[0].startswith("params/") else "float32")
        for entry in table.entries
        for name in entry.names
    }
    sizes = {name: shapes[name].size * dtype.itemsize for name, dtype in types.items()}
    shards, total = _shards(table, sizes, options.shard_megabytes * 1e6), sum(sizes.values())
    weight_map: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = WEIGHTS if len(shards) == 1 else f"model-{number:05}-of-{len(shards):05}.safetensors"
        tensors = {name: x.astype(jnp.dtype(options.dtype)) for name, x in head.items() if number == 1}
        for entry in shard:
            for name, tensor in NameTable([entry]).to_torch(variables).items():
                tensors[name] = tensor.astype(types[name], copy=False)
        write_tensors(tensors, folder / file, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, file)
        if on_progress:
            on_progress(sum(sizes.get(name, 0) for name in weight_map), total)
    return {INDEX: {"metadata": {"total_size": total}, "weight_map": weight_map}} if len(shards) > 1 else {}


def _shards(table: NameTable, sizes: Mapping[str, int], limit: float) -> list[list[Entry]]:
    shards: list[list[Entry]] = []
    room = 0.0
    for entry in table.entries:
        size = sum(sizes[name] for name in entry.names)
        if size > room:
            shards.append([])
            room = limit
        shards[-1].append(entry)
        room -= size
    return shards
