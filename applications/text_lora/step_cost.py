"""CPU time of a training step on one thread, and the peak memory of the process, here or in PyTorch."""

import argparse
import resource
import statistics
import time
from functools import partial

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=("nntrainer-py", "torch"))
    parser.add_argument("--config", default="build/text_lora/lora.ini", help="as run.py wrote it")
    parser.add_argument("--steps", type=int, default=5, help="steps to time, after one to warm up")
    args = parser.parse_args()

    random = np.random.default_rng(0)
    ids = random.integers(1000, 30000, (16, 128))
    inputs, labels = [ids, np.ones_like(ids), np.zeros_like(ids)], np.arange(16) % 4
    # Each engine is imported only when asked for, since its libraries count towards the peak.
    if args.engine == "torch":
        from torch_step import make_step

        step = make_step(inputs, labels)
    else:
        import nntrainer_py as nn

        step = partial(nn.load(args.config, backend="native", threads=1).train_step, inputs, labels)

    seconds = []
    for _ in range(1 + args.steps):
        start = time.process_time()
        step()
        seconds.append(time.process_time() - start)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts in KiB
    print(f"{statistics.median(seconds[1:]) * 1000:.0f} ms a step, peak {peak:.1f} MiB")


if __name__ == "__main__":
    main()
