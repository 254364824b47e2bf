"""What the PyTorch models share: the device, threads, and the losses and predictions of an ensemble of networks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from blendr.models.base import GpuSupport
from blendr.models.threads import predict_in_blocks
from blendr.models.training_data import LossName, convert_to_predictions
from blendr.typing import FloatArray

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_ROW_COUNT = 2048
# The probe runs a kernel, which fails for a CPU build, an old driver or an unsupported architecture.
TORCH_GPU_SUPPORT = GpuSupport("device", "cuda", "cpu", probe="import torch; torch.ones(1, device='cuda').sum().item()")


@contextmanager
def limit_torch_threads(thread_count: int) -> Iterator[None]:
    """Set PyTorch's thread count in this context. The order of summation depends on it."""
    import torch

    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def predict_ensemble_mean(
    compute_scores: Callable[[slice], "Tensor"], row_count: int, loss_name: LossName
) -> FloatArray:
    """Return the mean prediction of an ensemble's networks, of shape (row_count, output_count).

    `compute_scores` returns the raw scores of a block of rows, of shape (block_row_count, k, output_count).
    """
    import torch

    def predict_block(block: slice) -> FloatArray:
        with torch.no_grad():
            scores = compute_scores(block).cpu().numpy()
        scores_by_network = scores.astype(np.float64).swapaxes(0, 1)
        predictions = [convert_to_predictions(network_scores, loss_name) for network_scores in scores_by_network]
        return np.asarray(np.mean(predictions, axis=0))

    with limit_torch_threads(1):  # blocks of rows run in parallel instead
        return predict_in_blocks(predict_block, row_count, BLOCK_ROW_COUNT)


def compute_losses(loss_name: LossName, scores: "Tensor", y: "Tensor") -> "Tensor":
    """Return the loss of each element of `scores`, whose last axis has the outputs. `y` broadcasts against it."""
    from torch.nn import functional

    if loss_name == "multiclass":
        return -y * scores.log_softmax(-1)
    if loss_name == "binary":
        return functional.softplus(scores) - y * scores
    return (scores - y).abs() if loss_name == "absolute" else (scores - y) ** 2
