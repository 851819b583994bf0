import math
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xvecflow.config.training import TrainSettings
from xvecflow.config.validation import validate
from xvecflow.errors import InputError
from xvecflow.training.schedule import Schedule


def test_the_schedule_warms_up_and_decays():
    schedule = Schedule(TrainSettings(epochs=2.5, lr=0.01, lr_warmup=0.1, margin_warmup=0.5), 400)
    assert (schedule.steps, schedule.epochs) == (1000, 3)
    assert [step for step in range(1, 1001) if schedule.ends_epoch(step)] == [400, 800, 1000]
    rates = [schedule.learning_rate(step) for step in (49, 100, 325, 999)]
    assert rates == pytest.approx([0.005, 0.01, 0.005 * (1 + math.sqrt(0.5)), 0], abs=1e-4)
    assert [schedule.margin(step) for step in (250, 700)] == pytest.approx([0.1, 0.2], abs=1e-3)


@pytest.mark.parametrize(
    ("decay", "quarter", "last"),
    [
        ("cosine", 0.855, 0.01),
        ("linear", 0.7525, 0.01),
        ("exponential", 0.316, 0.01),
        ("constant", 1, 1),
    ],
)
def test_each_decay_runs_from_the_peak_to_the_final_rate(decay, quarter, last):
    settings = TrainSettings(epochs=1, lr=1, lr_warmup=0.2, lr_decay=decay, final_lr=0.01)
    rates = [Schedule(settings, 10_000).learning_rate(step) for step in (1000, 2000, 4000, 9999)]
    assert rates == pytest.approx([0.5, 1, quarter, last], abs=1e-3)


def test_wespeakers_schedules_can_be_written():
    rate = {"lr": 0.295, "lr_warmup": 6 / 150, "lr_decay": "exponential", "final_lr": 2e-4}
    margin = {"margin_delay": 19 / 150, "margin_warmup": 20 / 150, "margin_growth": "exponential"}
    schedule = Schedule(TrainSettings(epochs=150, loss="aam", **rate, **margin), 1000)
    for epoch in (6, 18, 20, 25, 38, 40, 149):
        # 0.1 to 0.00005 over the whole training, times 4 for a batch of 256.
        expected = 4 * 0.1 * (0.00005 / 0.1) ** (epoch / 150)
        assert schedule.learning_rate(epoch * 1000) == pytest.approx(expected, rel=2e-3)
        expected = 0.2 if epoch > 39 else max(0, 0.2 * (1 - 0.001 ** ((epoch - 19) / 20)))
        assert schedule.margin(epoch * 1000) == pytest.approx(expected, abs=1e-4)


def test_the_batch_doubles_at_even_shares_of_the_chunks():
    settings = TrainSettings(epochs=4, batch_size=10, final_batch_size=30, lr_warmup=0.5)
    schedule = Schedule(settings, 60)
    sizes = [schedule.batch_sizes.at(step) for step in range(schedule.steps)]
    assert sizes == [10] * 60 + [20] * 30 + [30] * 40
    assert [step for step in range(1, 131) if schedule.ends_epoch(step)] == [60, 90, 110, 130]
    assert max(range(130), key=schedule.learning_rate) == 90


@given(st.integers(2, 9), st.integers(0, 90), st.floats(0, 4), st.integers(1, 30), st.floats(0, 1))
def test_growth_and_averaging_fit_any_length_of_training(first, more, epochs, per_epoch, average):
    sizes = {"batch_size": first, "final_batch_size": first + more}
    schedule = Schedule(TrainSettings(epochs=epochs, average=average, **sizes), per_epoch)
    steps = range(schedule.steps)
    before = [0, *accumulate(map(schedule.batch_sizes.at, steps))]
    wanted = math.ceil(epochs * per_epoch) * first
    assert all(chunks < wanted for chunks in before[:-1])
    assert before[-1] >= wanted
    assert all(0 < schedule.learning_rate(step) <= 0.002 for step in steps)
    assert all(schedule.epoch(step) <= schedule.epochs for step in steps)
    weights = [weight for weight in map(schedule.averaging_weight, steps) if weight]
    assert weights == [1 / (n + 1) for n in range(len(weights))]
    assert bool(weights) == bool(average and steps)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"final_batch_size": 32}, "is below batch_size"),
        ({"loss": "am", "margin_delay": 0.8}, "add up to more than"),
        ({"final_lr": 0.1}, "is above lr"),
        ({"lr_decay": "exponential"}, "set final_lr"),
    ],
)
def test_impossible_schedules_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        validate(TrainSettings, settings, "my.yaml")


def test_settings_with_no_effect_stay_out_of_the_key():
    idle = {"subcenters": 3, "momentum": 0.5, "final_batch_size": 64, "batch_warmup": 0.1}
    assert (
        TrainSettings(**idle, spec_augment={"max_bins": 3}, dev_utterances=0).cache_key_fields()
        == {}
    )
    active = idle | {"loss": "am", "optimizer": "sgd", "final_batch_size": 65, "average": 0.1}
    active["spec_augment"] = {"time_masks": 1}
    assert TrainSettings(**active).cache_key_fields() == active
