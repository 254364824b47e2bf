"""TabM, an optional dependency: an ensemble of PyTorch networks that share most of their weights."""

import copy
import math
import warnings
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from blendr.features.fold_data import FoldData
from blendr.models._nn.pytorch import TORCH_GPU_SUPPORT, compute_losses, limit_torch_threads, predict_ensemble_mean
from blendr.models.base import Model, Params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel, fit_on_standardized_target
from blendr.models.neural_net import compute_mean_loss
from blendr.models.summary import FitSummary
from blendr.models.training_data import LossName, TrainingData, convert_to_scores
from blendr.typing import FloatArray

if TYPE_CHECKING:
    from optuna import Trial
    from torch import Tensor
    from torch.nn import Module

VALIDATION_PARTITION_COUNT = 8  # one partition is held out for early stopping
EARLY_STOPPING_EPOCHS = 10
WEIGHT_DECAY = 3e-4
MAX_BIN_COUNT = 24
MAX_BINNING_ROW_COUNT = 20_000
EMBEDDING_SIZE = 8


@dataclass(repr=False, eq=False)
class TabM(Model):
    """TabM on piecewise-linear embeddings, with early stopping on a validation split. Needs the `nets` extra.

    Parameters
    ----------
    k : int, default 16
        The number of networks in the ensemble.
    blocks : int, default 2
        The number of hidden layers.
    width : int, default 256
        The units of each layer.
    dropout : float, default 0.1
    learning_rate : float, default 0.002
    epochs : int, default 100
        The maximum number of epochs.
    device : str, default "auto"
        The PyTorch device to train on; "auto" is a GPU if one is usable. The fitted model predicts on the CPU.
    max_rows : int or None, default 200,000
        With more training rows, fit a random sample of this size.
    """

    k: int = 16
    blocks: int = 2
    width: int = 256
    dropout: float = 0.1
    learning_rate: float = 0.002
    epochs: int = 100
    device: str = "auto"
    max_rows: int | None = field(default=200_000, kw_only=True)

    library = "tabm"
    extra = "nets"
    gpu_support = TORCH_GPU_SUPPORT

    def space(self, trial: "Trial") -> Params:
        """Suggest the depth, the dropout and the learning rate."""
        return {
            "blocks": trial.suggest_int("blocks", 1, 4),
            "dropout": trial.suggest_float("dropout", 0, 0.4, step=0.05),
            "learning_rate": trial.suggest_float("learning_rate", 0.0005, 0.005, log=True),
        }

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Train the ensemble."""
        with limit_torch_threads(1):
            return fit_on_standardized_target(self._train_network, data, context)

    def _train_network(self, data: TrainingData, context: FitContext) -> FittedModel:
        import torch

        torch.manual_seed(context.seed)
        train_data, validation_data = data.split_validation(VALIDATION_PARTITION_COUNT, context.seed)
        x, y, weights = (
            torch.tensor(values, dtype=torch.float32, device=self.device)
            for values in (train_data.features.scaled, train_data.target.y[:, None], train_data.target.weights)
        )
        network = self._create_network(x.cpu(), data.output_count).to(self.device)
        optimizer = torch.optim.AdamW(network.parameters(), self.learning_rate, weight_decay=WEIGHT_DECAY)
        batch_size = 256 if len(train_data) > 5000 else 64

        best_loss, best_state, best_epoch = math.inf, network.state_dict(), 0
        for epoch in range(1, self.epochs + 1):
            network.train()
            for batch_indices in torch.randperm(len(train_data)).split(batch_size):
                losses = compute_losses(data.loss_name, network(x[batch_indices]), y[batch_indices])
                weighted_losses = losses.mean(dim=(1, 2)) * weights[batch_indices] / weights.mean()
                weighted_losses.mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            predictions = _predict_outputs(network.eval(), validation_data.features.scaled, data.loss_name, self.device)
            loss = compute_mean_loss(validation_data, convert_to_scores(predictions, data.loss_name))
            if loss < best_loss:
                best_loss, best_state, best_epoch = loss, copy.deepcopy(network.state_dict()), epoch
            if epoch > best_epoch + EARLY_STOPPING_EPOCHS or context.deadline.has_passed():
                break
        network.load_state_dict(best_state)
        return FittedTabM(network.cpu().eval(), data.loss_name, best_epoch)

    def _create_network(self, x: "Tensor", output_count: int) -> "Module":
        import rtdl_num_embeddings
        import tabm
        import torch

        # Two more rows give even a constant column the two edges that a bin needs.
        lower_bounds, upper_bounds = x.amin(0, keepdim=True) - 1e-3, x.amax(0, keepdim=True) + 1e-3
        binning_rows = torch.cat([x[:MAX_BINNING_ROW_COUNT], lower_bounds, upper_bounds])
        with warnings.catch_warnings(action="ignore"):  # about the few bins of a 0/1 column
            bins = rtdl_num_embeddings.compute_bins(binning_rows, n_bins=min(MAX_BIN_COUNT, len(x)))
            embeddings = rtdl_num_embeddings.PiecewiseLinearEmbeddings(
                bins, EMBEDDING_SIZE, activation=False, version="B"
            )
        return tabm.TabM.make(
            n_num_features=x.shape[1],
            num_embeddings=embeddings,
            d_out=output_count,
            k=self.k,
            n_blocks=self.blocks,
            d_block=self.width,
            dropout=self.dropout,
        )


@dataclass(frozen=True, eq=False)
class FittedTabM:
    """The `network` of the best epoch, on the CPU."""

    network: "Module"
    loss_name: LossName
    epoch_count: int

    def predict(self, data: FoldData) -> FloatArray:
        """Return predictions of shape (row_count, output_count)."""
        return _predict_outputs(self.network, data.scaled, self.loss_name, "cpu")

    def summarize(self) -> FitSummary:
        """Return the epoch count."""
        return FitSummary(round_count=self.epoch_count)


def _predict_outputs(network: "Module", scaled: FloatArray, loss_name: LossName, device: str) -> FloatArray:
    import torch

    def compute_scores(block: slice) -> "Tensor":
        return network(torch.tensor(scaled[block], device=device))

    return predict_ensemble_mean(compute_scores, len(scaled), loss_name)
