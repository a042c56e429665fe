import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import jaxlogreg as jl
from jaxlogreg.fitting.fit import fit_quietly
from jaxlogreg.fitting.options import Options
from jaxlogreg.inputs.filter_lock import FILTER_LOCK
from tests import oracle

X, Y = oracle.make(100, 3)


def test_a_quiet_fit_returns_its_warning():
    model, warning = fit_quietly(X, X[:, 0] > 0)
    assert (model.status, type(warning)) == ("separated", jl.SeparationWarning)
    assert fit_quietly(X, Y)[1] is None
    of_a_path = {"penalty_factor": None, "column_scales": None}
    assert vars(Options()).items() <= (jl.fit.__kwdefaults__ | of_a_path).items()


@pytest.mark.parametrize("function", [jl.fit, jl.fit_path, jl.cross_validate])
def test_a_warning_points_to_the_callers_line(function):
    with pytest.warns(jl.ConvergenceWarning) as caught:
        function(X, Y, l2=1e-3, max_iter=0)
    assert {each.filename for each in caught} == {__file__}


def test_no_call_swaps_the_filters_while_another_thread_could(monkeypatch):
    frame = pd.DataFrame(X, columns=[*"abc"]).astype({"a": "Float64", "b": pd.SparseDtype("f8", 0)})
    column, reordered = frame["a"], frame.iloc[:, ::-1]
    labels = pd.DataFrame(pd.Categorical(Y, ordered=True))

    def work():
        model = jl.fit(X, Y, offset=X[:, 0], solver="gd", tol=0, max_iter=1)
        model.summary(X, Y, offset=X[:, 0]).to_frame()
        model.evaluate(X, Y, offset=X[:, 0])
        jl.fit(frame, labels, offset=column).predict(reordered, offset=column)
        jl.cross_validate(X, Y, l2=[0, 1], folds=2, groups=np.arange(100) % 10)

    def is_free():
        return FILTER_LOCK.acquire(blocking=False) and not FILTER_LOCK.release()

    def watched(self):
        if other.submit(is_free).result():
            unguarded.append(sys._getframe(1).f_code.co_filename)
        return enter(self)

    work()  # imports have filters of their own
    enter, unguarded = warnings.catch_warnings.__enter__, []
    with ThreadPoolExecutor(1) as other, monkeypatch.context() as patch:
        patch.setattr(warnings.catch_warnings, "__enter__", watched)
        work()
    assert not unguarded
