"""Finding a model on the Hugging Face hub, or in the hub's local cache."""

import re
from pathlib import Path

from jaxdna.errors import UserError

_HUB_ID = re.compile(r"(?P<repository>(?P<owner>\w[\w-]*)/\w[\w.-]*)(@(?P<revision>\S+))?", re.ASCII)
_FILE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".json", ".safetensors", ".yaml")
# The first kind of weights that a repository holds is the only one fetched. Its code never is.
_WEIGHTS = ("*.safetensors", "pytorch_model*.bin", "*.pt")


def is_hub_id(source: object) -> bool:
    """Whether a source that does not exist reads as `owner/name` rather than as a mistyped path."""
    parts = _HUB_ID.fullmatch(source) if isinstance(source, str) else None
    return bool(parts and not Path(parts["owner"]).exists() and not parts[0].endswith(_FILE_SUFFIXES))


def fetch(hub_id: str) -> Path:
    """The cached folder of `owner/name` or `owner/name@revision`, downloaded if need be."""
    import huggingface_hub
    from huggingface_hub import errors

    repository, _, revision = hub_id.partition("@")
    try:
        for weights in _WEIGHTS:
            folder = Path(
                huggingface_hub.snapshot_download(
                    repository,
                    revision=revision or None,
                    allow_patterns=["config.json", "model.json", "*.index.json", weights],
                    ignore_patterns="*/*",
                    # Otherwise some versions ask the hub for a commit's files even when offline.
                    local_files_only=huggingface_hub.constants.HF_HUB_OFFLINE,
                )
            )
            if any(folder.glob(weights)):
                return folder
    except errors.GatedRepoError:
        cause = "the Hugging Face hub restricts it; accept its terms there and run `hf auth login`"
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        cause = (
            "the Hugging Face hub has no such model; check the name, and run `hf auth login` if it is private"
        )
    except (errors.LocalEntryNotFoundError, errors.HfHubHTTPError, errors.OfflineModeIsEnabled):
        cause = "the Hugging Face hub is out of reach and its cache lacks it; check the name and network"
    else:
        cause = f"the Hugging Face model of that name holds no weights ({', '.join(_WEIGHTS)})"
    raise UserError(f"{hub_id} does not exist as a path, and {cause}")
