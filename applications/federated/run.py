"""Start a Flower server and three clients on this machine, show each round, and leave no process behind."""

import argparse
import importlib.util
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from digits import CLIENTS

_HERE = Path(__file__).resolve().parent
_LOOPBACK = "127.0.0.1"
_OFFLINE = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "no_grpc_proxy": _LOOPBACK}
# Runs a script until its standard input closes, which the system sees to even if this process is killed.
_WHILE_PARENT_LIVES = """
import os, runpy, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30, metavar="N", help="default: 30")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--kill-after", type=int, metavar="ROUND", help="kill the last client after this round")
    parser.add_argument("--save", default="", metavar="FILE", help="where the server writes the final weights")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each round")
    options = parser.parse_args()
    if options.rounds < 1 or (options.kill_after is not None and not 1 <= options.kill_after < options.rounds):
        parser.error("--rounds must be 1 or more, and --kill-after from 1 to one less than that")
    if not importlib.util.find_spec("flwr"):
        parser.error("this needs Flower; install it with: pip install 'nntrainer-py[federated]'")
    return options


def free_address() -> str:
    with socket.socket() as probe:
        probe.bind((_LOOPBACK, 0))
        return f"{_LOOPBACK}:{probe.getsockname()[1]}"


class Fleet(ExitStack):
    """Processes that end with the block. Flower's logs and its home folder are temporary."""

    def __init__(self) -> None:
        super().__init__()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._started: dict[str, subprocess.Popen] = {}

    def start(self, name: str, script: str, *arguments: object) -> subprocess.Popen:
        with open(self._folder / name, "wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-c", _WHILE_PARENT_LIVES, str(_HERE / script), *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | _OFFLINE | {"FLWR_HOME": str(self._folder)},
                start_new_session=True,  # Ctrl-C is for this process, which then ends the others
            )
        self._started[name] = self.enter_context(process)
        self.callback(process.kill)
        print(f"started {name}, process {process.pid}", file=sys.stderr)
        return process

    def failures(self) -> str:
        """The end of the log of each process that has failed."""
        reports = []
        for name, process in self._started.items():
            if process.poll():
                last_lines = (self._folder / name).read_text(errors="replace").splitlines()[-8:]
                reports.append("\n  ".join([f"{name} ended with status {process.returncode}", *last_lines]))
        return "\n".join(reports)


def stop_when_deserted(server: subprocess.Popen, clients: list[subprocess.Popen]) -> None:
    """Left with fewer than two clients, Flower would wait a day for more."""
    while server.poll() is None:
        if sum(not client.poll() for client in clients) < 2:
            server.kill()
        time.sleep(0.2)


def main() -> None:
    options, address = parse_options(), free_address()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with Fleet() as fleet:
        server = fleet.start("the server", "server.py", address, options.rounds, options.seed, options.save)
        clients = []
        for line in server.stdout:
            report = json.loads(line)
            if report["round"] == 0:
                clients = [fleet.start(f"client {n}", "client.py", address, n, options.seed) for n in range(CLIENTS)]
                threading.Thread(target=stop_when_deserted, args=(server, clients), daemon=True).start()
                continue
            text = "round {round}: {clients} clients, accuracy {accuracy:.1%} on all ten digits".format(**report)
            print(json.dumps(report) if options.json else text, flush=True)
            if report["round"] == options.kill_after:
                clients[-1].kill()
                print(f"killed client {CLIENTS - 1}", file=sys.stderr)
        if server.wait():
            sys.exit(fleet.failures())


if __name__ == "__main__":
    main()
