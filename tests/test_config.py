import codecs
import random
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from raytune_reg import UserError
from raytune_reg.config import files
from raytune_reg.config.loading import load_space

DATA = {"data.path": "photos"}
EITHER = """
methods:
  choice:
    - constraint: {radius: {loguniform: [0.1, 1]}}
    - constraint: {radius: {uniform: [5, 9]}, norm: mars}
    - sefar: {}
"""


def load(tmp_path, text, **overrides):
    path = tmp_path / "space.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_space(path, DATA | overrides)


def draws(space, count=60):
    rng = random.Random(0)
    return [space.draw(lambda dimension: dimension.at(rng.random())) for _ in range(count)]


@pytest.mark.parametrize("name", files.shipped("space"))
def test_a_drawn_config_survives_being_written_and_read(name):
    for point in draws(load_space(name, DATA), 5):
        text = files.dump_yaml(point.config().training_tree())
        again = load_space(files.parse_yaml(text, "best.yaml"), {})
        assert not again.dimensions
        assert again.default.training_tree() == point.config().training_tree()


def test_regsl_is_the_grid_of_the_paper():
    space = load_space("regsl", DATA)
    drawn = [point.config().methods for point in draws(space, 200)]
    assert (space.default.search.trials, space.default.train.epochs, space.default.train.lr) == (20, 30, 1e-4)
    assert {m["self_labeling"].reweight_epoch for m in drawn} == {3, 5, 8, 10, 13}
    assert {m["self_labeling"].correct_epoch for m in drawn} == {5, 8, 10, 13, 15}
    assert {m["self_labeling"].temperature for m in drawn} == {1, 1.5, 2, 3}
    assert all(0.05 <= m["constraint"].radius <= 10 and 1 <= m["constraint"].growth <= 5 for m in drawn)


def test_keys_under_a_choice_exist_only_in_their_option(tmp_path):
    seen = set()
    for point in draws(load(tmp_path, EITHER)):
        constraint = point.config().methods.get("constraint")
        seen.add(constraint and constraint.norm)
        assert ("methods.constraint.radius" in point.searched) == bool(constraint)
        assert not constraint or (constraint.radius >= 5) == (constraint.norm == "mars")
    assert seen == {"frobenius", "mars", None}


def test_an_override_pins_a_key_in_the_options_that_have_its_method(tmp_path):
    space = load(tmp_path, EITHER, **{"methods.constraint.radius": 3})
    assert space.searched_keys == ["methods"]
    radii = {getattr(point.config().methods.get("constraint"), "radius", None) for point in draws(space)}
    assert radii == {3, None}


def test_set_takes_distributions_and_switches_methods_off():
    assignments = ["train.lr={loguniform: [1e-5, 1e-3]}", "methods.constraint=null", "methods.self_labeling=off"]
    space = load_space("regsl", DATA | files.parse_assignments(assignments))
    assert space.searched_keys == ["train.lr"]
    assert space.default.methods == {}


@pytest.mark.parametrize(
    ("distribution", "default"),
    [
        ("{loguniform: [1e-5, 1e-1]}", 1e-4),
        ("{loguniform: [1e-3, 1e-1]}", 1e-2),
        ("{uniform: [0.1, 0.5], default: 0.2}", 0.2),
        ("{choice: [0.1, 1e-4]}", 1e-4),
        ("{choice: [0.1, 0.2]}", 0.1),
    ],
)
def test_the_default_is_the_stated_one_or_the_usual_one_or_central(tmp_path, distribution, default):
    assert load(tmp_path, f"train: {{lr: {distribution}}}").default.train.lr == pytest.approx(default)


def test_a_bare_method_is_on(tmp_path):
    assert list(load(tmp_path, "train:\nmethods:\n  sefar:\n  constraint: null\n").default.methods) == ["sefar"]


@pytest.mark.parametrize("encode", [str.encode, lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.encode("utf-16")])
def test_files_from_windows_read_alike(tmp_path, encode):
    config = load(
        tmp_path, encode("# γ\r\ntrain:\r\n  lr: 3e-4\r\n  optimizer: AdamW\r\n  augment: {flip: no}\r\n")
    ).default
    assert (config.train.lr, config.train.optimizer, config.train.augment.flip) == (3e-4, "adamw", False)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10m", 600), ("2h", 7200), ("1h 30min", 5400), (45, 45)])
