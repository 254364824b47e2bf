"""Small competitions, synthetic members and the command line as a process."""

import signal
import subprocess
import sys

import numpy as np
import pandas as pd
from scipy.special import expit, softmax


def write_competition(directory, kind="binary", rows=300, seed=0, labels=None):
    """Write a small competition to `directory`, and return the train table and the test table, both with `y`."""
    rng = np.random.default_rng(seed)
    total_row_count = rows + rows // 2
    table = pd.DataFrame(
        {
            "id": [f"r{i}" for i in range(total_row_count)],
            "a": rng.normal(size=total_row_count),
            "b": rng.normal(size=total_row_count),
        }
    )
    table["colour"] = rng.choice(["red", "green", "blue"], total_row_count)
    signal = 2 * table.a - table.b + (table.colour == "red") + rng.normal(size=total_row_count)
    if kind == "regression":
        table["y"] = np.exp(signal / 4)
    else:
        labels = labels or {"binary": [0, 1], "multiclass": ["cat", "dog", "eel"], "ordinal": [1, 2, 3, 4]}[kind]
        table["y"] = np.array(labels, dtype=object)[pd.qcut(signal, len(labels), labels=False)]
    train, test = table[:rows], table[rows:].reset_index(drop=True)
    columns = {f"y_{label}": 0.0 for label in labels} if kind == "multiclass" else {"y": train.y[0]}
    directory.mkdir(parents=True, exist_ok=True)
    train.to_csv(directory / "train.csv", index=False)
    test.drop(columns="y").to_csv(directory / "test.csv", index=False)
    test[["id"]].assign(**columns).to_csv(directory / "sample_submission.csv", index=False)
    return train, test


def run_blendr(*arguments, **options):
    """Run the command line as a real process."""
    command = [sys.executable, "-m", "blendr", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def restore_sigint_handler():
    """For a child process: a parent that runs in the background may pass on a SIGINT that is ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def add_members(ws, count=4, names=None):
    """Add members of unequal quality, computed from the features that `write_competition` builds its target from."""
    rng, task = np.random.default_rng(0), ws.competition.target.task
    signals = [(2 * X.a - X.b + (X.colour == "red")).to_numpy() for X in (ws.X, ws.X_test)]
    for index, name in enumerate(names or [f"m{index}" for index in range(count)]):
        noisy_signals = [signal + (0.5 + index / count) * rng.normal(size=len(signal)) for signal in signals]
        if task.kind == "multiclass":
            predictions = [
                softmax(np.outer(noisy_signal - 0.3, np.linspace(-1, 1, task.output_count)), axis=1)
                for noisy_signal in noisy_signals
            ]
        else:
            link = {"binary": expit, "regression": lambda z: np.exp(z / 4), "ordinal": lambda z: 2.4 + z / 3}[task.kind]
            predictions = [link(noisy_signal) for noisy_signal in noisy_signals]
        ws.add(name, *predictions)
    return ws
