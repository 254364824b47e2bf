"""The format of a submission as plain values, so that one can be written and checked for any rows."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from blendr.tables.ids import check_ids, convert_to_ids, join_id_parts, read_ids
from blendr.tables.table_file import TableFile
from blendr.typing import IntArray

ID_PLACEHOLDER = "{id}"


@dataclass(frozen=True)
class SubmissionLayout:
    """The columns of a submission and its valid values. `dataclasses.asdict` makes it serializable as JSON.

    An output is a target, or a class if the submission has a probability for each class.

    Attributes
    ----------
    columns : list of str
        The header. A column with no other role is copied from the predicted rows.
    id_columns : list of str
        The columns that identify a predicted row, named as in the train table.
    key_columns : list of str
        The columns that identify a row of the submission; empty if rows are matched by position.
    prediction_columns : list of str
        The column of each output. In long format, all outputs share one column.
    constants : dict of str to str
        For new rows, the value of each column that only the sample has.
    output_column : str or None
        In long format, the column that names each row's output.
    output_templates : list of str
        In long format, each output's cell in `output_column`, such as "age" or "{id}_age".
    labels : list of list of str
        Each output's labels in class order, as they are submitted; empty if the submission holds numbers.
    max_label_count : int
        The number of space-separated labels that a cell may hold.
    minimum, maximum : float or None
        The valid range of numbers.
    row_sum : {"one", "positive", None}
        The requirement on the sum of a row's class probabilities.
    separator : str
        The sample's separator, which is accepted as well as a comma.
    """

    columns: list[str]
    id_columns: list[str]
    key_columns: list[str]
    prediction_columns: list[str]
    constants: dict[str, str]
    output_column: str | None
    output_templates: list[str]
    labels: list[list[str]]
    max_label_count: int
    minimum: float | None
    maximum: float | None
    row_sum: Literal["one", "positive"] | None
    separator: str

    @property
    def copied_columns(self) -> list[str]:
        """The columns that hold no predictions."""
        return [name for name in self.columns if name not in self.prediction_columns]


@dataclass(frozen=True)
class SubmissionRows:
    """The rows of a submission, before predictions are filled in.

    Attributes
    ----------
    cells : dict of str to pyarrow.Array
        The text of each of the layout's `copied_columns`.
    row_indices : ndarray of shape (submission_row_count,)
        The predicted row that each submission row is for.
    output_indices : ndarray of shape (submission_row_count,) or None
        In long format, the output that each submission row is for.
    """

    cells: dict[str, pa.Array]
    row_indices: IntArray
    output_indices: IntArray | None = None

    def get_keys(self, layout: SubmissionLayout, exact: bool = True) -> pa.Array:
        """Return the key of each row. `layout.key_columns` must not be empty."""
        return join_id_parts([self.cells[name] for name in layout.key_columns], exact)


def create_submission_rows(layout: SubmissionLayout, table: TableFile) -> SubmissionRows:
    """Return the submission rows for the rows of `table`, in its order."""
    repeat_count = len(layout.output_templates) or 1
    row_indices, output_indices = np.divmod(np.arange(len(table) * repeat_count), repeat_count)
    ids = check_ids(read_ids(table, layout.id_columns), table.path) if layout.id_columns else None
    cells = {}
    for name in layout.copied_columns:
        if name == layout.output_column:
            cells_by_output = [_fill_template(template, ids) for template in layout.output_templates]
            cells[name] = pa.concat_arrays(cells_by_output).take(output_indices * len(table) + row_indices)
        elif name in layout.constants and name not in table:
            cells[name] = pa.repeat(layout.constants[name], len(row_indices))
        else:
            cells[name] = convert_to_ids(table.read_text(name)).take(row_indices)
    return SubmissionRows(cells, row_indices, output_indices if layout.output_column else None)


def _fill_template(template: str, ids: pa.Array) -> pa.Array:
    prefix, placeholder, suffix = template.partition(ID_PLACEHOLDER)
    return pc.binary_join_element_wise(prefix, ids, suffix, "") if placeholder else pa.repeat(template, len(ids))
