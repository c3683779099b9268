"""Waiting for a condition that another process makes true."""

import time


def wait_until(condition, timeout=120):
    """Poll `condition` until it returns a true value. Fail the test after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} seconds."
        time.sleep(0.02)
