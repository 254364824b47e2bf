"""The objects that `blendr.load` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from blendr.blenders.base import Blender
from blendr.blenders.fits import FittedBlend
from blendr.competition.submission_layout import SubmissionLayout, create_submission_rows
from blendr.errors import InputError, format_truncated_list
from blendr.features.timeline import TimeColumn
from blendr.files import write_atomically
from blendr.metrics.rules import DecisionRule
from blendr.pool.inputs import MemberLoader, PredictionsLike
from blendr.pool.validation import InputSchema
from blendr.prediction.graph import Chunk, ExternalNode, Node, list_nodes
from blendr.prediction.rows import ExternalPredictions, RowsLike, align_external_predictions, open_rows
from blendr.prediction.user_files import UserFiles
from blendr.submissions.table import build_submission_table, compress_for_path, format_csv
from blendr.submissions.validation import validate_submission
from blendr.tables.schema import TableSchema, read_with_schema
from blendr.tables.table_file import TableFile
from blendr.typing import AnyArray, FloatArray

MAX_CHUNK_CELL_COUNT = 500_000  # of the input; the folds' intermediate matrices are about 100 times as large
MIN_CHUNK_ROW_COUNT = 1024
MAX_CHUNK_ROW_COUNT = 32_768


@dataclass(eq=False, repr=False, kw_only=True)
class Predictor:
    """A member or blend with its fitted models. `Workspace.export` writes one, and `blendr.load` reads it.

    Attributes
    ----------
    root : Node
        The member or blend, with the nodes that it depends on.
    rule : DecisionRule
        Converts the predictions of `root` to what the metric scores.
    output_schema : InputSchema
        The metric and the classes.
    feature_schema : TableSchema
        The type of each column that the rows must have.
    time_column : TimeColumn or None
    layout : SubmissionLayout
    requires_whole_batch : bool
        Whether a user's feature function reads other rows, so that the rows must not be split into chunks.
    user_files : UserFiles
    """

    root: Node
    rule: DecisionRule
    output_schema: InputSchema
    feature_schema: TableSchema
    time_column: TimeColumn | None
    layout: SubmissionLayout
    requires_whole_batch: bool = False
    user_files: UserFiles = field(default_factory=UserFiles)

    def __repr__(self) -> str:
        return f"Predictor({self.root.name!r}, metric={self.output_schema.metric.name!r})"

    @property
    def external_members(self) -> list[str]:
        """The names of the members whose predictions must be passed in `members`."""
        return sorted({node.name for node in list_nodes([self.root]) if isinstance(node, ExternalNode)})

    def predict(self, rows: RowsLike, members: Mapping[str, ExternalPredictions] | None = None) -> AnyArray:
        """Predict new rows.

        Parameters
        ----------
        rows : DataFrame or path
            A table with the test table's columns, in any order.
        members : mapping of str to array-like of shape (row_count[, output_count]), DataFrame or path, optional
            The predictions of each of `external_members`. A table with the id column is matched by id.

        Returns
        -------
        ndarray of shape (row_count,) or (row_count, output_count)
            What the metric scores: probabilities, values or labels.
        """
        return self.output_schema.format_output(self._compute_decisions(rows, self._open_rows(rows), members or {}))

    def submit(self, rows: RowsLike, out: str | Path, members: Mapping[str, ExternalPredictions] | None = None) -> Path:
        """Write a validated submission for new rows, in their order and with the sample's columns.

        Parameters
        ----------
        rows, members
            As in `predict`. The rows also need the id column.
        out : path
            A .csv or .csv.gz file.

        Returns
        -------
        Path
        """
        path = Path(out)
        content = self.format_submission(rows, path, members)
        with write_atomically(path) as file:
            file.write(content)
        return path

    def format_submission(
        self, rows: RowsLike, path: Path, members: Mapping[str, ExternalPredictions] | None = None
    ) -> bytes:
        """Return the validated bytes that `submit` would write to `path`."""
        table = self._open_rows(rows)
        if not path.name.lower().endswith((".csv", ".csv.gz")):
            raise InputError(f"Cannot write a submission to {path}. Name a file that ends in .csv or .csv.gz.")
        sources = [rows, *(members or {}).values()]
        input_paths = [Path(source).resolve() for source in sources if isinstance(source, str | Path)]
        if path.resolve() in input_paths:
            raise InputError(f"{path} is an input of this prediction. Choose another output file.")
        submission_rows = create_submission_rows(self.layout, table)
        decisions = self._compute_decisions(rows, table, members or {})
        content = format_csv(build_submission_table(self.layout, submission_rows, decisions))
        if problems := validate_submission(self.layout, submission_rows, TableFile(Path("submission.csv"), content)):
            raise InputError(f"{path} was not written. {' '.join(problems)} Check the rows and the members.")
        return compress_for_path(content, path)

    def get_chunk_size(self, row_count: int) -> int:
        """Return how many of `row_count` rows are predicted together."""
        if self.requires_whole_batch:
            return row_count
        max_row_count = MAX_CHUNK_CELL_COUNT // max(len(self.feature_schema), 1)
        return min(max(max_row_count, MIN_CHUNK_ROW_COUNT), MAX_CHUNK_ROW_COUNT, row_count)

    def create_chunk(self, features: pd.DataFrame, external_predictions: Mapping[str, FloatArray]) -> Chunk:
        """Return the input of the nodes for `features`, which have the types of `feature_schema`."""
        features = features.reset_index(drop=True)
        timeline = self.time_column.create_timeline(features) if self.time_column else None
        return Chunk(features, timeline, external_predictions)

    def _open_rows(self, rows: RowsLike) -> TableFile:
        table = open_rows(rows, [*self.feature_schema, *self.layout.id_columns, *self.layout.copied_columns])
        if not len(table):
            raise InputError(f"{table.path} is empty. Give at least one row.")
        return table

    def _compute_decisions(
        self, rows: RowsLike, table: TableFile, members: Mapping[str, ExternalPredictions]
    ) -> AnyArray:
        """Return the decisions, of shape (row_count, column_count), with labels as class indices."""
        self._check_member_names(members)
        features = read_with_schema(table, self.feature_schema)
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        id_columns = self.layout.id_columns
        external_predictions = {
            name: align_external_predictions(name, members[name], table, index, id_columns, self.output_schema)
            for name in self.external_members
        }
        chunk_size = self.get_chunk_size(len(features))
        decisions = []
        with self.user_files.activate():
            for start in range(0, len(features), chunk_size):
                row_slice = slice(start, start + chunk_size)
                chunk_predictions = {name: values[row_slice] for name, values in external_predictions.items()}
                chunk = self.create_chunk(features.iloc[row_slice], chunk_predictions)
                decisions.append(self.rule(self._clip_probabilities(chunk.evaluate_node(self.root))))
        return np.concatenate(decisions)

    def _clip_probabilities(self, predictions: FloatArray) -> FloatArray:
        return self.output_schema.metric.clip_probabilities(self.output_schema.task, predictions)

    def _check_member_names(self, members: Mapping[str, ExternalPredictions]) -> None:
        """Require every external member. One that the blend does not use may be given too, as in `Blend.predict`."""
        external_names = self.external_members
        if missing_names := [name for name in external_names if name not in members]:
            raise InputError(
                f"{self.root.name!r} needs predictions from {format_truncated_list(missing_names, 25)}, which blendr "
                f"did not train. Pass members={{{missing_names[0]!r}: predictions}}, "
                f"or --member {missing_names[0]}=FILE on the command line."
            )
        computed_names = {node.name for node in list_nodes([self.root])}.difference(external_names)
        if unexpected_names := sorted(computed_names.intersection(members)):
            raise InputError(
                f"The predictor computes {format_truncated_list(unexpected_names)} itself. Remove that from `members`."
            )


@dataclass(eq=False, repr=False, kw_only=True)
class BlendPredictor:
    """A fitted blend without its OOF predictions. `Blend.save` writes one, and `blendr.load` reads it.

    Attributes
    ----------
    schema : InputSchema
    fit : FittedBlend
    rule : DecisionRule
    input_names : list of str
        The members that the blend was given, including those that the audit left out.
    """

    schema: InputSchema
    fit: FittedBlend
    rule: DecisionRule
    input_names: list[str]

    @classmethod
    def from_blender(cls, blender: Blender, input_names: Sequence[str] | None = None) -> "BlendPredictor":
        """Return the parts of the fitted `blender` that prediction needs. By default, no member was left out."""
        schema = blender.schema_
        names = list(input_names or schema.names)
        return cls(schema=schema, fit=blender.fitted_blend_, rule=blender.rule_, input_names=names)

    def __repr__(self) -> str:
        return f"BlendPredictor({int(self.fit.used_mask.sum())} members, metric={self.schema.metric.name!r})"

    def predict(self, test: PredictionsLike, features: pd.DataFrame | ArrayLike | None = None) -> AnyArray:
        """Blend the members' predictions for new rows. The parameters and the result are those of `Blend.predict`."""
        return self.schema.format_output(self.rule(self.combine(test, features)))

    def combine(self, test: PredictionsLike, features: pd.DataFrame | ArrayLike | None = None) -> FloatArray:
        """Return the blend before its decision rule, of shape (row_count, output_count)."""
        members = MemberLoader.from_input(test).group_class_columns(self.schema.task)
        if self.input_names != self.schema.names and not (members.has_names and self.schema.has_names):
            members = self._select_by_position(members)
        return self.fit.predict(self.schema.load_predictions(members, self.fit.used_mask, features))

    def _select_by_position(self, members: MemberLoader) -> MemberLoader:
        """Return those of `members`, which are in the order of `input_names`, that passed the audit."""
        members = members.reorder_members(self.input_names, False, np.ones(len(self.input_names), dtype=bool))
        key_by_name = dict(zip(self.input_names, members.names, strict=True))
        return MemberLoader(self.schema.names, lambda name: members.load_member(key_by_name[name]))
