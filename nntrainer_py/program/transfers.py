"""The calls that move whole storages between the arena and a swap file. No backend computes them.

A transfer starts at its call and goes on in the background, in the order of starting. `await` ends it: until
then, the storage in the arena may be neither read (if it is coming in) nor overwritten.
"""

from nntrainer_py.program.kernels import Kernel
from nntrainer_py.program.tensor import Storage, Tensor

SWAP_IN = Kernel("swap_in", "Starts reading `slot` into y.", ("y",), ("slot",), frozenset(), {})
SWAP_OUT = Kernel("swap_out", "Starts writing x into `slot`.", ("slot",), ("x",), frozenset(), {})
AWAIT = Kernel("await", "Waits for the transfers of x.", (), ("x",), frozenset(), {})
TRANSFERS = (SWAP_IN, SWAP_OUT, AWAIT)

BLOCK = 4096  # slots start and end on blocks, which direct I/O requires


def flat(storage: Storage) -> Tensor:
    return Tensor(storage, (storage.size,), (1 if storage.size > 1 else 0,))
