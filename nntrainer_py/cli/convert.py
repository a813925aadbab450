"""`nntrainer-py convert`."""

import os
from argparse import ArgumentParser, Namespace

from nntrainer_py.cli import options
from nntrainer_py.cli.loading import read_config, refuse_to_overwrite
from nntrainer_py.cli.terminal import tell
from nntrainer_py.config import ModelSpec, split_paths, write_spec
from nntrainer_py.config.document import form_of
from nntrainer_py.config.paths import absolute
from nntrainer_py.config.spec import Value
from nntrainer_py.errors import Error, Place
from nntrainer_py.formats.named_weights import write_pretrained
from nntrainer_py.graph import NetworkGraph
from nntrainer_py.model import load

HELP = "write a model as an INI or YAML config, with the weights of ONNX files beside it as safetensors"
EXAMPLE = """\
nntrainer-py convert model.ini model.yaml
nntrainer-py convert model.yaml larger.ini --set hidden.unit=256
nntrainer-py convert model.onnx model.ini --set backbone.input_shape=128"""


def declare(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL OUTPUT [options]"
    options.add_config(parser)
    parser.add_argument("output", metavar="OUTPUT", help="its extension chooses the form: .ini, .yaml or .yml")


def run(args: Namespace) -> None:
    form_of(args.output)
    spec = read_config(args)
    graph = load(spec, backend="numpy")._graph  # a mistake is best told at its line in the original
    refuse_to_overwrite(args.output, args, spec)
    if any(layer.initial for layer in spec.layers):
        _move_weights_out(spec, graph, absolute(os.path.splitext(args.output)[0] + ".safetensors"))
    write_spec(spec, args.output)


def _move_weights_out(spec: ModelSpec, graph: NetworkGraph, path: str) -> None:
    values = spec.model.values
    later = split_paths(values["weights"].text) if "weights" in values else []
    others = (*later, graph.settings.save_path, graph.settings.save_best_path)
    if any(other and os.path.realpath(other) == os.path.realpath(path) for other in others):
        raise Error("the config uses this file for other weights; choose another name for the output", Place(path))
    write_pretrained(path, graph)
    tell(f"the pretrained weights are in {path}")
    values["weights"] = Value(",".join([path, *later]), Place(path))
    for layer in spec.layers:
        layer.initial = {}
