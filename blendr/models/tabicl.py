"""TabICL, an optional dependency: a pretrained transformer that predicts from training rows in its context."""

from dataclasses import dataclass, field
from pathlib import Path

from blendr.errors import InputError
from blendr.models._nn.pytorch import TORCH_GPU_SUPPORT
from blendr.models.base import Model
from blendr.models.context import FitContext
from blendr.models.estimator_fitting import fit_estimator
from blendr.models.fitted import FittedModel
from blendr.models.training_data import TrainingData


@dataclass(repr=False, eq=False)
class TabICL(Model):
    """The pretrained TabICL. Needs the `tabicl` extra, and its weights from the Hugging Face Hub or a file.

    The fitted model holds the training rows. It refers to the checkpoint, and loads it again when it is unpickled.

    Parameters
    ----------
    checkpoint : str or Path, optional
        A checkpoint file: a classifier's or a regressor's, as the task needs. By default, the library downloads its
        own checkpoint once, into the Hub's cache.
    k : int, default 4
        The number of passes to average, each with another order of the columns and classes.
    device : str, default "auto"
        The PyTorch device that predicts the validation and test rows; "auto" is a GPU if one is usable. A saved model
        predicts on the CPU.
    max_rows : int or None, default 10,000
        With more training rows, use a random sample of this size. Time grows with its square.
    """

    checkpoint: str | Path | None = None
    k: int = 4
    device: str = "auto"
    max_rows: int | None = field(default=10_000, kw_only=True)

    library = extra = "tabicl"
    is_single_target = True
    gpu_support = TORCH_GPU_SUPPORT

    def check(self) -> None:
        """Refuse an invalid `k`, and a `checkpoint` that does not exist."""
        super().check()
        if self.k < 1:
            raise InputError(f"TabICL needs k >= 1; got {self.k}.")
        if self.checkpoint is not None and not Path(self.checkpoint).is_file():
            raise InputError(
                f"TabICL's checkpoint {str(self.checkpoint)!r} is not a file. Correct the path, or remove "
                "`checkpoint` to download the weights."
            )

    def estimate_memory_bytes(self, row_count: int, column_count: int, output_count: int) -> int:
        """Return the memory of PyTorch, the weights, and the activations of the context and one block of rows."""
        return 2**30 + 2 * 4096 * row_count * (column_count + 4)

    def fit(self, data: TrainingData, context: FitContext) -> FittedModel:
        """Load the checkpoint, and keep the training rows as its context."""
        from blendr.models._nn.tabicl_estimators import ESTIMATOR_CLASSES

        estimator = ESTIMATOR_CLASSES[data.loss_name](
            n_estimators=self.k,
            batch_size=1,  # the passes run in turn, which bounds the memory
            model_path=None if self.checkpoint is None else Path(self.checkpoint).resolve(),
            allow_auto_download=self.checkpoint is None,
            device=self.device,
            use_amp=False,  # in half precision, a GPU's predictions would differ from those of the saved model
            use_fa3=False,
            random_state=0,
        )
        return fit_estimator(estimator, "ordinal_encoded", data, context)
