#!/usr/bin/env python3
"""Feed a reader mutated files, and fail on anything but a result or an `nn.Error`.

    python scripts/fuzz.py TARGET SECONDS [--seed N] [--cases N] [--keep DIR]

Case i of a seed is always the same file. The reading runs in a child process, under a cap on memory and with an
alarm for each case, so a crash or a hang is caught too. Each input that fails in a new place is kept.
"""

import argparse
import gzip
import io
import os
import random
import re
import resource
import shutil
import signal
import struct
import sys
import tempfile
import time
import traceback
import warnings
import zipfile
import zlib
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import NamedTuple

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # each thread's buffers count against the cap

import numpy as np

import nntrainer_py as nn

ROOT = Path(__file__).resolve().parents[1]
MEMORY_CAP = 2 << 30  # of address space
SECONDS_FOR_A_CASE = 20

NUMBERS = (b"0", b"1", b"-1", b"2", b"7", b"0.5", b"65536", b"2147483647", b"4294967296", b"1e39", b"nan", b"9" * 40)
WORDS = (
    *(bytes([c]) for c in b"\0\t\n\r \"#&'(),*-.:;=[]{|}\xff"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\xc2\xa0", b"null", b"true", b"inf", b"<<: *a", b"&a ", b"!!", b"[" * 99),
)
INTEGERS = (0, 1, 127, 255, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 0x7FC00000, 0x7F800000)


def mutate(data: bytes, others: list[bytes], chance: random.Random) -> bytes:
    for _ in range(chance.choice((1, 1, 1, 2, 3, 6))):
        # Headers come first, so half of all changes go there.
        start = chance.randrange(min(len(data), chance.choice((160, len(data)))) + 1)
        stop = start + chance.choice((1, 1, 2, 4, 16, 200))
        other, kind = chance.choice(others), chance.randrange(9)
        if kind == 0:
            new = bytes(byte ^ 1 << chance.randrange(8) for byte in data[start:stop])
        elif kind == 1:
            new, stop = b"", chance.choice((stop, stop, len(data)))
        elif kind == 2:
            new, stop = chance.choice(WORDS), chance.choice((start, start + 1))
        elif kind == 3:
            new, stop = struct.pack(chance.choice(("<I", ">I")), chance.choice(INTEGERS)), start + 4
        elif kind == 4:
            new = data[start:stop] * chance.choice((2, 3, 50))
        elif kind == 5:
            new, stop = bytes([chance.randrange(chance.choice((20, 256)))]), start + 1
        else:  # a number for another, a word for one of another file, or a line likewise
            pattern = (rb"-?\d[\d.]*", rb"[A-Za-z_]\w+", rb"(?m)^.+\n")[kind - 6]
            if not (spans := [match.span() for match in re.finditer(pattern, data)]):
                continue
            start, stop = chance.choice(spans)
            new = chance.choice(NUMBERS if kind == 6 else re.findall(pattern, other) or WORDS)
        data = data[:start] + new + data[stop:]
    return data


class Target(NamedTuple):
    name: str  # of the file
    samples: list[bytes]
    read: Callable[[str], object]
    wrap: Callable[[bytes, random.Random], bytes] = lambda data, _: data  # gets a mutation past a checksum


X, Y = np.arange(24, dtype="f4").reshape(6, 2, 2), np.arange(6) % 3


def small_model(**settings: object) -> nn.Model:
    spec = nn.ModelSpec(loss="cross", batch_size=4, optimizer="adam", **settings)
    spec.add("flatten", "rows", input_shape=(1, 2, 2))
    spec.add("fully_connected", "scores", unit=3, activation="softmax")
    return nn.load(spec, threads=1)


def plan(path: str) -> None:
    """A mutated config may name any file to write, so it is planned and never trained."""
    nn.load(path, threads=1).memory_report()


def configs(suffix: str) -> Target:
    from nntrainer_py.cli import main

    paths = sorted([*ROOT.glob("configs/*.ini"), ROOT / "applications/sequence/vowels.ini"])
    samples = [(ROOT / f"configs/digits.{suffix}").read_bytes()]
    for path in paths:
        if suffix != "ini":
            main(["convert", str(path), f"sample.{suffix}"])
        samples.append(Path(path if suffix == "ini" else f"sample.{suffix}").read_bytes())
    return Target(f"model.{suffix}", samples, plan)


def weights(suffix: str) -> Target:
    model, samples = small_model(continue_train=True), []
    model.fit((X, Y))
    for optimizer_state in (True, False):
        model.save_weights(f"sample.{suffix}", optimizer_state=optimizer_state)
        samples.append(Path(f"sample.{suffix}").read_bytes())

    def read(path: str) -> None:
        model.load_weights(path)
        model.train_step(X, Y)

    return Target(f"weights.{suffix}", samples, read)


def checkpoint() -> Target:
    small_model(save_path="run.bin", classes="a,b,c", checkpoint_steps=1).fit((X, Y), (X, Y), epochs=2)
    samples = [Path(name).read_bytes()[:-4] for name in ("run.bin.ckpt", "run.bin.ckpt.prev")]

    def read(_: str) -> None:
        Path("run.bin.ckpt.prev").unlink(missing_ok=True)
        small_model(save_path="run.bin", metrics_log="log.csv").fit((X, Y), (X, Y), epochs=2, resume=True)

    def wrap(data: bytes, chance: random.Random) -> bytes:
        if chance.random() < 0.8 and (end := data.rfind(b"true}")) > 16:
            data = data[:12] + struct.pack("<I", end + 5 - 16) + data[16:]
        return data + struct.pack("<I", zlib.crc32(data))

    return Target("run.bin.ckpt", samples, read, wrap)


def saved(save: Callable[..., None], *arrays: object, **named: object) -> bytes:
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def npy() -> Target:
    samples = [saved(np.save, array) for array in (X, X.astype(">i2"), np.asfortranarray(X, "f8"))]
    return Target("data.npy", samples, small_model().predict)


def npz() -> Target:
    samples = [saved(np.savez, x=X, y=Y), saved(np.savez_compressed, X, np.array(list("abcabc")))]

    def wrap(data: bytes, chance: random.Random) -> bytes:
        """Every other case is a sound archive of a mutated array."""
        if chance.random() < 0.5:
            return data
        members = {"x.npy": saved(np.save, X), "y.npy": saved(np.save, chance.choice((Y, np.array(list("abcabc")))))}
        name = chance.choice(list(members))
        members[name] = mutate(members[name], list(members.values()), chance)
        with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
            for name, contents in members.items():
                archive.writestr(zipfile.ZipInfo(name), contents, chance.choice((0, zipfile.ZIP_DEFLATED)))
        return file.getvalue()

    return Target("data.npz", samples, small_model().evaluate, wrap)


def idx() -> Target:
    forms = ((8, "u1"), (11, ">i2"), (13, ">f4"))
    samples = [struct.pack(">HBB3I", 0, code, 3, *X.shape) + X.astype(dtype).tobytes() for code, dtype in forms]

    def wrap(data: bytes, chance: random.Random) -> bytes:
        packed = gzip.compress(data, mtime=0)
        return chance.choice((data, data, packed, mutate(packed, [packed], chance)))

    return Target("data.idx", samples, small_model().predict, wrap)


def csv() -> Target:
    texts = (
        "a,b,c,d,label\n1,2,3,4,0\n5,6.5,7,8e-1,1\n9,10,11,12,2\n",
        'Title\r\n\r\nclass;a;b;c;d\r\n"ant";1,5;2;3;4\r\nbee;5;6;7;8\r\ncat;1.000,5;1;1;1\r\n',
        "1\t2\t3\t4\t0\t1\t0\n5\t6\t7\t8\t0\t0\t1\n",
    )
    return Target("data.csv", [*(text.encode() for text in texts), texts[0].encode("utf-16")], small_model().evaluate)


def onnx() -> Target:
    from onnx import TensorProto, helper, numpy_helper

    constants = {"w": np.ones((4, 2, 3, 3), "f4"), "b": np.ones(4, "f4"), "shape": np.array([0, -1])}
    constants |= {"dense": np.ones((3, 16), "f4"), "axes": np.array([1])}
    nodes = [
        helper.make_node("Conv", ["x", "w", "b"], ["c"], pads=[1] * 4, strides=[1, 1], kernel_shape=[3, 3]),
        helper.make_node("BatchNormalization", ["c", "b", "b", "b", "b"], ["n"], epsilon=1e-3),
        helper.make_node("Relu", ["n"], ["r"]),
        helper.make_node("Add", ["r", "c"], ["a"]),
        helper.make_node("MaxPool", ["a"], ["p"], kernel_shape=[2, 2], strides=[2, 2]),
        helper.make_node("Transpose", ["p"], ["t"], perm=[0, 2, 3, 1]),
        helper.make_node("Reshape", ["t", "shape"], ["f"]),
        helper.make_node("Gemm", ["f", "dense"], ["g"], transB=1),
        helper.make_node("Softmax", ["g"], ["s"], axis=-1),
        helper.make_node("Unsqueeze", ["s", "axes"], ["y"]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 2, 4, 4])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["N", 1, 3])
    graph = helper.make_graph(nodes, "sample", [x], [y], [numpy_helper.from_array(v, k) for k, v in constants.items()])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    return Target("model.onnx", [model.SerializeToString()], plan)


TARGETS: dict[str, Callable[[], Target]] = {
    "ini": lambda: configs("ini"),
    "yaml": lambda: configs("yaml"),
    "bin": lambda: weights("bin"),
    "safetensors": lambda: weights("safetensors"),
    **{make.__name__: make for make in (checkpoint, idx, csv, npy, npz, onnx)},
}


def keep(path: str, args: argparse.Namespace, case: object) -> None:
    os.makedirs(args.keep, exist_ok=True)
    kept = shutil.copy(path, os.path.join(args.keep, f"{args.target}-{args.seed}-{case}"))
    print(f"kept the input as {kept}", file=sys.stderr, flush=True)


def fuzz(args: argparse.Namespace) -> int:
    """In the child. The file `input` always holds the case under way, since a reader may replace the other copy."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", nn.Notice)
    target, end = TARGETS[args.target](), time.process_time() + args.seconds
    accepted, places = 0, set()
    for case in count():
        if case == args.cases or time.process_time() > end:
            break
        chance = random.Random(f"{args.seed}:{case}")
        data = target.wrap(mutate(chance.choice(target.samples), target.samples, chance), chance)
        for name in ("input", target.name):
            Path(name).write_bytes(data)
        signal.alarm(SECONDS_FOR_A_CASE)
        try:
            target.read(target.name)
            accepted += 1
        except nn.Error:
            pass
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (last.filename, last.lineno)) not in places:
                places.add(place)
                traceback.print_exc(-4)
                keep("input", args, case)
    print(f"{args.target}: {case} cases, {accepted} accepted, {len(places)} faults", flush=True)
    return 1 if places else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, help="stop after this many")
    parser.add_argument("--keep", type=os.path.abspath, default="build/fuzz", help="the folder for inputs that fail")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not (child := os.fork()):
            try:
                os.chdir(folder)
                os._exit(fuzz(args))
            except BaseException:
                traceback.print_exc()
                os._exit(2)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0:
            print(f"the reader {'hung' if status == -signal.SIGALRM else f'died of signal {-status}'}", file=sys.stderr)
            keep(os.path.join(folder, "input"), args, "fatal")
    return 1 if status else 0


if __name__ == "__main__":
    sys.exit(main())
