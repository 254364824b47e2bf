"""Reading of one file into fragments, each with some rows of one model's OOF or test predictions."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from blendr.competition.competition import Competition
from blendr.importing.column_selection import FOLD_COLUMN_PATTERN, ColumnSelector
from blendr.importing.errors import NoPredictionsError
from blendr.importing.name_parsing import ParsedName, SplitName, normalize_name
from blendr.importing.numpy_files import read_numpy_tables
from blendr.importing.options import ImportOptions
from blendr.importing.plain_csv import parse_plain_csv
from blendr.importing.row_matching import RowMatch, RowMatcher
from blendr.importing.source_files import SourceFile
from blendr.importing.target_detection import TargetDetector
from blendr.tables.columns import read_concatenated_column
from blendr.tables.table_file import TableFile
from blendr.typing import FloatArray, IntArray

_MODEL_COLUMN_PATTERN = r"(?i)(model|member)(_?name)?"


@dataclass(kw_only=True)
class PredictionFragment:
    """Predictions of one model for some or all rows of one split.

    Attributes
    ----------
    source : SourceFile
        The file that the values come from.
    columns : list of str
        The columns that the values come from.
    parsed_name : ParsedName
        The parsed column name. Its `model_name` is empty unless the file contains several models.
    row_match : RowMatch
        The competition rows of the values.
    values : ndarray of shape (row_count, output_count)
        The predictions.
    fold_ids : ndarray of shape (row_count,) or None
        The codes of the file's fold column.
    notes : list of str
        How the file's other columns were interpreted.
    """

    source: SourceFile
    columns: list[str]
    parsed_name: ParsedName
    row_match: RowMatch
    values: FloatArray
    fold_ids: IntArray | None
    notes: list[str]

    @property
    def split(self) -> SplitName:
        """The split that the rows belong to."""
        return self.row_match.split

    @property
    def model_key(self) -> str:
        """The normalized model name, which pairs OOF columns with test columns."""
        return normalize_name(self.parsed_name.model_name)

    @property
    def fold_number(self) -> int | None:
        """The fold in the column name, or else in the path."""
        return self.source.parsed_path.fold if self.parsed_name.fold is None else self.parsed_name.fold


class FragmentReader:
    """Reads files into fragments. One reader is shared by all threads of an import."""

    def __init__(self, competition: Competition, options: ImportOptions) -> None:
        self._competition = competition
        self._options = options
        self._row_matcher = RowMatcher(competition, options.id)
        self._target_detector = TargetDetector(competition.target)
        self._feature_names = set(competition.feature_names)

    def read_fragments(self, source: SourceFile, default_split: SplitName | None) -> list[PredictionFragment]:
        """Read a file. `default_split` applies if neither the names nor the rows identify the split."""
        path = source.path
        if self._competition.test_ids is None and source.parsed_stem.split == "test":
            raise NoPredictionsError(f"{path} is named like test predictions, but this workspace has no test rows.")
        if path.suffix.lower() in (".npy", ".npz"):
            tables = read_numpy_tables(path, self._competition.target.task, self._row_matcher.row_counts)
        else:
            table = TableFile(path, parse_body=parse_plain_csv)
            self._row_matcher.infer_header(table)
            tables = [(table, None)]

        fragments = []
        for table, split in tables:
            fragments += self._read_table(source, table, split or source.split or default_split)
        return fragments

    def _read_table(
        self, source: SourceFile, table: TableFile, split_hint: SplitName | None
    ) -> list[PredictionFragment]:
        row_match = self._row_matcher.match_rows(table, split_hint)
        selector = ColumnSelector(self._competition, self._target_detector, table, row_match, self._options)
        predictions = selector.select_predictions()
        if any(prediction.values.shape[1] == 1 for prediction in predictions):
            self._competition.require_positive(f"{source.path}, having one column for two classes,")

        fold_ids = self._read_fold_ids(table)
        has_several_models = len({prediction.parsed_name.model_name for prediction in predictions}) > 1
        fragments = []
        for prediction in predictions:
            model_name = prediction.parsed_name.model_name if has_several_models else ""
            fragment = PredictionFragment(
                source=source,
                columns=prediction.columns,
                parsed_name=replace(prediction.parsed_name, model_name=model_name),
                row_match=row_match,
                values=prediction.values,
                fold_ids=fold_ids,
                notes=selector.notes,
            )
            fragments.append(fragment)
        return self._split_by_model_column(table, fragments)

    def _find_metadata_column(self, table: TableFile, pattern: str) -> str | None:
        matching_columns = (column for column in table.columns if re.fullmatch(pattern, column))
        return next((column for column in matching_columns if column not in self._feature_names), None)

    def _read_fold_ids(self, table: TableFile) -> IntArray | None:
        column = self._find_metadata_column(table, FOLD_COLUMN_PATTERN)
        if column is None:
            return None
        fold_ids, _ = pd.factorize(read_concatenated_column([table], column), sort=True)
        return np.asarray(fold_ids)

    def _split_by_model_column(self, table: TableFile, fragments: list[PredictionFragment]) -> list[PredictionFragment]:
        """Split the fragments of a long-format table, in which a text column names each row's model."""
        column = self._find_metadata_column(table, _MODEL_COLUMN_PATTERN)
        if column is None or table.read_numbers(column) is not None:
            return fragments
        model_names = table.read_text(column).to_pandas()
        if model_names.nunique() < 2:
            return fragments
        return [
            _select_model_rows(fragment, np.flatnonzero(model_names == model_name), model_name)
            for model_name in model_names.dropna().unique()
            for fragment in fragments
        ]


def _select_model_rows(fragment: PredictionFragment, table_indices: IntArray, model_name: str) -> PredictionFragment:
    qualified_name = f"{model_name}_{fragment.parsed_name.model_name}".strip("_")
    return replace(
        fragment,
        parsed_name=replace(fragment.parsed_name, model_name=qualified_name),
        row_match=replace(fragment.row_match, indices=fragment.row_match.indices[table_indices]),
        values=fragment.values[table_indices],
        fold_ids=None if fragment.fold_ids is None else fragment.fold_ids[table_indices],
    )
