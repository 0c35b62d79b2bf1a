from tests.cli.conftest import jaxdna_command

__all__ = ["jaxdna_command"]
