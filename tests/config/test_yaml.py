import pytest

from nntrainer_py.errors import ConfigError

HEAD = "layers:\n  - type: t\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("epsilon: 1e-3", {"epsilon": "1e-3"}),
        ("input_shape: 1:28:28", {"input_shape": "1:28:28"}),
        ("input_shape: [[1, 2], '3:4']", {"input_shape": "1:2,3:4"}),
        ("Unit:\t010", {"unit": "010"}),
        ("unit:\xa03", {"unit": "3"}),
        ("stride: 1, 2", {"stride": "1,2"}),
        ("input_layers: [no, null, a(1)]", {"input_layers": "no,null,a(1)"}),
        ("x_path: ~", {}),
        ("x_path: 'null'", {"x_path": "null"}),
    ],
)
def test_scalars_stay_as_typed(yaml, texts, line, expected):
    assert texts(yaml(f"{HEAD}    {line}").layers[0]) == {"type": "t", **expected}


def test_names(yaml):
    spec = yaml("layers: [{type: t}, {type: t, name: no}, {type: t, name: t0}, {type: t, name: null}]")
    assert [layer.name for layer in spec.layers] == ["t1", "no", "t0", "null"]


def test_anchors_and_merges(yaml, texts):
    spec = yaml("""\
        x-conv: &conv {type: conv2d, filters: 1, stride: 1}
        x-wide: &wide {filters: 9, stride: 9}
        layers:
          - stride: 2
            <<: [*conv, *wide]
          - *conv
    """)
    assert texts(spec.layers[0]) == {"type": "conv2d", "filters": "1", "stride": "2"}
    assert spec.layers[0].values["stride"].place.line == 4
    assert spec.layers[1].name == "conv2d1"


def test_an_optimizer_under_model_does_not_age_the_file(yaml, texts):
    spec = yaml("model: {optimizer: SGD, learning_rate: 1}\nlayers: [{type: concat}]")
    assert texts(spec.optimizer) == {"type": "sgd", "learning_rate": "1"}
    assert (texts(spec.model), texts(spec.layers[0])) == ({}, {"type": "concat"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + "    Type: u", ":3: 'type' is already given on line 2"),
        (HEAD + "    name: a\n  - {name: A, type: t}", ":4: .*already called 'a'"),
        (HEAD + "    unit:", ":3: .*no value"),
        (HEAD + "    unit: {a: 1}", ":3: .*not keys"),
        (HEAD + "   unit: 1", ":3: not valid YAML"),
        (HEAD + "    unit: \x7f", r":3: .*U\+007F"),
        (HEAD + '    unit: "\\UFFFFFFFF"', ": .*out of range"),
        (HEAD + '    x_path: "\\ud800"', ":3: .*not a character"),
        (HEAD + '    x_path: "\\0"', ":3: .*zero character"),
        (HEAD + "    unit: !!python/name:os.getcwd ''", ":3: .*remove the tag"),
        (HEAD + "  - {type: t, stride: 2,2}", ":3: .*in brackets"),
        (HEAD + "  - flatten", ":3: a layer must be a mapping"),
        (HEAD + "  - {unit: 1}", ":3: .*'type' is missing"),
        (HEAD + "optimiser: adam", ":3: .*did you mean 'optimizer'"),
        (HEAD + "model: {classes: ['a,b']}", ":3: .*comma"),
        (HEAD + "---\nmodel:", ":3: .*single document"),
        ("layers: {a: {type: t}}", ":1: .*must be a list"),
        ("- a", ":1: the file must be a mapping"),
        ("# nothing", ": there are no layers"),
        ("layers: " + "[" * 100, ":1: nested more than 16"),
        ("layers: [&a {<<: *a}]", ":1: .*refer to themselves"),
        ("layers: [{unit: &a [*a]}]", ":1: .*refer to themselves"),
    ],
)
def test_mistakes(yaml, text, message):
    with pytest.raises(ConfigError, match=r"m\.yaml" + message):
        yaml(text)


@pytest.mark.parametrize(("seed", "limit"), [("x", "YAML values"), ("x" * 1000, "characters")], ids=len)
def test_alias_bombs(yaml, seed, limit):
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)]
    with pytest.raises(ConfigError, match=f"{limit} once aliases are expanded"):
        yaml(f"x-0: &a0 {seed}\n{''.join(levels)}{HEAD}    unit: *a11")
