"""The nodes of a predictor. Each computes one member's or blend's predictions from the rows and from other nodes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

from blendr.blenders.fits import FittedBlend
from blendr.features.base import FittedStep
from blendr.features.chain import apply_fitted_steps
from blendr.features.fold_data import FoldData
from blendr.features.timeline import Timeline
from blendr.metrics.base import Metric
from blendr.pool.validation import InputSchema
from blendr.store.fold_test import average_predictions
from blendr.training.pipeline import FoldPipeline
from blendr.typing import FloatArray

T = TypeVar("T")


@dataclass(eq=False)
class Chunk:
    """Rows that are predicted together, and the intermediate results that several nodes share.

    Attributes
    ----------
    features : DataFrame of shape (row_count, feature_count)
        With the training columns and a default index.
    timeline : Timeline or None
    external_predictions : mapping of str to ndarray of shape (row_count, output_count)
        By member name.
    """

    features: pd.DataFrame
    timeline: Timeline | None = None
    external_predictions: Mapping[str, FloatArray] = field(default_factory=dict)
    _results: dict[Hashable, Any] = field(default_factory=dict)

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the result stored under `key`, calling `compute` on first use."""
        if key not in self._results:
            self._results[key] = compute()
        return cast(T, self._results[key])

    def evaluate_node(self, node: "Node") -> FloatArray:
        """Return the predictions of `node`, of shape (row_count, output_count). Each node is computed once."""
        return self.get_or_compute(node, lambda: node.predict(self))


@dataclass(eq=False, kw_only=True)
class Node:
    """A member or blend. `inputs` are the nodes whose predictions it reads; two versions of a member share a `name`."""

    name: str
    inputs: list["Node"] = field(default_factory=list)

    def predict(self, chunk: Chunk) -> FloatArray:
        """Return predictions before any decision rule, of shape (row_count, output_count)."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class ExternalNode(Node):
    """A member that blendr did not train. The caller supplies its predictions."""

    def predict(self, chunk: Chunk) -> FloatArray:
        """Return the supplied predictions."""
        return chunk.external_predictions[self.name]


@dataclass(frozen=True, eq=False)
class FeatureChain:
    """The fitted label-free steps at the start of a member's features. Members with equal steps share one chain."""

    steps: list[FittedStep]

    def transform(self, chunk: Chunk) -> pd.DataFrame:
        """Return the rows of `chunk` after the steps."""
        return chunk.get_or_compute(self, lambda: apply_fitted_steps(self.steps, chunk.features, chunk.timeline))


@dataclass(eq=False, kw_only=True)
class TrainedNode(Node):
    """A member that blendr trained.

    Attributes
    ----------
    chains : list of FeatureChain
        That of the member, then those of the members that it boosts from.
    pipelines : list of FoldPipeline
        The fits whose predictions are averaged. Pipelines that share a preprocessor also share their steps.
    metric : Metric
        Determines the space of the average.
    """

    chains: list[FeatureChain]
    pipelines: list[FoldPipeline]
    metric: Metric

    def predict(self, chunk: Chunk) -> FloatArray:
        """Return the average of the pipelines' predictions."""
        return average_predictions([self._predict_fold(pipeline, chunk) for pipeline in self.pipelines], self.metric)

    def _predict_fold(self, pipeline: FoldPipeline, chunk: Chunk) -> FloatArray:
        frame, *base_frames = (chain.transform(chunk) for chain in self.chains)
        if pipeline.base is not None:
            return pipeline.predict(frame, chunk.timeline, base_frames)

        def prepare_rows() -> FoldData:
            return FoldData(apply_fitted_steps(pipeline.steps, frame, chunk.timeline), pipeline.preprocessor)

        return pipeline.predict_prepared(chunk.get_or_compute(pipeline.preprocessor, prepare_rows), frame)


@dataclass(eq=False, kw_only=True)
class BlendNode(Node):
    """A fitted blend of its `inputs`, which are the members that it uses."""

    schema: InputSchema
    fit: FittedBlend

    def predict(self, chunk: Chunk) -> FloatArray:
        """Return the blend of the inputs' predictions."""
        predictions = {node.name: chunk.evaluate_node(node) for node in self.inputs}
        features = None if self.schema.feature_levels is None else chunk.features
        return self.fit.predict(self.schema.load_predictions(predictions, self.fit.used_mask, features))


def list_nodes(roots: Iterable[Node]) -> list[Node]:
    """Return `roots` and every node that they depend on, once each, with inputs before their consumers."""
    return list(dict.fromkeys(node for root in roots for node in (*list_nodes(root.inputs), root)))


def create_placeholder_predictions(root: Node, row_count: int, output_count: int) -> dict[str, FloatArray]:
    """Return constant predictions, valid for any task, for each external member that `root` depends on."""
    predictions = np.full((row_count, output_count), 1 / max(output_count, 2))
    return {node.name: predictions for node in list_nodes([root]) if isinstance(node, ExternalNode)}
