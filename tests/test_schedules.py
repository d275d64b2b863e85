import pytest

import jitnet as jn
from jitnet import schedules

STEPS = 20


@pytest.mark.parametrize(
    ("ours", "name", "options"),
    [
        (schedules.Step(0.5, 6, gamma=0.3), "StepLR", {"step_size": 6, "gamma": 0.3}),
        (schedules.Exponential(0.5, 0.9), "ExponentialLR", {"gamma": 0.9}),
        (schedules.Polynomial(0.5, 15, power=2), "PolynomialLR", {"total_iters": 15, "power": 2}),
        (schedules.Cosine(0.5, 20, end=0.1), "CosineAnnealingLR", {"T_max": 20, "eta_min": 0.1}),
        (schedules.OneCycle(0.5, 20), "OneCycleLR", {"max_lr": 0.5, "total_steps": 20}),
        (
            schedules.OneCycle(0.5, 23, rise=0.45),
            "OneCycleLR",
            {"max_lr": 0.5, "total_steps": 23, "pct_start": 0.45},
        ),
        (schedules.WarmUp(0.5, 8), "LinearLR", {"start_factor": 1 / 8, "total_iters": 7}),
    ],
    ids=repr,
)
def test_against_pytorch(torch, ours, name, options):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.5)
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, **options)
    for step in range(STEPS):
        assert ours(step) == pytest.approx(scheduler.get_last_lr()[0], rel=1e-9, abs=1e-15)
        optimizer.step()
        scheduler.step()


def test_worked_values():
    assert [schedules.Inverse(1, 0.5, power=2)(step) for step in (0, 2, 6)] == [1, 1 / 4, 1 / 16]
    warm_then_halving = schedules.WarmUp(schedules.Exponential(8, 0.5), 2)
    assert [warm_then_halving(step) for step in range(5)] == [4, 8, 8, 4, 2]


@pytest.mark.parametrize(
    ("schedule", "end"),
    [
        (schedules.Polynomial(1, 5, power=0.5, end=0.25), 0.25),
        (schedules.Cosine(1, 5, end=0.25), 0.25),
        (schedules.OneCycle(1, 5), 4e-6),
        (schedules.OneCycle(1, 2, rise=0), 4e-6),
        (schedules.OneCycle(1, 1), 4e-6),
    ],
    ids=repr,
)
def test_a_schedule_stays_at_its_end(schedule, end):
    assert [schedule(step) for step in (5, 7, 10**12)] == pytest.approx([end] * 3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: schedules.Step(0.1, 0), "Step: every must be at least 1"),
        (lambda: schedules.Cosine(-1, 5), "Cosine: lr must be at least 0"),
        (lambda: schedules.Cosine(1, 2.5), "Cosine: steps must be a whole number"),
        (lambda: jn.SGD(schedules.Cosine), "SGD: lr is the class Cosine"),
        (lambda: jn.SGD(lambda: 0.1), r"SGD: lr must take \(step\)"),
    ],
)
def test_bad_arguments(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
