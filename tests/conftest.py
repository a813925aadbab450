import signal

import pytest

# A job in the background starts with Ctrl-C ignored, and would pass that on to the processes that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param
