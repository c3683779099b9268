"""Measures: functions of the trial log. To add one, declare it with `@measure` in its task's module."""

from evaluation.measures.declaration import Measure, measure
from evaluation.measures.intervals import Estimate, Scale, estimate

__all__ = ["Estimate", "Measure", "Scale", "estimate", "measure"]
