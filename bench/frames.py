"""From a frame with categories to coefficients, against glum on the same frame.

    python -m bench.frames --data FOLDER

The folder holds `adult`, `bank_marketing` and `amazon_access`; without it, only generated clicks
are run. Both fit C=1 with each category's first level as its base. glum runs at the loosest of its
tolerances that reaches the gap, and one outside objective scores both.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse

from bench import reference
from bench.measure import Fresh, machine
from bench.problems import with_c

GAP = 1e-6
GLUM_TOLERANCES = (1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
Data = tuple[pd.DataFrame, np.ndarray]


def adult(folder: Path) -> Data:
    read = partial(pd.read_csv, header=None, skipinitialspace=True, comment="|")
    table = pd.concat(map(read, sorted(folder.glob("adult/*.csv.gz"))), ignore_index=True)
    return table.drop(columns=14).add_prefix("c"), table[14].str.startswith(">").to_numpy()


def bank(folder: Path) -> Data:
    table = pd.read_csv(folder / "bank_marketing/bank-full.csv.gz", sep=";")
    table = table.sample(1_000_000, replace=True, random_state=0, ignore_index=True)
    return table.drop(columns="y"), (table.y == "yes").to_numpy()


def amazon(folder: Path) -> Data:
    table = pd.read_csv(folder / "amazon_access/train.csv.gz")
    return table.drop(columns="ACTION").astype("category"), table.ACTION.to_numpy()


def clicks(sizes: tuple[int, ...], _: Path, n: int = 500_000) -> Data:
    """Five numbers, and categories of these sizes whose levels follow Zipf's law."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x")
    logits = frame.to_numpy() @ rng.normal(0, 0.3, 5) - 2.5
    for j, size in enumerate(sizes):
        shares = 1 / np.arange(1, size + 1)
        codes = rng.choice(size, n, p=shares / shares.sum())
        frame[f"c{j}"] = pd.Categorical(codes)
        logits += rng.normal(0, 0.4, size)[codes]
    return frame, rng.logistic(size=n) < logits


FILES = {"adult": adult, "bank": bank, "amazon": amazon}
CASES = FILES | {
    "clicks-hundreds": partial(clicks, (4, 7, 24, 50, 100, 200)),
    "clicks-thousands": partial(clicks, (7, 24, 200, 800, 1_500, 2_500)),
}


def load(case: str, folder: Path) -> Data:
    """With categoricals for text, since glum needs them."""
    frame, y = CASES[case](folder)
    texts = frame.select_dtypes(exclude=["number", "category"])
    return frame.astype(dict.fromkeys(texts, "category")), y.astype(int)


def design(frame: pd.DataFrame) -> scipy.sparse.csr_array:
    parts = [
        scipy.sparse.eye_array(len(column.cat.categories)).tocsr()[column.cat.codes.to_numpy()][
            :, 1:
        ]
        if column.dtype == "category"
        else scipy.sparse.csr_array(column.to_numpy(float)[:, None])
        for _, column in frame.items()
    ]
    return scipy.sparse.hstack(parts, "csr")


def contender(name: str, case: str, folder: Path) -> Callable[[float | None], np.ndarray]:
    frame, y = load(case, folder)

    def ours(_: float | None) -> np.ndarray:
        import jaxlogreg as jl

        return reference.as_theta(*jl.fit(frame, y, l2=0.5 / len(y)).params)

    def glum(tol: float | None) -> np.ndarray:
        from glum import GeneralizedLinearRegressor

        model = GeneralizedLinearRegressor(
            family="binomial", alpha=1 / len(y), l1_ratio=0, drop_first=True, gradient_tol=tol
        ).fit(frame, y)
        return reference.as_theta(model.coef_, model.intercept_)

    return ours if name == "jaxlogreg" else glum


def race(case: str, folder: Path, repeats: int, limit: float) -> str:
    frame, y = load(case, folder)
    problem = with_c(design(frame), y)
    with Fresh(contender, "jaxlogreg", case, folder) as fit:
        theta = fit(None).result
        seconds = min(fit(None).seconds for _ in range(repeats))
    best = reference.minimum(problem, theta)

    def gap(theta: np.ndarray) -> float:
        return max(reference.objective(problem, theta) / best - 1, 0)

    row = f"| {case} | {len(y):,} x {problem.X.shape[1]:,} | {seconds:.3g} s | {gap(theta):.0e} |"
    try:
        with Fresh(contender, "glum", case, folder) as fit:
            for tol in GLUM_TOLERANCES:
                if (reached := gap(fit(tol, limit=limit).result)) <= GAP:
                    break
            theirs = min(fit(tol, limit=limit).seconds for _ in range(repeats))
    except TimeoutError:
        return f"{row} over {limit:g} s | | over {limit / seconds:.1f} |"
    except (ImportError, RuntimeError, EOFError) as error:
        return f"{row} failed: {error!r:.60} | | |"
    return f"{row} {theirs:.3g} s | {reached:.0e} | {theirs / seconds:.1f} |"


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES)
    parser.add_argument("--repeats", type=int, default=3, help="the least time counts")
    parser.add_argument("--limit", type=float, default=120, help="seconds for one of glum's fits")
    options = parser.parse_args(argv)
    cases = options.cases or [case for case in CASES if options.data or case not in FILES]
    if not options.data and FILES.keys() & cases:
        parser.error("these cases need --data")
    print(machine(), end="\n\n")
    print("| data | rows x terms | jaxlogreg | gap | glum | gap | ratio |\n" + "|---" * 7 + "|")
    for case in cases:
        print(race(case, options.data, options.repeats, options.limit), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
