import pytest

from nntrainer_py.errors import ConfigError, Notice

OLD = "[Model]\noptimizer = adam\n"
NEW = "[Model]\n[Optimizer]\ntype = sgd\n"
IMAGE = "[in]\ntype = input\ninput_shape = 2:4:4\n"


@pytest.mark.parametrize(
    ("keys", "added"),
    [
        ("type=concat", {"axis": "1"}),
        ("type=concat|axis=2", {}),
        ("type=pooling2d|padding=0,0", {"pooling": "average"}),
        ("type=pooling2d|pooling=max|padding=0,10", {"count_padding": "true"}),
        ("type=pooling2d|pooling=global_max", {"flatten": "true"}),
        ("type=fully_connected|activation=Softmax", {"softmax_axis": "all"}),
        ("type=conv2d|activation=softmax|flatten=true", {"softmax_axis": "all"}),
        ("type=flatten|activation=softmax", {}),
    ],
)
def test_2020_meanings_become_keys(ini, texts, keys, added):
    layers = f"{IMAGE}[a]\ninput_layers = in\n{keys}"
    as_written = dict(pair.split("=") for pair in keys.split("|")) | {"input_layers": "in"}
    assert texts(ini(NEW + layers).layers[1]) == as_written
    assert texts(ini(OLD + layers).layers[1]) == as_written | added


@pytest.mark.parametrize(("shape", "axis"), [("4", ""), ("8:1:1:4", ""), ("1:2:4", "all"), ("2,1,4", "all")])
def test_softmax_of_one_row_needs_no_key(ini, shape, axis):
    spec = ini(f"{OLD}[a]\ntype=fully_connected\ninput_shape={shape}\nactivation=softmax")
    assert spec.layers[0].word("softmax_axis") == axis
    assert spec.layers[0].word("input_shape") == shape.replace(",", ":")


def test_2020_sums_several_inputs(ini, texts):
    _, total, dense = ini(f"{OLD}{IMAGE}[a]\ntype=fully_connected\ninput_layers=in,in").layers
    assert texts(total) == {"type": "addition", "input_layers": "in,in"}
    assert dense.word("input_layers") == total.name


def test_the_optimizer_leaves_the_model(ini, texts):
    spec = ini("[Model]\nType=Regression\nlearning_rate=1e-9\ndecay_rate=0.5\ndecay_steps=10\n" + IMAGE)
    assert texts(spec.model) == {"weight_order": "file"}
    expected = {"type": "adam", "learning_rate": "1e-9", "decay_rate": "0.5", "decay_steps": "10"}
    assert texts(spec.optimizer) == expected
    assert ini("[Model]\n" + IMAGE).optimizer is None


def test_dialect_overrules_detection(ini, texts):
    assert texts(ini(OLD + "dialect = current\n" + IMAGE).model) == {}
    assert texts(ini(NEW + IMAGE, "model.dialect=2020").model) == {"weight_order": "file"}


def test_type_output_brings_only_the_old_concat(ini, texts):
    with pytest.warns(Notice, match="old name of 'multiout'"):
        spec = ini(f"{NEW}{IMAGE}[a]\ntype=Output\n[b]\ntype=concat")
    assert [texts(layer) for layer in spec.layers[1:]] == [
        {"type": "multiout"},
        {"type": "concat", "axis": "1"},
    ]
    assert texts(spec.model) == {}


@pytest.mark.parametrize(
    ("text", "key", "message"),
    [
        ("[Model]\nlearning_rate=1\n[Optimizer]\n" + IMAGE, "learning_rate", ":2: .*move it"),
        (NEW + "epsilon=1\n" + IMAGE, "epsilon", ":4: .*sgd has no use"),
        (OLD + "decay_step=1\n" + IMAGE, "decay_step", ":3: .*did you mean 'decay_steps'"),
        (OLD + "decay_rate=0.5\n" + IMAGE, "decay_rate", ":3: .*decay needs"),
        (NEW + IMAGE + "bias_initializer=zeros", "bias_initializer", ":7: .*input has no use"),
        (NEW + IMAGE + "engine=gpu", "engine", ":7: .*backend"),
        ("[Model]\nmodel_tensor_type=FP16-FP16\n" + IMAGE, "model_tensor_type", ":2: .*float32"),
        (OLD + IMAGE + "[a]\ntype=flatten", "dialect", r":1: .*\[a\]; add 'dialect"),
    ],
)
def test_keys_dropped_with_a_warning(ini, text, key, message):
    with pytest.warns(Notice, match=message):
        spec = ini(text)
    assert not any(key in section.values for section in [*spec.settings(), *spec.layers])


def test_hints_go_and_unknown_keys_stay(ini, texts, tmp_path):
    spec = ini("""
        [Model]
        model_tensor_type = FP32-FP32
        fsu = true
        fsu_path = swap
        fsu_lookahead = 1
        epoks = 1
        [a]
        type = add
        engine = CPU
        inplace = true
        units = 1
    """)
    assert texts(spec.model) == {"swap": "true", "swap_dir": str(tmp_path / "swap"), "epoks": "1"}
    assert texts(spec.layers[0]) == {"type": "add", "units": "1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OLD + "[Optimizer]\n" + IMAGE, ":2: .*keep one"),
        (OLD + "dialect=2019\n" + IMAGE, ":3: .*one of auto, 2020, current"),
        ("[Model]\nfsu=true\nswap=false\n" + IMAGE, ":2: .*another name"),
        (NEW + IMAGE + "Weight_Decay=l2norm", ":7: .*weight_regularizer"),
        (NEW + "[train_set]\ntype=func\n" + IMAGE, ":5: .*only be 'file'"),
        (NEW + "[DataSet]\nValidData=x\n" + IMAGE, ":4: .*TrainData"),
    ],
)
def test_mistakes(ini, text, message):
    with pytest.raises(ConfigError, match=message):
        ini(text)
