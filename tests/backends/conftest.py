"""The devices that the tests run on: two stand-ins on the CPU, and any real GPU."""

from dataclasses import dataclass

import pytest

from lambdapath.backends import device as backend
from lambdapath.backends.device.libraries import Device, TorchDevice, device_named, device_of
from lambdapath.errors import InputError


@dataclass
class Place:
    device: Device
    name: str  # for `device=`

    def put(self, array):
        with self.device.working():
            return self.device.put(array.copy())

    def get(self, array):
        assert device_of(array).place == self.device.place
        return backend.on_host(array)


@pytest.fixture
def strict(monkeypatch):
    """array-api-strict's second device, which refuses any array that was not sent to it. It answers to "cuda"."""
    xp = pytest.importorskip("array_api_strict")
    device = Device(xp, xp.Device("device1"))
    monkeypatch.setattr(backend, "device_named", lambda name: device)
    return Place(device, "cuda")


@pytest.fixture(params=["strict", "torch:cpu", "torch:cuda", "cupy:cuda"])
def place(request, monkeypatch):
    if request.param == "strict":
        return request.getfixturevalue("strict")
    try:
        device = device_named(request.param)
    except InputError as error:
        pytest.skip(str(error))
    if request.param == "torch:cpu":
        monkeypatch.setattr(TorchDevice, "is_host", False)  # so that its tensors are treated as a GPU's are
        device.xp.set_num_threads(1)
    return Place(device, request.param)
