import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from offrl.api.arguments import env_argument, path_argument
from offrl.core.buffer import Buffer
from offrl.core.errors import UserError
from offrl.core.parsing import parse
from offrl.datasets.importing import ImportedLog
from offrl.datasets.options import ImportOptions, Selection
from offrl.datasets.parquet import is_buffer, read_buffer
from offrl.datasets.selection import Selected, Source
from offrl.datasets.summary import describe_provenance

type Data = Buffer | str | os.PathLike[str] | pd.DataFrame | Mapping[str, Any]


class _DatasetSettings(Selection, ImportOptions):
    pass


def load_dataset(source: Data, **settings: Any) -> Buffer:
    """Reads a file, a folder, a DataFrame or a dict of arrays.

    The settings are those of a `file` dataset in params.yaml, such as `env`, `columns` and `rows`.
    """
    options, given = parse(_DatasetSettings, settings, ""), source
    if options.env:
        env_argument(options.env, options.env_kwargs)
    if not isinstance(source, Buffer | pd.DataFrame | Mapping):
        given = path_argument("source", source, "a path, a DataFrame or a dict of arrays")
    reading = options.model_fields_set & ImportOptions.model_fields.keys()
    rows: Source
    if isinstance(given, Buffer):
        if reading:
            raise UserError(f"{min(reading)}: this data is loaded already, so it cannot apply")
        rows = given
    elif isinstance(given, Path) and is_buffer(given) and not reading:
        rows = read_buffer(given, sim_state=options.restore)
    else:
        rows = ImportedLog(given, options)
    if "growing" not in settings and rows.header.grows_from:
        options = options.model_copy(update={"growing": True})
    for key, value in describe_provenance(rows.header.provenance):
        logging.getLogger(__name__).info("%s: %s", key, value)
    return Selected(rows, options).load(options.restore)


def as_buffer(data: Data) -> Buffer:
    if not isinstance(data, Buffer | pd.DataFrame | Mapping):
        path_argument("data", data, "what load_dataset returns or takes")
    return data if isinstance(data, Buffer) else load_dataset(data)
