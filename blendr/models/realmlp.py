"""RealMLP, an optional dependency.

`pytabkit` builds and initializes the network. Its training loop takes no row weights and cannot shorten its schedule
for a deadline, so the loop here replaces it.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from blendr.errors import InputError
from blendr.features.encoding import MAX_ONE_HOT_CATEGORY_COUNT, encode_frequent_categories
from blendr.features.fold_data import FoldData
from blendr.features.scaling import stack_columns
from blendr.models._nn.pytorch import TORCH_GPU_SUPPORT, compute_losses, limit_torch_threads, predict_ensemble_mean
from blendr.models.base import Model, Params
from blendr.models.context import FitContext
from blendr.models.fitted import FittedModel, fit_on_standardized_target
from blendr.models.neural_net import compute_mean_loss
from blendr.models.summary import FitSummary
from blendr.models.training_data import LossName, TrainingData, convert_to_scores
from blendr.typing import FloatArray, IntArray

if TYPE_CHECKING:
    from optuna import Trial
    from torch import Tensor
    from torch.nn import Module
    from torch.optim import Optimizer

# Changes to pytabkit's tuned defaults, which are made for 256 epochs.
NETWORK_CONFIG = {
    "tfms": ["one_hot", "embedding"],  # the numbers arrive scaled
    "act": "silu",
    "use_parametric_act": False,
    "add_front_scale": False,
    "first_layer_lr_factor": 0.25,
    "plr_hidden_2": 8,
    "embedding_size": 6,
    "p_drop_sched": "constant",
    "use_ls": False,
}
ADAM_BETAS = (0.9, 0.98)
CONSTANT_RATE_FRACTION = 0.6  # of the steps; the learning rate then falls to 0 along a cosine
AVERAGING_FRACTION = 0.1  # of the steps so far: the window of the moving average of the weights
VALIDATION_COUNT = 20  # times that the validation rows are scored
INITIALIZATION_ROW_COUNT = 4096
# In a high-cardinality column, rarer categories share one embedding. Their target means still tell them apart.
MIN_EMBEDDING_ROW_COUNT = 30
GPU_NETWORK_COUNT = 8


@dataclass(repr=False, eq=False)
class RealMLP(Model):
    """RealMLP, a multilayer perceptron with embeddings of numbers and categories. Needs the `realmlp` extra.

    It keeps the moving average of its weights that has the lowest loss on a validation split.

    Parameters
    ----------
    layers : sequence of int, default (256, 128, 128)
        The units of each hidden layer.
    k : int, optional
        The number of networks to average. The default is 1 on the CPU and 8 on a GPU.
    frequency_scale : float, optional
        The initial standard deviation of the frequencies in the embeddings of numbers. The default increases
        with the number of rows, up to 10.
    dropout : float, default 0
    learning_rate : float, default 0.1
    weight_decay : float, default 0.02
    epochs : int, optional
        The default decreases with the number of rows.
    device : str, default "auto"
        The PyTorch device to train on; "auto" is a GPU if one is usable. The fitted model predicts on the CPU.
    max_rows : int, optional
        With more training rows, fit a random sample of this size.
    """

    layers: Sequence[int] = (256, 128, 128)
    k: int | None = None
    frequency_scale: float | None = None
    dropout: float = 0.0
    learning_rate: float = 0.1
    weight_decay: float = 0.02
    epochs: int | None = None
    device: str = "auto"

    library = "pytabkit"
    extra = "realmlp"
    gpu_support = TORCH_GPU_SUPPORT

    def check(self) -> None:
        """Refuse an invalid `dropout`, `layers`, `k` or `epochs`."""
        super().check()
        if not 0 <= self.dropout < 1:
            raise InputError(f"RealMLP needs 0 <= dropout < 1; got {self.dropout}.")
        if min(self.layers, default=0) < 1:
            raise InputError(f"RealMLP needs at least 1 layer, and 1 unit in each of layers; got {self.layers}.")
        for name, count in (("k", self.k), ("epochs", self.epochs)):
            if count is not None and count < 1:
                raise InputError(f"RealMLP needs {name} >= 1; got {count}.")

    def space(self, trial: "Trial") -> Params:
        """Suggest the architecture, the regularization and the learning rate."""
        return {
            "layers": [trial.suggest_categorical("width", [128, 256])] * trial.suggest_int("depth", 2, 4),
            "frequency_scale": trial.suggest_float("frequency_scale", 0.05, 10, log=True),
            "dropout": trial.suggest_float("dropout", 0, 0.3, step=0.05),
            "learning_rate": trial.suggest_float("learning_rate", 0.02, 0.2, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 0.002, 0.1, log=True),
        }

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Add the memory of importing PyTorch and Lightning."""
        return super().estimate_memory_bytes(row_count, column_count, output_count) + 500 * 2**20

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Train the networks."""
        with limit_torch_threads(1):
            return fit_on_standardized_target(self._train_network, data, context)

    def _train_network(self, data: TrainingData, context: FitContext) -> FittedModel:
        import torch

        torch.manual_seed(context.seed)
        train_data, validation_data = data.split_validation(max(10, len(data) // 3000), context.seed)
        encoder = InputEncoder.fit(train_data.features)
        inputs = encoder.transform(train_data.features, self.device)
        validation_inputs = encoder.transform(validation_data.features, self.device)
        y = torch.tensor(train_data.target.y, dtype=torch.float32, device=self.device)
        weights = train_data.target.weights / train_data.target.weights.mean()
        loss_weights = torch.tensor(weights[:, None], dtype=torch.float32, device=self.device)
        network_count = self.k or (1 if self.device == "cpu" else GPU_NETWORK_COUNT)
        network = self._create_network(encoder, inputs, data.output_count, network_count)
        optimizer, averaged_network = self._create_optimizer(network), copy.deepcopy(network).eval()
        batch_size, step_count = self._get_schedule(len(train_data))
        batches = _iterate_batches(len(train_data), batch_size, network_count, self.device)

        best_loss, best_state, best_step, validation_count = math.inf, None, 0, 0
        for step, progress in enumerate(context.deadline.iterate_progress(step_count), start=1):
            _set_learning_rates(optimizer, progress - 0.5 / step_count)
            batch_indices = next(batches)
            scores = network({name: values[batch_indices] for name, values in inputs.items()})["x_cont"]
            losses = compute_losses(data.loss_name, scores, y[batch_indices]) * loss_weights[batch_indices]
            losses.mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            _update_average(averaged_network, network, window=1 + AVERAGING_FRACTION * step)
            if progress * VALIDATION_COUNT < validation_count + 1:
                continue
            validation_count = int(progress * VALIDATION_COUNT)
            predictions = _predict_outputs(averaged_network, validation_inputs, network_count, data.loss_name)
            loss = compute_mean_loss(validation_data, convert_to_scores(predictions, data.loss_name))
            if loss < best_loss or best_state is None:
                best_loss, best_state, best_step = loss, copy.deepcopy(averaged_network.state_dict()), step
        network.load_state_dict(best_state)
        epoch_count = math.ceil(best_step * batch_size / len(train_data))
        return FittedRealMLP(encoder, network.cpu().eval(), network_count, data.loss_name, epoch_count)

    def _get_schedule(self, row_count: int) -> tuple[int, int]:
        """Return the batch size and the step count."""
        batch_size = min(row_count, int(np.clip(2 ** round(math.log2(row_count) / 2), 64, 512)))
        epoch_count = self.epochs or np.clip(1200 / math.sqrt(row_count), 3, 64)
        return batch_size, int(epoch_count * row_count / batch_size)

    def _create_network(
        self, encoder: "InputEncoder", inputs: dict[str, "Tensor"], output_count: int, network_count: int
    ) -> "Module":
        """Return a module that maps inputs of shape (network_count, row_count, column_count) to scores."""
        import torch
        from pytabkit.models.data.data import DictDataset, TensorInfo
        from pytabkit.models.nn_models.base import set_hp_context
        from pytabkit.models.nn_models.models import NNFactory
        from pytabkit.models.sklearn.default_params import DefaultParams
        from pytabkit.models.training.coord import HyperparamManager

        row_count, number_count = inputs["x_cont"].shape
        frequency_scale = self.frequency_scale
        if frequency_scale is None:
            frequency_scale = float(np.clip(row_count / 5000, 0.5, 10))
        config = DefaultParams.RealMLP_TD_CLASS | NETWORK_CONFIG
        config |= {"hidden_sizes": list(self.layers), "plr_sigma": frequency_scale, "p_drop": self.dropout}
        tensor_infos = {
            "x_cont": TensorInfo(feat_shape=[number_count]),
            "x_cat": TensorInfo(cat_sizes=encoder.embedding_counts),
            "y": TensorInfo(feat_shape=[output_count]),  # only its shape is read
        }
        sample_indices = torch.randperm(row_count)[:INITIALIZATION_ROW_COUNT]
        sample = {name: values[sample_indices].cpu() for name, values in inputs.items()}
        sample["y"] = torch.zeros(len(sample_indices), output_count)
        fitter = NNFactory(**config).create(tensor_infos)
        with torch.no_grad(), set_hp_context(HyperparamManager(**config)):
            networks = [fitter.fit(DictDataset(sample, tensor_infos)) for _ in range(network_count)]
        return networks[0].stack(networks).to(self.device).train()

    def _create_optimizer(self, network: "Module") -> "Optimizer":
        """Return pytabkit's Adam with decoupled weight decay, fused, and with equal hyperparameters in one group."""
        import torch

        parameters_by_factors = defaultdict(list)
        for parameter in network.parameters():
            factors = parameter.hyper_factors
            parameters_by_factors[factors.get("lr", 1.0), factors.get("wd", 1.0)].append(parameter)
        groups = [
            {
                "params": parameters,
                "initial_lr": self.learning_rate * rate_factor,
                "weight_decay": self.weight_decay * rate_factor * decay_factor**2,
            }
            for (rate_factor, decay_factor), parameters in parameters_by_factors.items()
        ]
        return torch.optim.AdamW(groups, betas=ADAM_BETAS, fused=True)


