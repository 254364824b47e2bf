"""The node of a member that was trained on other members' predictions."""

from dataclasses import dataclass

from blendr.prediction.graph import Chunk, TrainedNode
from blendr.training.input_columns import InputEncoder
from blendr.training.pipeline import FoldPipeline
from blendr.typing import FloatArray


@dataclass(eq=False, kw_only=True)
class StackedNode(TrainedNode):
    """A trained member whose pipelines also read the predictions of its `inputs`, as `encoder` converts them."""

    encoder: InputEncoder

    def _predict_fold(self, pipeline: FoldPipeline, chunk: Chunk) -> FloatArray:
        frame, *base_frames = (chain.transform(chunk) for chain in self.chains)
        predictions = {node.name: chunk.evaluate_node(node) for node in self.inputs}
        input_columns = chunk.get_or_compute(self.encoder, lambda: self.encoder.transform(predictions))
        return pipeline.predict(frame, chunk.timeline, base_frames, input_columns)
