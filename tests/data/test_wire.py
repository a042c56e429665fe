import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from jaxlogreg.data.wire import decode, encode
from jaxlogreg.maths.sums import Block, logits


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6.0).reshape(2, 3).T,
        np.array([1.5, np.nan], jnp.bfloat16),
        np.zeros((0, 3), np.float32),
        np.array(["a\n", "é"]),
        np.array(["a", 1], object),
        np.array(["2020-01-01"], "datetime64[D]"),
        np.float32(2),
    ],
    ids=lambda array: array.dtype.name,
)
def test_arrays_arrive_as_they_left(array):
    _, found = decode(encode([np.int8(1), array]))
    assert (type(found), found.dtype, found.shape) == (type(array), array.dtype, array.shape)
    assert repr(found.tolist()) == repr(array.tolist())


def test_records_and_functions_arrive_by_name():
    block, function = decode(encode((Block(csr_array(np.eye(2))), logits)))
    assert (type(block), block.y, function) == (Block, None, logits)
    assert_array_equal(block.X.toarray(), np.eye(2))


@pytest.mark.parametrize("name", ["posixpath:join", "jaxlogreg.data.wire:import_module"])
def test_only_the_packages_own_names_are_looked_up(name):
    with pytest.raises(RuntimeError, match="unknown here"):
        decode(b'["function", "%s"]\n' % name.encode())