@dataclass(frozen=True, eq=False)
class InputEncoder:
    """Converts rows to the network's inputs. `embedding_indices` maps each column's category codes to embeddings."""

    embedding_indices: dict[str, IntArray]

    @classmethod
    def fit(cls, data: FoldData) -> Self:
        """Give an index from 1 to each category that is frequent enough in `data`, and 0 to the others."""
        embedding_indices = {}
        for name, codes in data.encoded.full_categories.items():
            row_counts = np.bincount(codes, minlength=codes.max() + 2)  # the last entry is for any higher code
            min_row_count = MIN_EMBEDDING_ROW_COUNT if np.count_nonzero(row_counts) > MAX_ONE_HOT_CATEGORY_COUNT else 1
            indices = encode_frequent_categories(row_counts, min_row_count, len(row_counts)) + 1
            if indices.any():
                embedding_indices[name] = indices
        return cls(embedding_indices)

    @property
    def embedding_counts(self) -> list[int]:
        """The number of embeddings of each column."""
        return [int(indices.max()) + 1 for indices in self.embedding_indices.values()]

    def transform(self, data: FoldData, device: str) -> dict[str, "Tensor"]:
        """Return the scaled numbers with their missing indicators, and the embedding indices, by pytabkit's names."""
        import torch

        imputed_columns = data.preprocessor.imputer.transform(data.encoded).values()
        scalers = data.preprocessor.scalers  # those of the one-hot columns come last, and are not used
        numbers = stack_columns([scalers[index].transform(values) for index, values in enumerate(imputed_columns)])
        categories = np.empty((len(data), len(self.embedding_indices)), dtype=np.int64)
        for column_index, (name, indices) in enumerate(self.embedding_indices.items()):
            categories[:, column_index] = indices.take(data.encoded.full_categories[name], mode="clip")
        arrays = {"x_cont": np.ascontiguousarray(numbers), "x_cat": categories}
        return {name: torch.as_tensor(values, device=device) for name, values in arrays.items()}


