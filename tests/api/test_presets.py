import pytest

from jaxdna import presets
from jaxdna.errors import UserError

TRINITY = {"architecture": "trinity", "layers": 1, "width": 8, "heads": 4, "feed_forward_width": 8}


@pytest.mark.parametrize(
    ("name", "sizes"),
    [("ldarnet", "tiny 2m 110m"), ("trinity", "tiny 6m 1b"), ("hybridmoe", "tiny 50m 1.2b")],
)
def test_each_preset_describes_its_architecture(name, sizes):
    for preset in (f"{name}-{size}" for size in sizes.split()):
        assert presets.model_config(presets.read(preset)["model"], preset).architecture == name


def test_a_file_from_windows_with_exponents_is_read(tmp_path):
    file = tmp_path / "run.yaml"
    file.write_bytes(b"\xef\xbb\xbfa:\r\n  rate: 1e-3\r\n  steps: 2E4\r\n  name: 1e\r\n")
    assert presets.read(file) == {"a": {"rate": 0.001, "steps": 20000, "name": "1e"}}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a: 1\nb: [2\nc: 3", r"run.yaml, line 3: invalid YAML"),
        (b"a:\n  b: 1\n  b: 2", r"line 3: .*'b' is set twice"),
        (b"a: !!python/object/apply:os.getcwd []", "line 1: invalid YAML"),
        (b"\x1f\x8b\x08\xff", "not UTF-8"),
        (b"", "holds no settings"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, content, message):
    (tmp_path / "run.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        presets.read(tmp_path / "run.yaml")


def test_a_mistyped_preset_gets_the_nearest():
    with pytest.raises(UserError, match="did you mean ldarnet-tiny"):
        presets.read("ldarnet_tiny")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (None, "set model.architecture to one of ldarnet"),
        ({"architecture": "bert"}, "not 'bert'"),
        (TRINITY | {"widht": 8}, "^here: model: unknown key 'widht'; did you mean 'width'"),
        (TRINITY | {"width": "wide", "layers": 0}, r"model\.layers: .*not 0; model\.width: .*not 'wide'"),
    ],
)
def test_wrong_settings_give_one_error_with_their_keys(values, message):
    with pytest.raises(UserError, match=message):
        presets.model_config(values, "here")
