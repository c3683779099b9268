"""The entries of the table of built-in agents."""

import pytest

from agents.interface import BatchAgent
from agents.priors import DECLARABLE
from agents.registry import BUILTINS, get_library_version
from evaluation.tasks import TASKS
from wcst_env.common import plugins


@pytest.mark.parametrize("name", BUILTINS)
def test_builtin_entry_is_valid(name):
    entry = BUILTINS[name]
    assert name == name.casefold()
    assert issubclass(plugins.load_code(entry.target), BatchAgent)
    assert entry.tasks
    assert set(entry.tasks) <= set(TASKS)
    assert entry.prior in DECLARABLE
    assert all(get_library_version(library) for library in entry.libraries)
