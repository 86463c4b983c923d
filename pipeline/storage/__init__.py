"""Everything that is read or written: params, buffers, snapshots, results and MLflow."""
