"""A test that takes `card` or `device` runs on a mock card and, under `make test-gpu`, on a real one too.

dia is imported late, since typeguard can't check what was imported before it.
"""

import sys

import pytest

collect_ignore_glob = ["*.py"] if sys.platform == "win32" else []  # which has no mock card
BOTH = ["mock", pytest.param("real", marks=pytest.mark.gpu)]


@pytest.fixture
def mock():
    from mock_card import mock_card

    with mock_card() as stand_in:
        yield stand_in


@pytest.fixture(params=BOTH)
def card(request):
    from dia import InputError
    from dia_runtime.kernels.cuda.driver import card_at

    if request.param == "mock":
        request.getfixturevalue("mock")
    try:
        card_at(0)
    except InputError as error:
        pytest.skip(error.message)


@pytest.fixture(params=BOTH)
def device(request):
    """That of PyTorch's tensors."""
    import torch

    from mock_card import tensors_on_card

    if request.param == "mock":
        with tensors_on_card():
            yield "cpu"
    elif torch.cuda.is_available():
        yield "cuda"
    else:
        pytest.skip("PyTorch finds no card")
