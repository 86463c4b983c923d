import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from offrl.core.errors import UserError
from offrl.datasets.importing import ImportedLog
from offrl.datasets.parquet import read_buffer
from offrl.datasets.selection import Selected
from offrl.pipeline.config.params import FileDataset


@pytest.fixture
def load(tmp_path):
    def load(content, name="log.csv", **options):
        path = content if isinstance(content, Path) else tmp_path / name
        if isinstance(content, str):
            path.write_bytes(content.encode())
        elif isinstance(content, pd.DataFrame):
            (content.to_parquet if name.endswith("parquet") else content.to_csv)(path, index=False)
        elif isinstance(content, dict) and name.endswith("5"):
            with h5py.File(path, "w") as file:
                file.update(content)
        elif isinstance(content, dict):
            np.savez(path := path.with_suffix(".npz"), **content)
        out = tmp_path / "out" / "buffer.parquet"
        shutil.rmtree(out.parent, ignore_errors=True)
        try:
            entry = FileDataset(kind="file", source=str(path), **options)
            Selected(ImportedLog(path, entry), entry).save(out)
        except UserError:
            assert not list(out.parent.glob("*")), "a partial output was left"
            raise
        return read_buffer(out, sim_state=True)

    return load
