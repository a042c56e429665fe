"""The benchmark for a card. It prints each result as it comes, and goes on past a failure."""

import os
import traceback
import warnings
from time import perf_counter


def main(argv: list[str]) -> int:
    """Run the cases whose name contains one of `argv`, or all; returns how many failed."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.6")  # the peers need the rest
    os.environ.setdefault("SCIPY_ARRAY_API", "1")  # for scikit-learn on a GPU
    import jax

    from bench.gpu.cases import CASES

    tiny, failures = jax.default_backend() == "cpu", 0
    print(jax.devices()[0].device_kind + tiny * ": no card, so the sizes are tiny and mean nothing")
    for name, case in CASES.items():
        if argv and not any(part in name for part in argv):
            continue
        print(f"\n{name}", flush=True)
        start = perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                case(tiny)
        except Exception:
            failures += 1
            traceback.print_exc(limit=-3)
        print(f"  ({perf_counter() - start:.0f} s)", flush=True)
    return failures
