"""What every reader of a user's Parquet file checks first."""

import pyarrow as pa

from heliostat_base.errors import UsageError


def refuse_pickled_columns(schema: pa.Schema, path: object) -> None:
    """Ray Data registers an Arrow type that unpickles its values as they are read."""
    if b"arrow_pickled_object" in schema.serialize().to_pybytes():
        raise UsageError(f"{path} holds pickled Python objects, which are never loaded.")
