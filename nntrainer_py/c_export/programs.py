"""Plans as C functions.

A short batch has a plan of its own, so that it gives what it gives in Python. Most such plans make the same
calls and differ only in sizes and offsets. They share one function, and a table with a row for each batch size.
"""

import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from nntrainer_py.backends.native.abi import NATIVE_KERNELS
from nntrainer_py.c_export import text
from nntrainer_py.errors import Error
from nntrainer_py.memory.plan import Plan
from nntrainer_py.program.kernels import CHOICES, EPILOGUE_ATTRIBUTES, EPILOGUE_INPUTS, PYTHON_FUNCTION
from nntrainer_py.program.program import Call
from nntrainer_py.program.tensor import Tensor, dense_strides

_HOLE = "\0"  # stands for a number; neither `text.string` nor `text.comment` lets one through
_BODIES = "\1"  # parts the body of `locate` from that of `run`


class Listing(NamedTuple):
    """A plan's source with a hole for each number, and those numbers."""

    template: str
    numbers: list[float]


class _Writer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.numbers: list[float] = []

    def hole(self, value: float) -> str:
        self.numbers.append(value)
        return _HOLE

    def address(self, tensor: Tensor) -> str:
        return f"arena + {self.hole(int(self._plan.offsets[tensor.storage] // 4 + tensor.offset))}"

    def tensor(self, tensor: Tensor) -> str:
        address = self.address(tensor)
        shape, strides = (text.braced([self.hole(int(n)) for n in axes] or [0]) for axes in tensor[1:3])
        return text.braced([address, len(tensor.shape), shape, strides])

    def locations(self) -> Iterator[str]:
        for i, tensor in enumerate(self._plan.program.batch):
            assert tensor.strides == dense_strides(tensor.shape)
            yield f"step->batch[{i}] = {self.address(tensor)};  {text.comment(tensor.storage.name)}"
        for i, (name, tensor) in enumerate(self._plan.program.results.items()):
            yield f"step->results[{i}] = (Tensor){self.tensor(tensor)};  {text.comment(name)}"

    def calls(self) -> Iterator[str]:
        before = None
        for call in self._plan.program.calls:
            if before != (before := (call.layer, call.phase)):
                yield ""
                yield text.comment(f"{call.layer or 'The whole model'}: {call.phase.value}")
                yield f"step->layer = {text.string(call.layer)};"
            yield from self._call(call)
        yield "return STATUS_OK;"

    def _call(self, call: Call) -> Iterator[str]:
        kernel = call.kernel
        if kernel not in NATIVE_KERNELS:
            what = "an activation that is written in Python" if kernel is PYTHON_FUNCTION else f"'{kernel.name}'"
            raise Error(f"the layer '{call.layer}' needs {what}, which has no C kernel, so it cannot be exported")

        def field(name: str) -> str:
            return (
                f".epilogue.{name}"
                if kernel.epilogue and name in (*EPILOGUE_INPUTS, *EPILOGUE_ATTRIBUTES)
                else f".{name}"
            )

        yield f"RUN({kernel.name}, {kernel.name.title().replace('_', '')}Call,"
        for name, tensor in call.tensors.items():
            yield f"    {field(name)} = {self.tensor(tensor)},  {text.comment(tensor.storage.name)}"
        settings = []
        for name, value in call.attributes.items():
            if name in CHOICES:
                settings.append(f"{field(name)} = {name.removeprefix('gate_').upper()}_{value.upper()}")
            elif value or kernel.attributes[name]:  # C makes the rest zero
                exact = float(value) if isinstance(kernel.attributes[name], float) else int(value)
                settings.append(f"{field(name)} = {self.hole(exact)}")
        yield from text.listed(settings, per_line=4).splitlines()
        yield ");"


def list_plan(plan: Plan) -> Listing:
    writer = _Writer(plan)
    bodies = ["\n".join(line and f"    {line}" for line in lines) for lines in (writer.locations(), writer.calls())]
    return Listing(_BODIES.join(bodies), writer.numbers)


def _functions(name: str, template: str, rows: Mapping[int, list[float]]) -> str:
    """`rows` has the numbers for each batch size. Those that vary become columns of the tables n and r."""
    columns: dict[str, dict[tuple[str, ...], int]] = {"n": {}, "r": {}}
    sizes = tuple(map(str, rows))

    def expression(values: Iterable[float]) -> str:
        column = tuple(map(text.number, values))
        if len(set(column)) == 1:
            return column[0]
        if column == sizes:
            return "step->samples"
        table = "n" if column[0].lstrip("-").isdigit() else "r"
        return f"{table}[{columns[table].setdefault(column, len(columns[table]))}]"

    first, *pieces = template.split(_HOLE)
    filled = (
        expression(values) + piece for values, piece in zip(zip(*rows.values(), strict=True), pieces, strict=True)
    )
    bodies = (first + "".join(filled)).split(_BODIES)

    blocks = ["\n".join(f"// {line}" for line in textwrap.wrap(f"For a batch of {', '.join(sizes)}.", 116))]
    declarations = ""
    for table, kind in (("n", "int64_t"), ("r", "double")):
        if columns[table]:
            entries = "\n".join(
                f"    [{size - min(rows)}] = {{\n{text.listed(list(row), ' ' * 8)}\n    }},"
                for size, row in zip(rows, zip(*columns[table], strict=True), strict=True)
            )
            blocks.append(f"static const {kind} {name}_{table}[][{len(columns[table])}] = {{\n{entries}\n}};")
            declarations += (
                f"    const {kind} *{table} = {name}_{table}[step->samples - {min(rows)}];\n    (void){table};\n"
            )
    blocks.append(f"static void locate_{name}(Step *step) {{\n{declarations}{bodies[0]}\n}}")
    blocks.append(f"static int {name}(Step *step) {{\n{declarations}{bodies[1]}\n}}")
    return "\n\n".join(blocks)


def write_programs(kind: str, listings: Mapping[int, Listing]) -> str:
    """The source of `kind`_programs, from a listing for each batch size. The full batch comes first, all spelled out."""
    groups: dict[tuple[bool, str], dict[int, list[float]]] = {}
    for size in sorted(listings, reverse=True):
        groups.setdefault((not groups, listings[size].template), {})[size] = listings[size].numbers
    blocks = [
        f"{text.NOTICE} The {kind} step for each number of samples.\n"
        "// A tensor is {address, rank, shape, strides}, and kernels/kernels.h says what each call does.\n"
        '#include <math.h>\n\n#include "../runtime/plan.h"'
    ]
    entries = []
    for (_, template), rows in groups.items():
        name = f"{kind}_{max(rows)}"
        blocks.append(_functions(name, template, rows))
        entries += [f"    [{size}] = {{locate_{name}, {name}}}," for size in rows]
    table = "\n".join(entries or ["    {NULL, NULL},"])
    blocks.append(f"const Program {kind}_programs[NNTRAINER_BATCH_SIZE + 1] = {{\n{table}\n}};")
    return "\n\n".join(blocks) + "\n"
