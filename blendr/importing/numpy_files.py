"""Conversion of `.npy` and `.npz` files to tables, so that row and column detection is the same for all formats."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa

from blendr.data.target import Task
from blendr.errors import InputError, format_truncated_list
from blendr.files import check_archive
from blendr.importing.errors import NoPredictionsError, RowCountError
from blendr.importing.name_parsing import SplitName, parse_name
from blendr.tables.formats import check_size, translate_read_errors
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray

DEFAULT_COLUMN_NAME = "pred"

_MODEL_NAMES_KEY_PATTERN = re.compile(r"(model_?)?names|models", re.IGNORECASE)
_ZIP_SIGNATURE = b"PK"


def read_numpy_tables(
    path: Path, task: Task, row_counts: dict[SplitName, int]
) -> list[tuple[TableFile, SplitName | None]]:
    """Read a NumPy file as one table per split.

    Parameters
    ----------
    path : Path
        A `.npy` or `.npz` file. Pickled arrays are refused.
    task : Task
        The task, whose output count identifies the class axis.
    row_counts : dict of split name to int
        The row count of each split, which identifies the row axis.

    Returns
    -------
    list of (table, split)
        `split` comes from the arrays' keys if both splits have the same row count, and is None otherwise.
    """
    arrays = _load_arrays(path)
    model_names = next((array for key, array in arrays.items() if _MODEL_NAMES_KEY_PATTERN.fullmatch(key)), None)
    is_row_count_ambiguous = len(set(row_counts.values())) < len(row_counts)

    columns_by_table: defaultdict[tuple[int, SplitName | None], dict[str, AnyArray]] = defaultdict(dict)
    for key, array in arrays.items():
        row_axes = [axis for axis, size in enumerate(array.shape) if size in row_counts.values()]
        is_metadata = array is model_names or array.ndim == 0 or (len(arrays) > 1 and not row_axes)
        if is_metadata:
            continue
        array = np.moveaxis(array, row_axes[0] if row_axes else 0, 0)
        check_size(path, len(array), array[:1].size)
        split: SplitName | None = None
        if is_row_count_ambiguous and key:
            split = parse_name(key).split or "OOF"
        array = _normalize_array(array, task, path)
        columns_by_table[len(array), split] |= _split_into_columns(key, array, task, model_names)

    if not columns_by_table:
        shapes = format_truncated_list(f"{key} {array.shape}" for key, array in arrays.items())
        raise RowCountError(f"{path} has no array with the train or test row count; got {shapes}. Check the file.")
    with translate_read_errors(path):
        return [(TableFile(path, pa.table(columns)), split) for (_, split), columns in columns_by_table.items()]


def _load_arrays(path: Path) -> dict[str, AnyArray]:
    """Return the arrays by key or by field name. A plain `.npy` array has the empty key."""
    with translate_read_errors(path), path.open("rb") as file:
        try:
            if file.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE:
                with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                    check_archive(path)
                    return {key: entry for key, entry in archive.items() if isinstance(entry, np.ndarray)}
            file.seek(0)
            array = np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise InputError(
                f"{path} contains a pickle, which can run arbitrary code when it is loaded. "
                f"If you trust it, convert it in Python: {_format_conversion_code(path)}"
            ) from error
    if array.dtype.names:
        return {field_name: array[field_name] for field_name in array.dtype.names}
    return {"": array}


def _format_conversion_code(path: Path) -> str:
    load_call = f"np.load({str(path)!r}, allow_pickle=True)"
    if path.suffix.lower() == ".npz":
        save_call = f"np.savez('converted.npz', **{{k: np.array(v.tolist()) for k, v in {load_call}.items()}})"
    else:
        save_call = f"np.save('converted.npy', {load_call}.astype(float))"
    return f"import numpy as np; {save_call}"


def _normalize_array(array: AnyArray, task: Task, path: Path) -> AnyArray:
    """Return `array` with the axes (row, model or fold, output), the last two optional, in a dtype that Arrow has."""
    trailing_shape = [size for size in array.shape[1:] if size != 1]
    array = array.reshape(len(array), *trailing_shape)
    if array.ndim > 3 or array.size == 0:
        raise NoPredictionsError(
            f"{path} has an array of shape {array.shape}. Save it with shape (rows,) or (rows, classes)."
        )
    if array.dtype.kind == "f":
        array = array.astype(np.float64 if array.itemsize > 4 else np.float32, copy=False)
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.ndim == 3 and task.output_count > 1 and array.shape[1] == task.output_count != array.shape[2]:
        return array.swapaxes(1, 2)
    return array


def _split_into_columns(key: str, array: AnyArray, task: Task, model_names: AnyArray | None) -> dict[str, AnyArray]:
    """Return the columns of `array`, each named by `key` and its position on the trailing axes: `oof_lgbm_2`."""
    axis_labels = [[str(index) for index in range(size)] for size in array.shape[1:]]
    has_model_axis = array.ndim == 3 or (array.ndim == 2 and task.output_count == 1)
    if has_model_axis and model_names is not None and model_names.shape == array.shape[1:2]:
        axis_labels[0] = [str(name) for name in model_names]

    columns = {}
    for indices in np.ndindex(array.shape[1:]):
        labels = [axis_labels[axis][index] for axis, index in enumerate(indices)]
        name = "_".join(part for part in (key, *labels) if part)
        columns[name or DEFAULT_COLUMN_NAME] = array[:, *indices]
    return columns
