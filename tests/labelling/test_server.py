"""The labelling page's server leaves no thread behind."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from tests.labelling.heaps import ask
from trainer.labelling.server import serving


def test_stopping_waits_for_the_answer_that_is_under_way():
    began, workers = threading.Event(), []

    def screen():
        workers.append(threading.current_thread())
        began.set()
        time.sleep(1)  # longer than the server takes to notice that it is stopped
        return {"photos": []}

    with ThreadPoolExecutor(1) as browser:
        with serving(SimpleNamespace(screen=screen), "", 0) as address:
            answer = browser.submit(ask, address, "screen")
            assert began.wait(60)
        assert not workers[0].is_alive()
        assert answer.result().json() == {"photos": []}
