"""Keeps one object in a Python process of its own, so that its work does not hold this process's GIL.

Not `multiprocessing`: that would run a user's script again, unless it guards its top level.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Apart:
    """The process ends when this one does, however that comes about. Ctrl-C does not reach it."""

    def __init__(self) -> None:
        self._environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._start()

    def make(self, kind: Callable[..., T], *arguments: Any) -> T:
        """A stand-in for `kind(*arguments)`, which replaces the last object. Only its methods can be used."""
        if self._process.poll() is not None:
            self.close()
            self._start()
        self._ask(kind, *arguments)
        return cast(T, _StandIn(self._ask))

    def close(self) -> None:
        with suppress(OSError), self._process:  # closes the pipes, and waits
            self._process.kill()

    def _start(self) -> None:
        pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, env=self._environment, start_new_session=True
        )
        self._unanswered = 0  # over one only after an interrupted wait

    def _ask(self, what: str | Callable[..., Any], *arguments: Any) -> Any:
        questions, answers = self._process.stdin, self._process.stdout
        assert questions and answers
        pickle.dump((what, arguments), questions)
        questions.flush()
        self._unanswered += 1
        while self._unanswered:
            error, result = pickle.load(answers)
            self._unanswered -= 1
        if error is not None:
            raise RuntimeError(error)
        return result


class _StandIn:
    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._ask, method)


def _serve() -> None:
    answers, sys.stdout, kept = sys.stdout.buffer, sys.stderr, None
    while True:
        what, arguments = pickle.load(sys.stdin.buffer)
        error = result = None
        try:
            if isinstance(what, str):
                result = getattr(kept, what)(*arguments)
            else:
                kept = what(*arguments)
                gc.freeze()  # what it imported need not be searched for garbage again
        except Exception as raised:
            error = str(raised)
        pickle.dump((error, result), answers)
        answers.flush()


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve()
    os._exit(0)  # or the answer that nobody reads would be flushed again, and fail aloud
