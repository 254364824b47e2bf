"""What keeping the fitted models adds to training, on one fold of each member of a trained workspace.

python -m benchmarks.training.competitions NAME --directory WORKSPACES
python -m benchmarks.prediction.model_cache WORKSPACES/NAME

Times are CPU seconds, on one thread. Keeping a model is serializing it, sending it through a pipe as a worker does,
and writing it to the cache.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.prediction.workspaces import copy_workspace
from blendr.execution.serialization import serialize_with_user_code
from blendr.execution.worker_state import WORKER_STATE
from blendr.training.fold_fit import fit_fold_pipeline
from blendr.training.task import TrainingTask, format_config_entry


def send_through_pipe(content: bytes) -> bytes:
    """Return `content` after pickling it through a pipe."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver, sender, ThreadPoolExecutor(1) as executor:
        executor.submit(sender.send, content)
        return bytes(receiver.recv())


def time_first_job(task: TrainingTask) -> tuple[float, float, int]:
    """Return the seconds to fit one fold, the seconds to keep its pipeline, and the pipeline's size in bytes."""
    for key, dataset in task.datasets.items():
        WORKER_STATE.add_input(key, dataset)
    job = task.predicting_jobs[0]
    start_time = time.process_time()
    _, pipeline = fit_fold_pipeline(task.serialized_spec, job, 1, None)
    fit_end_time = time.process_time()
    content = send_through_pipe(serialize_with_user_code(pipeline))
    task.model_cache.write(task.format_fit_entry(job), content)
    return fit_end_time - start_time, time.process_time() - fit_end_time, len(content)


def main() -> None:
    """Print one row per member, and the totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace", type=Path)
    source = parser.parse_args().workspace
    print("| member | fit, s | keep, s | MB |\n" + "| --- " * 4 + "|")
    total_fit_seconds = total_keep_seconds = 0.0
    with tempfile.TemporaryDirectory() as directory, threadpool_limits(1):
        workspace = copy_workspace(source, Path(directory, "workspace"))
        for info in workspace.list():
            if info["kind"] == "trained":
                config = workspace.trainer.model_cache.load(format_config_entry(info["key"]))
                fit_seconds, keep_seconds, size = time_first_job(workspace.trainer.create_task(config))
                print(f"| {info['name']} | {fit_seconds:.2f} | {keep_seconds:.3f} | {size / 1e6:.1f} |", flush=True)
                total_fit_seconds += fit_seconds
                total_keep_seconds += keep_seconds
    print(f"\nKeeping adds {total_keep_seconds / total_fit_seconds:.1%} to {total_fit_seconds:.1f} s of fits.")


if __name__ == "__main__":
    main()
