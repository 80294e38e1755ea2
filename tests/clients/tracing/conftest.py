from pathlib import Path

import pytest

from support.credentials import Credentials

from .access_log import AccessLog
from .authority import Lapsed
from .tools import Tools


@pytest.fixture(scope="session")
def tools(binary: Path) -> Tools:
    return Tools(binary)


@pytest.fixture
def access_log(tmp_path: Path) -> AccessLog:
    return AccessLog(tmp_path / "access.log")


@pytest.fixture(scope="session")
def lapsed(credentials: Credentials, tmp_path_factory: pytest.TempPathFactory) -> Lapsed:
    return Lapsed(credentials, tmp_path_factory.mktemp("lapsed"))
