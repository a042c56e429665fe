"""What a pass reads and writes on each common card, from programs compiled without one.

It needs the `cuda` extra. Nothing is run, so it says nothing of speed.
"""

import argparse
import json
import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from bench.traffic import traffic

_ENTRIES = 2**29  # of X: several blocks, and then an odd number of rows


class Card(NamedTuple):
    """From NVIDIA's data sheets."""

    name: str
    capability: tuple[int, int]
    multiprocessors: int
    threads: int  # of each multiprocessor
    shared_kib: int  # likewise
    l2_mib: int
    gb_per_second: int


CARDS = {
    "T4": Card("Tesla T4", (7, 5), 40, 1024, 64, 4, 320),
    "A100": Card("NVIDIA A100-SXM4-80GB", (8, 0), 108, 2048, 164, 40, 2039),
    "L4": Card("NVIDIA L4", (8, 9), 58, 1536, 100, 48, 300),
    "H100": Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 2048, 228, 50, 3352),
    "B200": Card("NVIDIA B200", (10, 0), 148, 2048, 228, 126, 7672),
}


def main(argv: list[str]) -> list[dict[str, Any]]:
    parser = argparse.ArgumentParser("python -m bench.cards", description=__doc__)
    parser.add_argument("--cards", nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--columns", nargs="+", type=int, default=[28, 100, 101, 768, 2048])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--classes", nargs="+", type=int, default=[2, 10])
    parser.add_argument("--no-kernel", action="store_true", help="as with kernel=False")
    parser.add_argument("--no-shift", action="store_true", help="as when no column is off centre")
    parser.add_argument("--whole", action="store_true", help="compile a whole fit, not one pass")
    parser.add_argument("--json", type=Path, help="write the rows here")
    options = parser.parse_args(argv)
    # Mosaic keeps the instruction set of the first card, so each has a process of its own.
    context, rows = multiprocessing.get_context("spawn"), []
    workers = min(len(options.cards), os.cpu_count() or 1)
    with ProcessPoolExecutor(workers, context, max_tasks_per_child=1) as pool:
        for future in [pool.submit(_rows_for, card, options) for card in options.cards]:
            if not rows:
                print(*(f"{key:>12}" for key in future.result()[0]))
            for row in future.result():
                print(*(f"{value:>12}" for value in row.values()), flush=True)
                rows.append(row)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return rows


def _rows_for(card: str, options: argparse.Namespace) -> list[dict[str, Any]]:
    with tempfile.TemporaryFile("w+") as log:
        # Both compilers report their use of registers on the process's own output.
        os.environ |= {"JAX_PLATFORMS": "cpu", "MOSAIC_GPU_DUMP_PTXAS": "1"}
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        device, rows = _absent(CARDS[card]), []
        for columns, dtype, classes in product(options.columns, options.dtypes, options.classes):
            logged = log.seek(0, os.SEEK_END)
            shape = _ENTRIES // columns + 77, columns
            used_kernel, program = _compiled_pass(device, shape, dtype, classes, options)
            log.seek(logged)
            spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", log.read())))
            row = {"card": card, "columns": columns, "dtype": dtype, "classes": classes}
            found = {"spills": spills}
            if not options.whole:
                found = dict(zip(("reads", "writes"), traffic(program, shape), strict=True)) | found
            rows.append(row | found | {"pass": "kernel" if used_kernel else "XLA"})
    return rows


def _absent(card: Card) -> Any:
    """A device for which XLA can compile."""
    from jax.experimental.topologies import get_topology_desc

    from jaxlogreg import cuda

    if not cuda.installed_versions():
        raise SystemExit('Compiling for a card needs the cuda extra: pip install ".[cuda]".')
    major, minor = card.capability
    shared = 1024 * card.shared_kib
    extension = "ACCELERATED_FEATURES" if major >= 9 else "NONE"
    capability = f"{{major: {major} minor: {minor} feature_extension: {extension}}}"
    facts = {
        "cuda_compute_capability": capability,
        "core_count": card.multiprocessors,
        "threads_per_core_limit": card.threads,
        "shared_memory_per_core": shared,
        "shared_memory_per_block_optin": shared - 1024 * (major >= 8),
        "l2_cache_size": card.l2_mib << 20,
        "memory_bandwidth": card.gb_per_second * 10**9,
        # The rest is the same on all, or only steers XLA's estimates of time.
        "device_memory_size": 80 << 30,
        "clock_rate_ghz": 1.7,
        "fpus_per_core": 128,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "shared_memory_per_block": 48 << 10,
        **{f"registers_per_{unit}_limit": 2**16 for unit in ("core", "block")},
        **{f"thread_dim_limit_{a}": b for a, b in zip("xyz", (1024, 1024, 64), strict=True)},
        **{f"block_dim_limit_{a}": 2**b - 1 for a, b in zip("xyz", (31, 16, 16), strict=True)},
    }
    info = " ".join(f"{name}: {value}" for name, value in facts.items())
    config = (
        f'platform_name: "CUDA" device_description_str: "{card.name}" '
        f"dnn_version_info {{major: 9}} gpu_device_info {{{info}}}"
    )
    return get_topology_desc(platform="cuda", target_config=config, topology="1x1x1").devices[0]


def _compiled_pass(
    device: Any, shape: tuple[int, int], dtype: str, classes: int, options: argparse.Namespace
) -> tuple[bool, str]:
    """Whether a fit's pass is the kernel, and its optimised HLO.

    The library chooses as it does on a card, from arrays that have a shape and no values. Its calls
    are compiled in place of being run, so the kernel's trial is passed by compiling.
    """
    import jax
    import numpy as np

    from jaxlogreg.data import compiled
    from jaxlogreg.data import device as on_device
    from jaxlogreg.maths.loops import sum_blocks
    from jaxlogreg.maths.sums import Block
    from jaxlogreg.objective.columns import Columns
    from jaxlogreg.objective.objective import Objective
    from jaxlogreg.solvers import card
    from jaxlogreg.solvers.loop import Plan

    class Placeholder(jax.ShapeDtypeStruct):
        device = property(lambda _: device)

    there, programs = jax.sharding.make_single_device_sharding(device), {}

    def compile_only(jitted: Any, *args: Any, **static: Any) -> Any:
        args = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=there), args)
        with compiled.own_mode():
            programs[jitted.__name__] = jitted.lower(*args, **static).compile().as_text()
        return True, True

    with compiled.own_mode():
        labels = np.int8 if classes == 2 else np.int32
        block = Block(Placeholder(shape, jax.numpy.dtype(dtype)), Placeholder(shape[:1], labels))
    rows = on_device.DeviceRows(block, classes)
    rows.accelerated, rows.placed, rows.class_totals = True, block, np.ones(classes)
    ones = np.ones(shape[1])
    columns = Columns(ones * (not options.no_shift), ones, ones)
    objective = Objective.of(rows, columns, l2=1, kernel=not options.no_kernel)
    function, cost = objective.summand()
    with mock.patch.object(compiled, "run", compile_only):
        if options.whole:
            given = objective.l2, None, None, rows.class_totals, np.float64(1e-7), np.int32(100)
            kernel = classes == 2 and not options.no_kernel
            static = {"fit_intercept": True, "platform": "gpu", "kernel": kernel}
            with jax.default_device(device):
                compiled.start(
                    card.program, block, *given, plan=Plan.of(objective, 1e-7, 2**33), **static
                )
        else:
            rows.start(sum_blocks, function, (objective.view(objective.zeros()),), cost)
    program = [*programs.values()][-1]
    return "mosaic_gpu" in program, program


if __name__ == "__main__":
    import sys

    main(sys.argv[1:])
