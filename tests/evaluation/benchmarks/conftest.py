import pytest

from evaluation.benchmarks import timing, winn


class FakeClock:
    """A fake `time.perf_counter` whose value changes only in `advance`."""

    def __init__(self):
        self.seconds = 0.0

    def __call__(self):
        return self.seconds

    def advance(self, seconds):
        self.seconds += seconds


@pytest.fixture
def clock(monkeypatch):
    """The fake clock that the benchmarks read."""
    fake_clock = FakeClock()
    monkeypatch.setattr(timing, "perf_counter", fake_clock)
    monkeypatch.setattr(winn, "perf_counter", fake_clock)
    return fake_clock
