"""Keeping the ranks alike: their settings, their models and their data."""

from jitnet.data.batch import digest
from jitnet.data.table_input import Table
from jitnet.layers import Gather
from jitnet.support.configured import without_addresses
from jitnet.training.learner import Learner
from jitnet.training.mpi.ranks import Disagreement, Purpose, Ranks


def agree(learner: Learner, ranks: Ranks, purpose: Purpose, **facts: object) -> None:
    """Refuse settings and `facts` that differ, and hand out rank 0's model if models do."""
    net, update = learner.net, learner.update
    settings = vars(learner.settings) | {"net": net, "classes": net.classes}
    settings["optimizer"] = learner.optimizer
    settings["loss weights"] = net.loss_weights
    tables = [each for each in net._wiring.inputs.values() if isinstance(each, Table)]
    settings["tables' checksums"] = [table._checksum for table in tables]
    gathers = [part for part in net._parts if isinstance(part, Gather)]
    settings["indices' checksums"] = [digest(gather.indices) for gather in gathers]
    settings["layer settings"] = learner.layer_settings()
    texts = {name: without_addresses(repr(fact)) for name, fact in (settings | facts).items()}
    progress = net.seed, learner.steps, learner.epochs, learner.has_early_rules
    answers = ranks.exchange(purpose, (texts, progress, digest(net._params, net._state)))

    first_texts, (seed, steps, epochs, _), _ = answers[0]
    for rank, (its_texts, _, _) in enumerate(answers):
        for name, text in first_texts.items():
            if its_texts.get(name) != text:
                raise Disagreement(
                    f"The ranks differ in their {name}: rank 0 has {text}, "
                    f"and rank {rank} has {its_texts.get(name)}."
                )
    if any(answer[1:] != answers[0][1:] for answer in answers):
        missed_steps = update.missed_steps
        for values in (net._params, net._state, update.moments, learner.clock, missed_steps):
            ranks.broadcast(values)
        update.resume(steps, missed_steps)
        net._restart(seed, net._tape.training_passes)
        learner.epochs = epochs
        learner.memory = ranks.exchange(purpose, None if ranks.rank else learner.memory)[0]
