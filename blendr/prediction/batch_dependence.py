"""Testing whether a user's feature function gives a new row the same features in any batch."""

import pandas as pd

from blendr.errors import InputError, format_truncated_list
from blendr.features.alignment import find_changed_columns
from blendr.features.function import TableFunction
from blendr.prediction.graph import Node, TrainedNode, list_nodes

MAX_PROBE_ROW_COUNT = 2000


def find_table_functions(root: Node) -> dict[TableFunction, str]:
    """Return each fitted function under `root` that reads other rows, with the name of a member that uses it."""
    functions: dict[TableFunction, str] = {}
    for node in list_nodes([root]):
        if isinstance(node, TrainedNode):
            steps = [step for chain in node.chains for step in chain.steps]
            pipeline = node.pipelines[0] if node.pipelines else None
            while pipeline is not None:
                steps += pipeline.steps
                pipeline = pipeline.base
            functions |= {step: node.name for step in steps if isinstance(step, TableFunction)}
    return functions


def check_batch_independence(function: TableFunction, member_name: str, allow_batch_dependence: bool) -> None:
    """Treat the last of the function's rows as new, and raise InputError unless it can compute their features.

    New rows must never change the features of the old ones. They may affect each other if `allow_batch_dependence`.
    """
    rows = function.original_rows
    old_row_count = len(rows) - min(len(rows) // 3, MAX_PROBE_ROW_COUNT)
    old_rows, new_rows = rows.iloc[:old_row_count], rows.iloc[old_row_count:].reset_index(drop=True)

    def compute_features(batch: pd.DataFrame) -> pd.DataFrame | None:
        return function.step.try_apply(pd.concat([old_rows, batch], ignore_index=True))

    subject = f"Cannot export {member_name!r}. {function.step.description}"
    advice = "Use Counts, Aggregates or a scikit-learn transformer, which store what they learn, or blend without it"
    batch = new_rows.iloc[::-2]
    output = compute_features(batch)
    if output is None:
        raise InputError(f"{subject} fails on any rows but those of the train and test tables. {advice}.")
    expected = function.original_output
    if names := find_changed_columns(expected.iloc[:old_row_count], output.iloc[:old_row_count]):
        raise InputError(
            f"{subject} computes {format_truncated_list(names)} from all rows, so a new batch would change the "
            f"features that the model was trained on. {advice}."
        )
    expected_batch = expected.iloc[old_row_count:].iloc[::-2].reset_index(drop=True)
    names = find_changed_columns(expected_batch, output.iloc[old_row_count:].reset_index(drop=True))
    if names and not allow_batch_dependence:
        raise InputError(
            f"{subject} computes {format_truncated_list(names)} from other rows of the same batch. {advice}. If you "
            "will predict all rows in one call, pass allow_batch_dependence=True or --allow-batch-dependence."
        )
