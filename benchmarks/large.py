"""A table larger than the workers' memory, fitted from Parquet on a local Dask cluster.

The time of each fit is compared with one Dask pass that only sums the same columns.
"""

import pickle
import tempfile
import threading
import time
from pathlib import Path

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from common import parse_arguments, print_record, time_call
from distributed import Client

import fuzzyfit as ff
from fuzzyfit.data.dask.cluster import start_local_cluster
from fuzzyfit.data.dask.partitions import Partitions

INPUTS = [f"x{i}" for i in range(1, 6)]
FORMULA = f"spreads(y, left, right, outer=(outer_left, outer_right)) ~ {' + '.join(INPUTS)}"
METHODS = ("least-squares", "clusterwise", "robust", "anfis")
WORKERS = 2
FILE_ROWS = 200_000
MEMORY_FRACTION = 0.49  # of the table's size, for all the workers together


def write_files(directory, rows, rows_per_file):
    """Write three clusters in order, so that no file is representative. Return the byte count."""
    slopes = np.random.default_rng(0).normal(size=(3, len(INPUTS)))
    byte_count = 0
    for file_index, start in enumerate(range(0, rows, rows_per_file)):
        rng = np.random.default_rng(file_index + 1)
        labels = 3 * np.arange(start, min(start + rows_per_file, rows)) // rows
        X = rng.uniform(0, 10, (len(labels), len(INPUTS)))
        y = 15 * labels + ((X - 5) * slopes[labels]).sum(axis=1) + rng.normal(size=len(labels))
        left, right = 0.5 + 0.1 * X[:, 0] + rng.uniform(0, 0.5, (2, len(labels)))
        frame = pd.DataFrame(X, columns=INPUTS).assign(
            y=y, left=left, right=right, outer_left=1.5 * left, outer_right=right + 0.5
        )
        frame.to_parquet(
            directory / f"part-{file_index:04}.parquet", index=False, use_dictionary=False
        )
        byte_count += frame.memory_usage(index=False).sum()
    return byte_count


def record_passes():
    """Return a list that records, for each pass, the bytes of its function and of its result."""
    passes = []
    map_reduce = Partitions.map_reduce

    def record_pass(self, function, columns):
        result = map_reduce(self, function, columns)
        passes.append((len(cloudpickle.dumps(function)), len(pickle.dumps(result))))
        return result

    Partitions.map_reduce = record_pass
    return passes


def start_memory_monitor():
    """Return a dict that tracks the peak resident bytes of this process and of all its workers."""
    peaks = {"client": 0, "workers": 0}
    process = psutil.Process()

    def poll_memory():
        while True:
            try:
                workers = sum(child.memory_info().rss for child in process.children())
            except psutil.NoSuchProcess:
                continue
            peaks["client"] = max(peaks["client"], process.memory_info().rss)
            peaks["workers"] = max(peaks["workers"], workers)
            time.sleep(0.2)

    threading.Thread(target=poll_memory, daemon=True).start()
    return peaks


def measure_fits(directory, methods):
    frame = dd.read_parquet(directory)
    passes = record_passes()
    # The scheduler may cache the result of a repeated graph, so each has its own column order.
    orders = [list(frame.columns), list(frame.columns)[::-1]]
    pass_seconds = min(time_call(frame[order].sum().compute, 1)[0] for order in orders)
    for method in methods:
        ff.fit(FORMULA, frame.partitions[:WORKERS], method)  # each worker loads its kernels
        passes.clear()
        seconds, model = time_call(lambda method=method: ff.fit(FORMULA, frame, method), repeats=1)
        sent, returned = np.transpose(passes)
        print_record(
            method=method,
            clusters=getattr(model.estimator, "n_clusters_", 1),
            passes=len(passes),
            seconds=seconds,
            sum_seconds=pass_seconds,
            ratio=seconds / pass_seconds,
            max_task_bytes=sent.max(),
            result_bytes=sorted(returned.tolist()),
        )


def main():
    args = parse_arguments(__doc__, *METHODS)
    rows, rows_per_file = (60_000, 10_000) if args.quick else (30_000_000, FILE_ROWS)
    with tempfile.TemporaryDirectory() as directory:
        byte_count = write_files(Path(directory), rows, rows_per_file)
        limit = 10**9 if args.quick else int(MEMORY_FRACTION * byte_count / WORKERS)
        print_record(
            rows=rows, table_mb=byte_count / 1e6, workers=WORKERS, worker_limit_mb=limit / 1e6
        )
        # Most of a worker's limit goes to its libraries, so Dask's pause at 80% of it might never
        # end. A worker that nears the limit itself is still killed, and counted below.
        dask.config.set({f"distributed.worker.memory.{step}": False for step in ("spill", "pause")})
        with start_local_cluster(WORKERS, memory_limit=limit) as cluster, Client(cluster) as client:
            peaks = start_memory_monitor()
            initial_workers = set(client.nthreads())
            measure_fits(directory, args.only)
            restarted = len(initial_workers - set(client.nthreads()))
    print_record(
        client_peak_mb=peaks["client"] / 1e6,
        workers_peak_mb=peaks["workers"] / 1e6,
        restarted=restarted,
    )


if __name__ == "__main__":
    main()
