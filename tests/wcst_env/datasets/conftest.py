import pytest

from tests.wcst_env.datasets.samples import ROWS, format_table, write_images, write_table


@pytest.fixture
def directory(tmp_path):
    """A directory with the sample images and their labels.csv."""
    path = tmp_path / "set"
    write_images(path, [name for name, *_ in ROWS[1:]])
    write_table(path, format_table())
    return path
