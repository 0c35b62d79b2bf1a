import hypothesis
import pytest
from hypothesis import strategies as st

from jaxdna import presets
from jaxdna.data.corpus import open_corpora
from jaxdna.errors import UserError
from jaxdna_train.overrides import parse_assignments, parse_config, with_overrides
from tests.train import runs


def configure(sections, *assignments, **options):
    return parse_config(with_overrides(sections, parse_assignments(assignments)), "my.yaml", **options)


@pytest.mark.parametrize("name", presets.names())
def test_every_shipped_config_is_valid(name):
    config = parse_config(presets.read(name), name)
    assert name.startswith((config.model.architecture, "jaxdna-"))
    assert all("steps" in stage.optimizer.model_fields_set for stage in config.plan)


def test_the_evolutionary_recipe_takes_the_1b_model_to_the_papers_length():
    assert presets.read("trinity-evolutionary")["model"] == presets.read("trinity-1b")["model"]
    plan = parse_config(presets.read("trinity-evolutionary"), "").plan
    assert (plan[0].name, plan[0].data.length, plan[-1].data.length) == ("prokaryotes", 8192, 102_400)


@pytest.mark.slow
def test_the_small_recipe_finds_its_data_in_a_folder_of_real_genomes(real_data):
    plan = parse_config(presets.read("trinity-evolutionary-small"), "", data=[real_data]).plan
    first, second = open_corpora([stage.data.for_corpus() for stage in plan])
    assert second.shares == pytest.approx([0.8, 0.2])
    assert second.summary()["training_bases"] > first.summary()["training_bases"] > 50_000_000


def test_values_are_read_as_people_type_them():
    config = configure(
        runs.settings("a.fa") | {"log": None},
        "optimizer.learning_rate=1e-3",
        "optimizer.steps=1e4",
        "optimizer.betas=[0.8, 0.99]",
        "execution.remat = yes",
        "data.batch=1_024",
    )
    assert (config.optimizer.learning_rate, config.steps, config.optimizer.betas) == (
        1e-3,
        10_000,
        (0.8, 0.99),
    )
    assert (config.execution.remat, config.data.batch) == (True, 1024)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("optimizer.lerning_rate=1", "optimizer: unknown key 'lerning_rate'; did you mean 'learning_rate'"),
        ("optimiser.steps=1", "did you mean 'optimizer'"),
        ("model.widht=4", "did you mean 'width'"),
        ("optimizer.learning_rate=5e4", "optimizer.learning_rate: .* less than or equal to 1"),
        ("optimizer.learning_rate=.nan", "optimizer.learning_rate"),
        ("data.batch=0", "data.batch: .* greater than 0"),
        ("data.batch.size=3", "single value"),
        ("data.batch", "write KEY=VALUE"),
        ("data.batch=[", "invalid YAML"),
        ("stages.lnog.data.batch=3", "did you mean 'long'"),
        ("stages.long.name=short", "same name"),
        ("stages.long.name=../elsewhere", "stages.1.name"),
        ("stages.long.data.lenght=3", "stages.1.data: unknown key 'lenght'"),
    ],
)
def test_a_mistake_gets_one_message(assignment, message):
    with pytest.raises(UserError, match=message) as caught:
        configure(runs.staged_settings(), assignment)
    assert "\n" not in str(caught.value)


def test_stages_inherit_what_they_leave_out():
    short, long = configure(runs.staged_settings(), "model.context=48").plan
    assert (short.data.length, long.data.length) == (48, 64)
    assert (short.optimizer.learning_rate, long.optimizer.learning_rate) == (0.05, 0.01)
    assert short.data.batch == long.data.batch == 8


def test_a_plain_key_holds_for_every_stage_unless_a_stages_own_is_set():
    plan = configure(runs.staged_settings(), "stages.short.data.length=8", "data.length=16").plan
    assert [stage.data.length for stage in plan] == [8, 16]


def test_setting_one_stage_leaves_alone_another_that_shares_its_anchor():
    text = "stages: [{name: a, data: &shared {batch: 4}}, {name: b, data: *shared}]"
    plan = configure(runs.settings("a.fa") | presets.parse(text, ""), "stages.b.data.batch=2").plan
    assert [stage.data.batch for stage in plan] == [4, 2]


@hypothesis.settings(max_examples=30)
@hypothesis.given(st.lists(st.integers(1, 10**5), min_size=1, max_size=5), st.integers(5, 10**5))
def test_steps_are_shared_in_proportion(lengths, steps):
    stages = [{"name": f"s{index}", "optimizer": {"steps": n}} for index, n in enumerate(lengths)]
    config = configure(runs.settings("a.fa") | {"stages": stages}, steps=steps)
    assert config.steps == steps
    for stage, length in zip(config.plan, lengths, strict=True):
        assert abs(stage.optimizer.steps - steps * length / sum(lengths)) <= len(lengths)


def test_data_replaces_sources_or_locates_those_of_stages(tmp_path):
    plain = configure(runs.settings("a.fa"), data=["b.fa", "c.fa"])
    assert [source.path for source in plain.data.for_corpus().sources] == ["b.fa", "c.fa"]
    staged = configure(runs.staged_settings(), data=[tmp_path])
    assert staged.plan[0].data.for_corpus().sources[0].path == str(tmp_path / "first.fa")
    with pytest.raises(UserError, match="the one folder"):
        configure(runs.staged_settings(), data=["b.fa"])
