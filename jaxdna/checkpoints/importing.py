"""Reading any of the models from a Hugging Face folder. No code in the folder is ever run."""

import fnmatch
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdna.checkpoints import torch_head
from jaxdna.checkpoints.checkpoint import Checkpoint
from jaxdna.checkpoints.conversion import identify, read_extras
from jaxdna.checkpoints.hugging_face import CONFIG, read_json_object, stored_tensors
from jaxdna.checkpoints.variables import abstract_variables, first_few, flatten
from jaxdna.errors import UserError


def read_checkpoint(folder: Path, ignore_tensors: Sequence[str] = ()) -> Checkpoint:
    """A tensor that the model has no place for is refused, unless it matches one of `ignore_tensors`."""
    where, theirs = str(folder / CONFIG), read_json_object(folder / CONFIG)
    conversion, extras = identify(theirs, where), read_extras(theirs, where)
    config = conversion.config_from_torch(theirs, where)
    tensors = stored_tensors(folder)
    choose_table = conversion.table_for_names
    table = choose_table(config, tensors.keys()) if choose_table else conversion.name_table(config)
    known = {name for entry in table.entries for name in entry.names}
    patterns = [ignore_tensors] if isinstance(ignore_tensors, str) else ignore_tensors
    ignored = {name for pattern in patterns for name in fnmatch.filter(tensors, pattern)} - known
    tensors = {name: tensor for name, tensor in tensors.items() if name not in ignored}
    head_names = {torch_head.WEIGHT, torch_head.BIAS}
    of_head = {name: tensors.pop(name) for name in head_names} if head_names <= tensors.keys() else None
    # Where tensors are missing too, the config is at fault, and the table says so.
    if known < tensors.keys():
        unknown = sorted(tensors.keys() - known)
        named = first_few(unknown)
        raise UserError(
            f"{folder} holds tensors that {conversion.title} has no place for: {named}. "
            f"If the model does not need them, jaxdna.load(folder, ignore_tensors=[{unknown[0]!r}, ...]) or "
            "`jaxdna convert --to jax --ignore-tensor NAME` leaves them out (wildcards work)"
        )
    variables = table.from_torch(tensors, abstract_variables(config), str(folder))
    leaves = flatten(variables)
    _restore({path: leaves[path] for path in table.ours_only & extras.keys()}, extras, where)
    head = torch_head.read_head(theirs, of_head, variables, where) if of_head else None
    return Checkpoint(config, variables, head)


def _restore(leaves: Mapping[str, np.ndarray], extras: Mapping[str, Any], where: str) -> None:
    """Fills the variables that PyTorch has no tensor for, which an export keeps in its config."""
    for path, leaf in leaves.items():
        try:
            leaf[...] = np.reshape(extras[path], leaf.shape)
        except (TypeError, ValueError):
            raise UserError(f"{where}: {path} should be {leaf.shape} numbers; delete that key") from None
