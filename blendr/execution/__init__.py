"""Running jobs in worker processes, on this machine or on a Dask cluster. Nothing here depends on what a job does."""
