"""Plans and programs: which kernels run, on which buffers, in which chunks. No maths is here."""

from jitnet.engine.buffers import Buffer, MemoryBlock, Prepared, Workspace
from jitnet.engine.cuts import Cost
from jitnet.engine.lowering import Traits, costs_of, lower
from jitnet.engine.plan import PLAIN, SERVING, TRAINING, Action, Mode, NodePlan, Plan, Signal
from jitnet.engine.program import Program
