import numpy as np
from numpy.testing import assert_array_equal


def assert_same_rows(found, expected):
    """Whatever their columns were called, and whatever the logger's chances were."""
    unnamed = {"observation": {"features"}, "action": {"features"}}
    specs = (buffer.header.spec.model_dump(exclude=unnamed) for buffer in (found, expected))
    assert next(specs) == next(specs)
    assert found.columns.keys() | {"propensity"} == expected.columns.keys() | {"propensity"}
    for name in found.columns.keys() & expected.columns.keys():
        column = expected.columns[name]
        assert_array_equal(found.columns[name], column, err_msg=name)


def counts(buffer):
    """Episodes, transitions, and terminated episodes."""
    return buffer.ends.sum(), len(buffer), buffer.terminated.sum()


def arrays(rows=6, **more):
    seen = np.arange(2.0 * rows).reshape(rows, 2)
    return {
        "observations": seen,
        "actions": np.linspace(-1, 1, rows),
        "rewards": np.ones(rows),
        **more,
    }
