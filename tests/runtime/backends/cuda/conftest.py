"""A test that takes `card` or `device` runs on a mock card and, under `make test-gpu`, on a real one too."""

import pytest

import dia
import mock_card
from dia_runtime.kernels.cuda import driver

collect_ignore_glob = [] if mock_card.IS_POSSIBLE else ["*.py"]
BOTH = ["mock", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture(params=BOTH)
def card(request):
    if request.param == "mock":
        with mock_card.mock_card():
            yield
        return
    try:
        driver.card_at(0)
    except dia.InputError as error:
        pytest.skip(error.message)
    yield


@pytest.fixture(params=BOTH)
def device(request):
    """That of PyTorch's tensors."""
    import torch

    if request.param == "mock":
        with mock_card.tensors_on_card():
            yield "cpu"
    elif torch.cuda.is_available():
        yield "cuda"
    else:
        pytest.skip("PyTorch finds no card")


@pytest.fixture
def mock():
    with mock_card.mock_card() as stand_in:
        yield stand_in