def test_time_budgets(text, seconds):
    assert load_space({}, DATA | {"search.time_budget": text}).default.search.time_budget == seconds


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epohcs: 3}", r"space.yaml: train.epohcs: unknown key. Did you mean 'epochs'"),
        ("epochs: 3", "Did you mean 'train.epochs'"),
        ("methods: {sefra: {}}", "methods.sefra: unknown method. Did you mean 'sefar'"),
        ("methods: {choice: [{}, {sefar: {sparcity: 0.1}}]}", "methods.sefar.sparcity.*'sparsity'"),
        ("train: {lr: {logunifrom: [1, 2]}}", "train.lr.*Did you mean 'loguniform'"),
        ("train: {lr: {loguniform: [0, 1]}}", "train.lr: loguniform needs 0 < low"),
        ("train: {lr: {uniform: [1, 2], default: 3}}", "train.lr: the default 3 is not in the range"),
        ("train: {epochs: {uniform: [1, 5]}}", "train.epochs: should be a valid integer"),
        ("train: {epochs: true}", "train.epochs: should be a number"),
        ("train: {lr: }", "train.lr: has no value"),
        ("methods: {sefar: {sparsity: {uniform: [0.5, 1.5]}}}", "methods.sefar.sparsity: should be less than 1"),
        ("methods: {constraint: {radius: [1, 2]}}", "methods.constraint.radius: .*4"),
        ("methods: {gce: {}, sce: {}}", "gce and sce cannot be combined, because both decide the loss"),
        ("methods: {dac: {}, label_smoothing: {}}", "dac and label_smoothing cannot be combined"),
        ("methods: {sat: {}, self_labeling: {}}", "sat and self_labeling cannot be combined"),
        ("methods: {os.path: {}}", "unknown method"),
        ("search: {stages: [methods.sefar]}", "search.stages: nothing is searched"),
        ("data: {val_fraction: {choice: [0.1, 0.2]}}", "data.val_fraction: cannot be searched"),
        ("search: {time_budget: soon}", "search.time_budget: should be a time"),
        ("train:\n  lr: 1\n  lr: 2", "line 3.*duplicate key"),
        ("train: [", "not valid YAML"),
        ("train: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("train: &a [*a]", "nested at most"),
        ("- 1", "should hold the sections"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)


def test_an_unknown_space_suggests_a_shipped_one():
    with pytest.raises(UserError, match="Did you mean 'regsl'"):
        load_space("regls", {})


WORDS = st.sampled_from(
    "data model train methods search lr epochs name path constraint radius sefar choice uniform int default".split()
)
TREES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS | st.integers(0, 1), inner, max_size=2),
)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.dictionaries(st.sampled_from(["data", "model", "train", "methods", "search"]), TREES, max_size=2))
def test_any_tree_gives_a_config_or_a_user_error(tree):
    try:
        assert load_space(tree, {"train.epochs": 7}).default.train.epochs == 7
    except UserError as error:
        assert str(error)


PIECES = [
    *"data model train methods search path lr epochs choice uniform default sefar finish plan starts".split(),
    *[
        ": ",
        "\n",
        "\n  ",
        "- ",
        "{",
        "}",
        "[",
        "]",
        ", ",
        "&a ",
        "*a ",
        "<<: ",
        "? ",
        "!!set ",
        "!!binary ",
        "!x ",
        "|",
        "---",
    ],
    *[
        "1",
        "1e-4",
        "007",
        "0x",
        ".nan",
        "~",
        "~x",
        "no",
        "2027-01-02",
        '"',
        "'",
        "\\U",
        "FFFFFFFF",
        "%YAML 1.3",
        "\t",
        "\0",
        "é",
    ],
]


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(
    st.sampled_from(["", "train: {lr: ", "data:\n  path: ", "search:\n  "]),
    st.lists(st.sampled_from(PIECES), max_size=12),
)
def test_any_yaml_gives_a_config_or_a_user_error(tmp_path_factory, start, pieces):
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_text(start + "".join(pieces), "utf-8")
    try:
        assert load_space(file, {"train.epochs": 7}).default.train.epochs == 7
    except UserError as error:
        assert "any.yaml" in str(error)


@pytest.mark.parametrize(
    ("space", "overrides", "message"),
    [
        ("regsl", {"train.lr": "abc"}, "train.lr: should be a valid number"),
        ("regsl", {"trian.lr": 1}, "trian: unknown key"),
        ("regsl", {"methods.sefra": True}, "methods.sefra: unknown method"),
        ("regsl", {"methods.sefra": {"choice": [None, {}]}}, "methods.sefra: unknown method"),
        ("regsl", {"search.stages": ["train"]}, "search.stages: nothing is searched"),
        # In these, the default config is valid, and the methods' distributions take their defaults from the methods.
        ("auto", {"train.lr": {"uniform": [-1, 1], "default": 0.1}}, "train.lr: should be greater than 0"),
        ("auto", {"methods": {"choice": [{"gce": {}}, {"gec": {}}]}}, "methods.gec: unknown method"),
        ("auto", {"search.starts": [{"methods.gce.q": 1, "train.lrr": 1}]}, "'train.lrr' is not a key"),
    ],
)
def test_a_mistake_outside_the_settings_of_methods_is_reported_without_torch(space, overrides, message):
    program = f"""
import sys, raytune_reg.cli
try:
    raytune_reg.tune({space!r}, overrides={overrides!r})
except raytune_reg.UserError as error:
    print(error, "torch" in sys.modules, sep="\\n")
"""
    *error, imported_torch = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert message in error[0]
    assert imported_torch == "False"
