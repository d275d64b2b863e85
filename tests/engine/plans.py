"""Lowering a net as `fit`, `predict` and `forward` do, and looking at the result."""

from jitnet.data import Head
from jitnet.engine.lowering import costs_of, lower
from jitnet.engine.placement import calls_in
from jitnet.engine.plan import TRAINING, Plan
from jitnet.layers.tracing import store_of
from jitnet.net.rewrites import rewritten
from jitnet.runtime.clock import new_clock


def as_run(graph, mode=TRAINING):
    heads = {name: Head(graph.nodes[n].spec, None, None, 1.0) for name, n in graph.outputs.items()}
    return rewritten(graph, mode, heads)


def plan_of(net_or_graph, rows, mode=TRAINING, capacities=None):
    """Return the plan, and the signals of its inputs and outputs by name."""
    graph = getattr(net_or_graph, "_graph", net_or_graph)
    plan = Plan(costs_of(graph), rows, new_clock(), mode, None, capacities or {})
    inputs = {
        name: plan.node(spec := graph.nodes[number].spec).signal(spec, gradient=not mode.fast)
        for name, number in graph.inputs.items()
    }
    return plan, inputs | lower(as_run(graph, mode), store_of(graph), plan, inputs)


def calls_of(actions):
    return [call for action in actions for call in calls_in(action)]


def names_of(actions):
    return [call.kernel.name for call in calls_of(actions)]


def kernels_in(plan):
    return names_of(plan.forward_actions + plan.backward_actions)
