"""Which fits are scheduled as GPU jobs."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.ensemble import BaggingRegressor, VotingRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBRegressor

from blendr.models import CatBoost, LightGBM, TabM, XGBoost
from blendr.training.config import MemberConfig

# (config, gpu_library, requires_all_gpus)
CASES = [
    (MemberConfig(XGBoost(device="cpu", tree_method="hist")), None, False),
    (MemberConfig(TabM()), None, False),
    (MemberConfig(XGBRegressor()), None, False),
    (MemberConfig(XGBoost(device="cuda")), "XGBoost", False),
    (MemberConfig(XGBoost(tree_method="gpu_hist")), "XGBoost", False),
    (MemberConfig(XGBoost(device="cuda:1")), "XGBoost", True),
    (MemberConfig(LightGBM(device_type="gpu")), "LightGBM", False),
    (MemberConfig(LightGBM(device="gpu", gpu_device_id=1)), "LightGBM", True),
    (MemberConfig(CatBoost(task_type="GPU")), "CatBoost", False),
    (MemberConfig(CatBoost(task_type="GPU", devices="0:1")), "CatBoost", True),
    (MemberConfig(TabM(device="mps")), "TabM", False),
    (MemberConfig(make_pipeline(StandardScaler(), XGBRegressor(device="cuda"))), "XGBRegressor", False),
    (MemberConfig(BaggingRegressor(LGBMRegressor(device="gpu"))), "LGBMRegressor", False),
    (MemberConfig(VotingRegressor([("a", Ridge()), ("b", XGBRegressor(device="gpu"))])), "XGBRegressor", False),
    (MemberConfig(LightGBM(), boost_from=MemberConfig(XGBoost(device="cuda"))), "XGBoost", False),
]


@pytest.mark.parametrize(("config", "gpu_library", "requires_all_gpus"), CASES)
def test_every_spelling_of_a_gpu_is_detected(workspace, config, gpu_library, requires_all_gpus):
    resources = workspace("regression", "rmse", rows=50).trainer.create_task(config).resources
    assert resources.gpu_library == gpu_library
    assert resources.requires_all_gpus == requires_all_gpus


def test_gpu_fits_of_a_member_run_in_pinned_processes(workspace, monkeypatch):
    class DeviceReporter(Ridge):
        def __init__(self, device="cpu"):
            super().__init__()
            self.device = device

        def predict(self, X):
            import os

            return np.full(len(X), float(os.environ["CUDA_VISIBLE_DEVICES"]))

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    ws = workspace("regression", "rmse", folds=2, workers=5)  # no other test uses this count, so the executor is new
    try:
        assert set(ws.train("gpu", DeviceReporter("cuda")).oof.ravel()) == {4, 7}
    finally:
        ws.trainer.executor.shut_down()
