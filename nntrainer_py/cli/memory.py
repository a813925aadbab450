"""`nntrainer-py memory`."""

from argparse import ArgumentParser, Namespace

from nntrainer_py.cli import options
from nntrainer_py.cli.loading import open_model, read_config

HELP = "show the memory that training will take, without allocating it"
EXAMPLE = """\
nntrainer-py memory configs/digits.ini
nntrainer-py memory configs/digits.ini --batch-size 256 --no-in-place --json"""


def declare(parser: ArgumentParser) -> None:
    options.add_config(parser)
    parser.add_argument("--all", action="store_true", help="list every layer and tensor, not only the largest")
    options.add_json(parser)
    options.add_engine(parser)


def run(args: Namespace) -> None:
    from nntrainer_py.reports.memory_text import describe

    report = open_model(args, read_config(args)).memory_report().to_dict()
    if args.json:
        options.print_json(report)
    else:
        print(describe(report, complete=args.all))
