"""The entry point of the `cork` command."""

import gc
import os

from cork_shared.util.program import start_program

_MAX_REUSED_BLOCK_BYTES = 30 << 20


def main() -> None:
    start_program("cork", _run_cli)


def _run_cli() -> None:
    # Set before NumPy loads. Our own threads fill the cores; more would only slow fits this
    # small, and make their last bits depend on the machine.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    # Loading the libraries makes many objects and no garbage, so collect rarely, and not at exit.
    gc.set_threshold(100_000)
    # Once it has freed a block this large, glibc raises its mmap threshold and reuses buffers.
    bytes(_MAX_REUSED_BLOCK_BYTES)
    from cork_host.cli.verbs import cork
    from cork_shared.util.terminal import run_click_command

    try:
        run_click_command(cork, "cork")
    finally:
        gc.freeze()
