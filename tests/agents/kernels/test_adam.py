"""The fused Adam step of each device, with torch's Adam as the oracle."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from agents.kernels.numba_ops import NumbaOps
from agents.kernels.ops import AdamState, compute_adam_schedule
from agents.kernels.torch_ops import TorchOps, supports_triton
from wcst_env.common.files import ROOT

ROW_COUNTS = (1, 5, 200)


def assert_matches_torch_adam(ops, step_adam, row_count):
    """Compare four calls of `step_adam` on two runs. With `TorchOps`, the second run skips a step."""
    is_torch = isinstance(ops, TorchOps)
    rng = np.random.default_rng(0)
    initial = rng.normal(size=(2, row_count, 70))
    state = AdamState(*map(ops.make_array, (initial, 0 * initial, 0 * initial)))
    expected = [torch.tensor(weights) for weights in initial]
    optimisers = [torch.optim.Adam([weights], 0.01) for weights in expected]
    step_counts = np.zeros(2, int)
    for iteration in range(4):
        left, right = rng.normal(size=(2, row_count)), rng.normal(size=(2, 70))
        is_learning = np.array([True, not (is_torch and iteration == 1)])
        schedule = compute_adam_schedule(0.01 * is_learning, step_counts + 1)
        step_counts += is_learning
        product = step_adam(state, *map(ops.make_array, (left, right, schedule)))
        for run in is_learning.nonzero()[0]:
            expected[run].grad = torch.tensor(np.outer(left[run], right[run]))
            optimisers[run].step()
    np.testing.assert_allclose(ops.read_array(state.weights), np.stack(expected), atol=1e-5)
    if is_torch:
        np.testing.assert_allclose(
            ops.read_array(product), np.einsum("nr,nrc->nc", left, expected), atol=1e-3
        )


@pytest.mark.parametrize("row_count", ROW_COUNTS)
@pytest.mark.parametrize("device", ["numba", "cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_fused_adam_matches_torch_adam(device, row_count):
    ops = NumbaOps() if device == "numba" else TorchOps(device)
    assert_matches_torch_adam(ops, ops.step_adam_outer, row_count)


TRITON_SCRIPT = """
from agents.kernels.triton_adam import step_adam_outer
from tests.agents.kernels.test_adam import ROW_COUNTS, TorchOps, assert_matches_torch_adam
for row_count in ROW_COUNTS:
    assert_matches_torch_adam(TorchOps("cpu"), step_adam_outer, row_count)
"""


@pytest.mark.slow
def test_triton_adam_matches_torch_adam():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", TRITON_SCRIPT], env=environment, cwd=ROOT, check=True)


def test_triton_is_unsupported_where_it_cannot_compile():
    assert not supports_triton("cpu")  # as for a GPU on a machine with no C compiler
