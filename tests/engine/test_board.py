from dataclasses import replace

import pytest
from simulated import Simulated, run_in_process, write_data, write_study

from ablate.engine import board as boards
from ablate.engine.board import Board
from ablate.engine.failures import failure_from
from ablate.engine.feed import FixedFeed
from ablate.engine.placement import Placement
from ablate.store.trainings import Ending, Progress

ONE = Placement(1, 0.5, 1, 2, 1)
DEATH = Ending("failed", cause="died", lacking="host")


@pytest.fixture
def tasks(tmp_path):
    study = write_study(tmp_path, write_data(tmp_path / "data", train=2, val=2, test=0), seeds=5)
    return run_in_process(study, tmp_path, trainings=0)[0].trainings


def play(tasks, attempt, more_room=lambda *_: None):
    """Returns each round's placement and seeds, and the seeds in the order they were reported as finished."""
    finished, rounds = [], []
    board = Board(FixedFeed(tasks), ONE, more_room, lambda _, ended: finished.extend(each.seed for each in ended))
    for placement in board.rounds():
        rounds.append((placement, seeds := []))
        while not board.is_drained:
            training, _ = board.take("id")
            seeds.append(training.seed)
            training.folder.forget_failure()
            board.ended("id", attempt(board, training))
    return rounds, finished


def test_a_long_study_takes_several_rounds(tasks, monkeypatch):
    monkeypatch.setattr(boards, "MIN_ROUND", 2), monkeypatch.setattr(boards, "ROUND_PER_LANE", 1)
    assert play(tasks, lambda *_: None) == ([(ONE, [0, 1]), (ONE, [2, 3]), (ONE, [4])], [0, 1, 2, 3, 4])


def test_only_a_lack_of_memory_is_retried_with_more_room(tasks):
    errors = {1: RuntimeError("CUDA out of memory."), 2: ValueError("bad label"), 3: MemoryError()}
    whole = replace(ONE, gpus=1)

    def attempt(board, training):
        if training.seed in errors and (board.placement == ONE or training.seed == 3):
            training.folder.end(failure_from(errors[training.seed]))

    rounds, finished = play(tasks, attempt, lambda placement, *_: whole if placement == ONE else None)
    assert (rounds, finished) == ([(ONE, [0, 1, 2, 3, 4]), (whole, [1, 3])], [0, 2, 4, 1, 3])
    causes = {training.seed: failure.cause for training in tasks if (failure := training.folder.failure())}
    assert causes == {2: "ValueError: bad label", 3: f"{boards.NO_MORE_ROOM} MemoryError:"}


def test_a_training_whose_workers_keep_dying_goes_on_while_it_gains_epochs(tasks):
    def attempt(board, training):
        board.interrupted("id")
        if training.seed == 0 and len(curve := training.folder.progress().curve) < 2:
            training.folder.save_progress(Progress(curve=[*curve, {}]))
        return DEATH if training.seed < 2 else None

    rounds, _ = play(tasks, attempt)
    assert [seeds for _, seeds in rounds] == [[0, 1, 2, 3, 4], [0], [0]]
    assert [training.seed for training in tasks if training.folder.failure()] == [0, 1]


def test_epochs_of_a_pretraining_count_as_getting_on(tmp_path):
    data = write_data(tmp_path / "data", train=2, val=2, test=0)
    study = write_study(
        tmp_path, data, seeds=1, base={"pretrain": {"data": str(write_data(tmp_path / "more", 3, 2, 0))}}
    )

    def attempt(board, training):
        board.interrupted("id")
        training.parent.folder.save_progress(Progress(curve=[{}]))
        return DEATH

    assert play(run_in_process(study, tmp_path, trainings=0)[0].trainings, attempt)[0] == [(ONE, [0]), (ONE, [0])]


def test_a_failure_stays_on_record_until_another_attempt_succeeds(tasks, tmp_path, monkeypatch):
    first, seen, train = next(iter(tasks)), [], Simulated.train
    first.folder.end(Ending("failed", cause="earlier"))
    monkeypatch.setattr(Simulated, "train", lambda *given: seen.append(first.folder.failure()) or train(*given))
    run_in_process(tmp_path / "study.yaml", tmp_path, trainings=1)
    assert [failure.cause for failure in seen] == ["earlier"] and first.folder.failure() is None


def test_the_longest_training_of_a_seed_starts_first(tmp_path):
    data = write_data(tmp_path / "data", train=2, val=2, test=0)
    study = write_study(tmp_path, data, factors={"train.epochs": [2, 9, 4]})
    tasks = run_in_process(study, tmp_path, trainings=0)[0].trainings
    feed = FixedFeed(tasks, lambda training: training.variant.recipe.train.epochs)
    order = [(training.seed, training.variant.recipe.train.epochs) for training, _ in iter(feed.next, None)]
    assert order == [(0, 9), (0, 4), (0, 2), (1, 9), (1, 4), (1, 2)]
