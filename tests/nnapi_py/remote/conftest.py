import pytest

from support.stand_ins import StandIns, null_driver_with


@pytest.fixture
def device(tmp_path, monkeypatch):
    return StandIns(tmp_path / "device", monkeypatch)


@pytest.fixture(scope="session")
def null_driver(tmp_path_factory):
    return null_driver_with(tmp_path_factory.mktemp("null"))
