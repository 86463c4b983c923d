import os
from pathlib import Path

import pytest
import torch

torch.set_num_threads(1)
for name in ("MLFLOW_TRACKING_URI", "DVC_ROOT", "DVC_EXP_NAME", "OFFRL_RECOMPUTE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def shared():
    if not (folder := os.environ.get("OFFRL_TEST_DATA")):
        pytest.skip("OFFRL_TEST_DATA is not set")
    return Path(folder)