@dataclass(frozen=True, eq=False)
class FittedRealMLP:
    """The `network` with the lowest validation loss, on the CPU. `epoch_count` is rounded up."""

    encoder: InputEncoder
    network: "Module"
    network_count: int
    loss_name: LossName
    epoch_count: int

    def predict(self, data: FoldData) -> FloatArray:
        """Return predictions of shape (row_count, output_count)."""
        return _predict_outputs(self.network, self.encoder.transform(data, "cpu"), self.network_count, self.loss_name)

    def summarize(self) -> FitSummary:
        """Return the epoch count."""
        return FitSummary(round_count=self.epoch_count)


def _predict_outputs(
    network: "Module", inputs: dict[str, "Tensor"], network_count: int, loss_name: LossName
) -> FloatArray:
    def compute_scores(block: slice) -> "Tensor":
        batch = {name: values[block].expand(network_count, -1, -1) for name, values in inputs.items()}
        return network(batch)["x_cont"].transpose(0, 1)

    return predict_ensemble_mean(compute_scores, len(inputs["x_cont"]), loss_name)


def _iterate_batches(row_count: int, batch_size: int, network_count: int, device: str) -> Iterator["Tensor"]:
    """Yield row indices of shape (network_count, batch_size) without end. Each network has its own order."""
    import torch

    while True:
        permutations = torch.stack([torch.randperm(row_count) for _ in range(network_count)]).to(device)
        yield from permutations.split(batch_size, dim=1)[: row_count // batch_size]


def _update_average(averaged_network: "Module", network: "Module", window: float) -> None:
    for average, parameter in zip(averaged_network.parameters(), network.parameters(), strict=True):
        average.data.lerp_(parameter.data, 1 / window)


def _set_learning_rates(optimizer: "Optimizer", progress: float) -> None:
    annealing_progress = max(0, progress - CONSTANT_RATE_FRACTION) / (1 - CONSTANT_RATE_FRACTION)
    for group in optimizer.param_groups:
        group["lr"] = group["initial_lr"] * (1 + math.cos(math.pi * annealing_progress)) / 2
