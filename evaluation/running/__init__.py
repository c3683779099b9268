"""Executing the runs of a configuration, and storing their trial logs.

`planning` lists the runs and `device_assignment` selects their devices. `batching` groups the pending runs
into `jobs`, which `executor` submits to local `workers` or a `cluster`. A job runs the `loop`.
"""
