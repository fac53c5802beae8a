import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The directory of real data, which is not part of the project."""
    directory = os.environ.get("GAITSDK_DATA")
    if not directory:
        pytest.skip("GAITSDK_DATA is not set")
    return Path(directory)
