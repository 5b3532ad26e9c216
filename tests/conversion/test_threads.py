import threading
import time

import pytest

from weightsmith.conversion.threads import for_each


def test_ctrl_c_is_reported_before_the_errors_that_it_causes():
    both = threading.Barrier(2)

    def work(item, poll):
        both.wait()
        if item == "waiting":
            raise ImportError
        try:
            while True:
                poll()
                time.sleep(0.001)
        finally:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        for_each(["interrupted", "waiting"], work)
