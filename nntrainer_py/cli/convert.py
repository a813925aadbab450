"""`nntrainer-py convert`."""

from argparse import ArgumentParser, Namespace

from nntrainer_py.cli import options
from nntrainer_py.cli.loading import read_config, refuse_to_overwrite
from nntrainer_py.config import write_spec
from nntrainer_py.model import load

HELP = "write an INI config as YAML, or a YAML config as INI"
EXAMPLE = """\
nntrainer-py convert model.ini model.yaml
nntrainer-py convert model.yaml larger.ini --set hidden.unit=256"""


def declare(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL OUTPUT [options]"
    options.add_config(parser)
    parser.add_argument("output", metavar="OUTPUT", help="its extension chooses the form: .ini, .yaml or .yml")


def run(args: Namespace) -> None:
    spec = read_config(args)
    load(spec, backend="numpy")  # a mistake is best told at its line in the original
    refuse_to_overwrite(args.output, args, spec)
    write_spec(spec, args.output)
