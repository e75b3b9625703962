"""Ops' names in torch's profiler."""

import pytest


@pytest.fixture
def events_of(torch):
    def events_of(function):
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True
        ) as run:
            function()
        return [event for event in run.events() if event.name.startswith("opkiln::")]

    return events_of


def test_each_call_is_one_event(ops, torch, events_of):
    x = torch.ones(2, 3)
    bound = ops.Times().bind(x, x)

    def calls():
        assert ops.times(x, x[0]).tolist() == bound.run().tolist() == x.tolist()
        ops.Largest()(x)
        ops.tracked(x[0].clone(), x[0])
        ops.times_grad(x, x, x)
        with pytest.raises(ValueError, match="times"):
            ops.times(x, x.T)

    events = events_of(calls)
    names = [event.name.removeprefix("opkiln::") for event in events]
    assert names == ["times", "times", "largest", "tracked", "times_grad", "times"]
    assert events[0].input_shapes == [[2, 3], [3]]


@pytest.mark.parametrize("mode", ["eager", "autocast", "compiled", "func"])
def test_forward_and_backward(ops, torch, events_of, mode):
    def loss(x):
        with torch.autocast("cpu", enabled=mode == "autocast"):
            return ops.times(x, x.bfloat16() if mode == "autocast" else x).sum()

    x = torch.ones(3, requires_grad=True)
    loss = torch.compile(loss, fullgraph=True, backend="aot_eager") if mode == "compiled" else loss

    def step():
        return torch.func.grad(loss)(x) if mode == "func" else torch.autograd.grad(loss(x), x)[0]

    assert ops.times(x, x).grad_fn.name() == "TimesBackward"
    assert step().tolist() == [2, 2, 2]
    assert [event.name for event in events_of(step)] == ["opkiln::times", "opkiln::times_grad"]
