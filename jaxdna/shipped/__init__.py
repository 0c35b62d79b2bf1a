"""The trained models that come with the package: a model folder and a card for each."""

from pathlib import Path


def shipped_models() -> dict[str, Path]:
    """Each model's folder, by its name."""
    return {file.parent.name: file.parent for file in sorted(Path(__file__).parent.glob("*/model.json"))}
