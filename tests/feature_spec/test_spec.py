from pathlib import Path

import pytest
import yaml

from clickprep_core.errors import InputError
from feature_spec.document import load_spec, save_spec
from feature_spec.model import Chunk, Feature, Roles, find_roles

TESTS = Path(__file__).parents[1]
SPEC = """
feature_spec:
  y: {dtype: torch.bool}
  age: {dtype: np.float16}
  user: {dtype: torch.int8, cardinality: 100}
  tags: {cardinality: auto, hotness: [0, 4]}
  7:
source_spec:
  train: &rows
    - {type: csv, features: [y, age, user, tags, 7], files: [a.csv, b.csv], header: true}
  test: *rows
  holdout: *rows
channel_spec:
  label_ch: [y]
  numeric_inputs: [age, 7]
  categorical_user_inputs: [user]
  context: [tags]
"""


@pytest.fixture
def load(tmp_path):
    def load(old="", new=""):
        assert old in SPEC
        (tmp_path / "spec.yaml").write_text(SPEC.replace(old, new, 1))
        return load_spec(tmp_path / "spec.yaml")

    return load


def test_loads_anchors_dtypes_and_any_names(load):
    spec = load()
    assert spec.features == {
        "y": Feature("bool"),
        "age": Feature("float16"),
        "user": Feature("int8", 100),
        "tags": Feature(None, "auto", (0, 4)),
        "7": Feature(),
    }
    chunk = Chunk("csv", ("y", "age", "user", "tags", "7"), ("a.csv", "b.csv"), {"header": True})
    assert spec.sources == dict.fromkeys(("train", "test", "holdout"), (chunk,))


def test_saving_keeps_all_and_leaves_only_train_and_test_in_source_spec(load, tmp_path):
    save_spec(load(), tmp_path / "saved.yaml")
    assert load_spec(tmp_path / "saved.yaml") == load()
    document = yaml.safe_load((tmp_path / "saved.yaml").read_text())
    assert list(document) == ["feature_spec", "source_spec", "channel_spec", "metadata"]
    assert list(document["source_spec"]) == ["train", "test"]


def test_examples():
    criteo = load_spec(TESTS / "feature_specs" / "criteo_f15.yaml")
    roles = find_roles(criteo)
    assert (len(roles.label), len(roles.numerical), len(roles.categorical)) == (1, 13, 26)
    assert len(load_spec(TESTS / "transcoding" / "small_csv.yaml").sources["train"]) == 4


@pytest.mark.parametrize("spelling", ["'100'", "1e2", "100.0", "0100"])
def test_spellings_of_a_cardinality(load, spelling):
    assert load("100", spelling).features["user"].cardinality == 100


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("channel_spec", "chanel_spec", "chanel_spec: unknown key; did you mean 'channel_spec'"),
        ("torch.int8", "torch.int7", "feature_spec.user.dtype: 'torch.int7' is not one of"),
        ("100", "0", "feature_spec.user.cardinality: expected a whole number"),
        ("100", "1.5", "feature_spec.user.cardinality: expected a whole number"),
        ("100", "true", "feature_spec.user.cardinality: expected a whole number"),
        ("cardinality: 100", "cardinalty: 100", "feature_spec.user.cardinalty: unknown key"),
        ("[0, 4]", "[4, 0]", "feature_spec.tags.hotness: expected"),
        ("  7:", "  no:", "feature_spec: expected a name, found False; put .* in quotes"),
        ("{dtype: torch.bool}", "[bool]", "feature_spec.y: expected keys with values, found a list"),
        ("type: csv, ", "", r"source_spec.train\[0\].type: is missing"),
        ("y, age,", "y, ages,", r"source_spec.train\[0\].features: 'ages' is not in feature_spec"),
        ("y, age,", "y, y, age,", r"source_spec.train\[0\].features: 'y' is listed 2 times"),
        ("y, age,", "y,", "source_spec.train: feature 'age' is in 0 chunks"),
        ("test: *rows", "test: a.csv", "source_spec.test: expected a list of chunks"),
        ("[user]", "[item]", "channel_spec.categorical_user_inputs: 'item' is not in feature_spec"),
        ("channel_spec", "metadata: {clickprep_format_version: 2}\nchannel_spec", ".* is newer"),
    ],
)
def test_faults_name_the_key(load, old, new, message):
    with pytest.raises(InputError, match=f"spec.yaml: {message}"):
        load(old, new)


def test_plain_roles_are_worked_out(load):
    assert find_roles(load()) == Roles(("y",), ("age", "7"), ("user", "tags"))


def test_unclear_roles_are_asked_for(load):
    spec = load("numeric_inputs", "side")
    with pytest.raises(InputError, match=r"channel_spec\.side: .*--numerical"):
        find_roles(spec)
    assert find_roles(spec, {"numerical": ["side"]}).numerical == ("age", "7")
    assert find_roles(spec, {"ignore": ["side"]}).numerical == ()
    with pytest.raises(InputError, match="no channel 'sides'"):
        find_roles(spec, {"ignore": ["sides"]})


def test_a_channel_named_weight_holds_the_one_weight(load):
    assert find_roles(load("[age, 7]", "[age]\n  weight: [7]")).weight == "7"
    assert find_roles(load("context", "weight")).weight is None  # it has a cardinality
    with pytest.raises(InputError, match="a row has one weight, not age, 7"):
        find_roles(load("numeric_inputs", "weight"))


def test_a_feature_has_one_role(load):
    with pytest.raises(InputError, match="'user' is in 2 channels"):
        find_roles(load("[tags]", "[tags, user]"))
