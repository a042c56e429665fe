"""Count the gradient checker's verdicts on planted errors, beside JAX's and SciPy's checkers."""

import argparse
import sys
import time
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree
from jax.test_util import check_grads

from bench import checker_layers
from bench.checker_cases import Case, cases
from jaxlogreg.checker.check import check_gradient
from jaxlogreg.checker.layers import check_jvp, check_vjp

CHECKERS = ("jaxlogreg", "check_grads", "scipy")
GROUPS = ("gradients", "layers")


def ours(case: Case) -> str:
    f, grad_f, at, _ = case.build(case.style)
    return check_gradient(f, grad_f, at).verdict


def jax_verdict(case: Case) -> str:
    """`check_grads` takes no gradient, so it is attached as a `custom_vjp`. Raising is failing."""
    f, grad_f, at, _ = case.build("numpy")
    wrapped = jax.custom_vjp(lambda p: jnp.asarray(f(jax.device_get(p)), case.dtype))
    wrapped.defvjp(
        lambda p: (wrapped(p), p),
        lambda p, out: (jax.tree.map(lambda g: out * g, grad_f(jax.device_get(p))),),
    )
    return run_check_grads(wrapped, (at,), "rev")


def run_check_grads(f, args: tuple, mode: str) -> str:
    try:
        check_grads(f, args, order=1, modes=[mode])
    except AssertionError:
        return "fail"
    return "pass"


def ours_on_layer(case: checker_layers.Case) -> str:
    """A failure that is put down to a solver's tolerance, with an `rtol`, is counted apart."""
    f, derivative, args, _ = case.build(case.style)
    check = check_vjp if case.mode == "vjp" else check_jvp
    report = check(f, *args, **{case.mode: derivative})
    return "rtol" if report.suggested_rtol else report.verdict


def jax_on_layer(case: checker_layers.Case) -> str:
    f, _, args, _ = case.build("rule")
    return run_check_grads(f, args, "rev" if case.mode == "vjp" else "fwd")


def scipy_score(case: Case) -> float:
    """`check_grad`'s norm, divided by the gradient's so that the scale of the loss drops out."""
    f, grad_f, at, _ = case.build("numpy")
    x, unravel = ravel_pytree(at)

    def tree(x):
        return jax.device_get(unravel(x.astype(case.dtype)))

    def gradient(x):
        return np.concatenate([np.ravel(g) for g in jax.tree.leaves(grad_f(tree(x)))])

    x = np.asarray(x)
    norm = scipy.optimize.check_grad(lambda x: f(tree(x)), gradient, x)
    return float(norm / np.linalg.norm(gradient(x).astype(float)))


def scipy_verdicts(group: list[Case]) -> list[str]:
    """SciPy gives no verdict, so it gets the threshold that errs least on these very cases."""
    scores = np.array([scipy_score(case) for case in group])
    wrong = np.array([case.wrong for case in group])
    threshold = min(scores, key=lambda threshold: np.sum((scores > threshold) != wrong))
    return ["fail" if score > threshold else "pass" for score in scores]


def count_verdicts(checkers: list[str], seed: int) -> None:
    print("| checker | dtype | cases | right, failed | wrong, passed | inconclusive |")
    print("|---|---|---|---|---|---|")
    for checker in checkers:
        for dtype in ("float32", "float64"):
            group = [case for case in cases(seed) if case.dtype == dtype]
            with jax.enable_x64(dtype == "float64"):
                if checker == "scipy":
                    verdicts = scipy_verdicts(group)
                else:
                    verdicts = list(map(ours if checker == "jaxlogreg" else jax_verdict, group))
            tally = Counter(zip((case.wrong for case in group), verdicts, strict=True))
            counts = tally[False, "fail"], tally[True, "pass"], verdicts.count("inconclusive")
            print(f"| {checker} | {dtype} | {len(group)} | {' | '.join(map(str, counts))} |")


def count_layer_verdicts(checkers: list[str], seed: int) -> None:
    print(
        "\n| checker | dtype | layers | right, failed | wrong, passed | inconclusive "
        "| right, given an rtol | wrong, given an rtol |"
    )
    print("|---|---|---|---|---|---|---|---|")
    for checker, verdict in (("jaxlogreg", ours_on_layer), ("check_grads", jax_on_layer)):
        for dtype in ("float32", "float64") if checker in checkers else ():
            group = [case for case in checker_layers.cases(seed) if case.dtype == dtype]
            with jax.enable_x64(dtype == "float64"):
                tally = Counter((case.wrong, verdict(case)) for case in group)
            undecided = tally[False, "inconclusive"] + tally[True, "inconclusive"]
            counts = tally[False, "fail"], tally[True, "pass"], undecided
            counts += tally[False, "rtol"], tally[True, "rtol"]
            print(f"| {checker} | {dtype} | {len(group)} | {' | '.join(map(str, counts))} |")


def time_large(size: int, seed: int) -> None:
    """Time a float32 function of many parameters: right, and with one entry off by 3%."""
    rng = np.random.default_rng(seed)
    x, entry = rng.normal(size=size).astype(np.float32), int(rng.integers(size))
    print(f"\n| {size:,} parameters | gradient | verdict | entry found | seconds |")
    print("|---|---|---|---|---|")
    for xp in (jnp, np):
        for factor in (1.0, 1.03):
            factors = np.ones_like(x)
            factors[entry] = factor
            start = time.perf_counter()
            report = check_gradient(
                lambda x, xp=xp: xp.sum(xp.sqrt(1 + x * x)),
                lambda x, xp=xp, factors=factors: factors * x / xp.sqrt(1 + x * x),
                xp.asarray(x),
            )
            seconds = time.perf_counter() - start
            found = report.worst.position == (entry,) if report.worst else ""
            kind = "right" if factor == 1 else "one entry off by 3%"
            print(f"| {xp.__name__} | {kind} | {report.verdict} | {found} | {seconds:.1f} |")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.checker", description=__doc__)
    parser.add_argument("--checkers", nargs="*", choices=CHECKERS, default=CHECKERS)
    parser.add_argument("--cases", nargs="*", choices=GROUPS, default=GROUPS)
    parser.add_argument("--size", type=int, default=1_000_000, help="of the timed case; 0 skips it")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    if "gradients" in options.cases:
        count_verdicts(options.checkers, options.seed)
    if "layers" in options.cases:
        count_layer_verdicts(options.checkers, options.seed)
    if options.size:
        time_large(options.size, options.seed)


if __name__ == "__main__":
    main(sys.argv[1:])
