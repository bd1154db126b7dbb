import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from ablate.records.apart import Apart


class Tally:
    def __init__(self, count):
        self.count = count

    def add(self, more, seconds=0):
        print("what it prints is no answer", file=sys.stdout)
        time.sleep(seconds)
        self.count += more
        return self.count

    def process(self):
        return os.getpid()


def test_answers_stay_in_step_through_an_error_an_interruption_and_a_death():
    tally = (apart := Apart()).make(Tally, 1)
    assert tally.add(2) == 3
    with pytest.raises(RuntimeError, match="unsupported operand"):
        tally.add("two")

    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        tally.add(10, 1)
    signal.signal(signal.SIGALRM, before)
    assert tally.add(100) == 113

    os.kill(pid := tally.process(), signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises((EOFError, OSError)):
        tally.add(1)
    assert apart.make(Tally, 5).add(1) == 6
    apart.close()


def test_it_ends_with_a_parent_that_is_killed():
    script = "from ablate.records.apart import Apart; (a := Apart()).make(dict); print(flush=True); input()"
    with psutil.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        [child] = parent.children()
        parent.kill()
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs([child], timeout=10)[1])
