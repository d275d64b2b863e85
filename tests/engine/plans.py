"""Lowering a net as `fit`, `predict` and `forward` do, and looking at the result."""

from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.plan import Mode, Plan
from jitnet.engine.stages import calls_in
from jitnet.layers.tracing import store_of
from jitnet.net.rewrites import with_pools_fused
from jitnet.runtime.clock import new_clock

TRAINING, SERVING, PLAIN = Mode(True, True, True), Mode(False, False, True), Mode(True, True, False)


def plan_of(net_or_graph, rows, mode=TRAINING, capacities=None):
    """Return the plan, and the signals of its inputs and outputs by name."""
    graph = getattr(net_or_graph, "_graph", net_or_graph)
    plan = Plan(costs_of(graph), rows, new_clock(), mode, None, capacities or {})
    inputs = {
        name: plan.signal(graph.nodes[number].spec, gradient=not mode.fast)
        for name, number in graph.inputs.items()
    }
    rewritten = with_pools_fused(graph, gradients=mode.gradients) if mode.fast else graph
    return plan, inputs | lower(rewritten, store_of(graph), plan, inputs)


def calls_of(actions):
    return [call for action in actions for call in calls_in(action)]


def names_of(actions):
    return [call.kernel.name for call in calls_of(actions)]


def kernels_in(plan):
    return names_of(plan.forward_actions + plan.backward_actions)
