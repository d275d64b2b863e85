"""A network as pure data: what each step reads, and the shape of what it gives."""

from jitnet.graph.graph import INPUT, OUTPUT, Graph, Node
from jitnet.graph.spec import VARYING, Spec, as_image
