import logging

import pytest

from jaxdna.cli import main


@pytest.fixture
def jaxdna_command(capsys, monkeypatch, tmp_path):
    """Runs a command in this process, in an empty folder. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", "")
    for package in ("jaxdna", "jaxdna_kernels", "jaxdna_train"):
        logger = logging.getLogger(package)
        for setting in ("handlers", "level", "propagate"):
            monkeypatch.setattr(logger, setting, getattr(logger, setting))

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return stopped.value.code, *capsys.readouterr()

    return run
