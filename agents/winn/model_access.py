"""Access to the model of a running WiNN, which the paper's agents and `winn-recall` share."""

from functools import cached_property
from typing import Any

import numpy as np

from agents.interface import BatchAgent
from agents.winn.architecture import Architecture
from agents.winn.layout import Layouts, compute_attention_columns
from agents.winn.settings import WiNNSettings


class ModelAccess(BatchAgent):
    """A mixin for an agent that sets `_settings` and `_saved_checksum`, and implements `get_weights`."""

    _settings: WiNNSettings
    _saved_checksum: str

    def get_attention_columns(self, layer: int) -> np.ndarray:
        """Return the attention column of each unit of `layer`: (channels, rows, columns)."""
        return compute_attention_columns(self._attention_layouts, layer)

    def build_model(self, run: int, default_class: type) -> Any:
        """Return a new model with the weights of `run`, of `default_class` unless the settings name one."""
        architecture = Architecture(self._settings, self._saved_checksum, default_class)
        return architecture.build_model(dict(self.get_weights(run)))

    @cached_property
    def _attention_layouts(self) -> Layouts:
        return Architecture(self._settings, self._saved_checksum).attention_layouts
