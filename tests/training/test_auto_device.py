"""The device "auto", with stand-in GPUs."""

import pytest

from blendr.execution.devices import can_use_gpu
from blendr.models import Bagging, CatBoost, RealMLP, TabM
from blendr.training import trainer
from blendr.training.config import MemberConfig

AUTO_MODELS = [RealMLP(), TabM(), CatBoost(task_type="auto", depth=4), Bagging(TabM())]


@pytest.mark.parametrize(
    ("visible_devices", "probe", "expected"),
    [
        ("3,5", "import os; assert os.environ['CUDA_VISIBLE_DEVICES'] == '3'", True),
        ("3,5", "raise RuntimeError('a CPU build')", False),
        ("", "pass", False),
        ("-1", "pass", False),
    ],
)
def test_gpu_is_usable_if_one_is_listed_and_the_probe_succeeds(monkeypatch, visible_devices, probe, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert can_use_gpu(probe) == expected


@pytest.mark.parametrize("model", AUTO_MODELS, ids=lambda model: model.algorithm)
def test_auto_device_is_scheduled_on_a_usable_gpu(workspace, monkeypatch, model):
    pytest.importorskip(getattr(model, "model", model).library)
    create_task = workspace("regression", "rmse", rows=50).trainer.create_task
    monkeypatch.setattr(trainer, "can_use_gpu", lambda probe: False)
    cpu_task = create_task(MemberConfig(model))
    monkeypatch.setattr(trainer, "can_use_gpu", lambda probe: True)
    gpu_task = create_task(MemberConfig(model))

    assert cpu_task.resources.gpu_library is None
    assert gpu_task.resources.gpu_library is not None
    assert gpu_task.key != cpu_task.key
    assert create_task(cpu_task.resolved_config).key == cpu_task.key  # a refit stays on its device


def test_catboost_stays_on_the_cpu_with_a_parameter_that_the_gpu_lacks():
    model = CatBoost(task_type="auto", colsample_bylevel=0.5).with_resolved_device(lambda probe: True)
    assert model.params["task_type"] == "CPU"


def test_explicit_device_is_kept():
    assert TabM(device="cpu").with_resolved_device(lambda probe: True).device == "cpu"
