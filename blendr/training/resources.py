"""The memory and GPU that a fold fit needs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import fields

from blendr.execution.base import Resources
from blendr.features.base import FoldStep
from blendr.features.parameterized import Parameterized
from blendr.features.training_labels import MAX_COMPONENT_COUNT
from blendr.training.dataset import Dataset
from blendr.training.fold_fit import WorkerSpec

FOLD_COPY_COUNT = 2  # of the dataset: the selected rows, and the output of the steps
# A step's columns are unknown until a fold has fitted it: about 30 float32 columns per output, held twice.
STEP_BYTES_PER_CELL = 240
# The parameters with which XGBoost, LightGBM, CatBoost, PyTorch and their wrappers select a GPU.
DEVICE_PARAMETERS = {"device", "device_type", "device_name", "task_type", "tree_method", "predictor", "updater"}
DEVICE_INDEX_PARAMETERS = {"gpu_id", "gpu_device_id", "gpu_device_id_list", "devices", "num_gpu"}
GPU_VALUE_PATTERN = re.compile(r"gpu|cuda|^mps", re.IGNORECASE)


def estimate_resources(spec: WorkerSpec, datasets: Mapping[str, Dataset]) -> Resources:
    """Return the resources of one single-threaded fit of `spec`, including the member that it boosts from."""
    dataset = datasets[spec.dataset_key]
    row_count = min(len(dataset.target), spec.model.max_rows or len(dataset.target))
    column_count = dataset.frame.shape[1] + (dataset.inputs.frame.shape[1] if dataset.inputs else 0)
    model_bytes = spec.model.estimate_memory_bytes(row_count, column_count, dataset.target.task.output_count)
    base_bytes = estimate_resources(spec.base, datasets).memory_bytes if spec.base else 0
    step_cell_count = len(dataset.frame) * min(dataset.target.task.output_count, MAX_COMPONENT_COUNT)
    step_bytes = STEP_BYTES_PER_CELL * step_cell_count * sum(isinstance(step, FoldStep) for step in spec.steps)
    gpu_users = list(_iterate_gpu_users(spec))
    return Resources(
        memory_bytes=FOLD_COPY_COUNT * dataset.nbytes + step_bytes + model_bytes + base_bytes,
        gpu_library="+".join(sorted({name for name, _ in gpu_users})) or None,
        requires_all_gpus=any(selects_index for _, selects_index in gpu_users),
    )


def _iterate_gpu_users(value: object) -> Iterator[tuple[str, bool]]:
    """Yield (class name, whether it selects devices by index) for each object in `value` that requests a GPU."""
    if isinstance(value, WorkerSpec):
        value = [value.model, value.steps, value.base]
    if isinstance(value, list | tuple):
        for element in value:
            yield from _iterate_gpu_users(element)
        return
    params = _get_params(value)
    device_values = [str(params[name]) for name in DEVICE_PARAMETERS & params.keys()]
    gpu_values = [text for text in device_values if GPU_VALUE_PATTERN.search(text)]
    if gpu_values:
        # -1 is the libraries' default, which selects no particular device.
        has_index_parameter = any(params.get(name) not in (None, -1) for name in DEVICE_INDEX_PARAMETERS)
        yield type(value).__name__, has_index_parameter or any(":" in text for text in gpu_values)
    for parameter_value in params.values():
        yield from _iterate_gpu_users(parameter_value)


def _get_params(value: object) -> Mapping[str, object]:
    if isinstance(value, Parameterized):
        return {field.name: getattr(value, field.name) for field in fields(value)} | value.params
    if isinstance(value, Mapping):
        return value
    if hasattr(value, "get_params") and not isinstance(value, type):
        return dict(value.get_params())
    return {}
