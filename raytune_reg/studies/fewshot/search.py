"""Searches a space on episodes. A trial is one config on all of the search's episodes."""

import statistics
from collections.abc import Callable

from raytune_reg.config.schema import Config
from raytune_reg.config.space import Space
from raytune_reg.errors import UserError
from raytune_reg.runs.events import EpochDone, TrialEnded, TrialStarted
from raytune_reg.runs.history import History
from raytune_reg.search.proposer import Proposer
from raytune_reg.studies.fewshot.episodes import Episode
from raytune_reg.studies.fewshot.scoring import Scorer


def search_space(
    space: Space, episodes: list[Episode], scorer: Scorer, deadline: float | None, note: Callable[[str], None]
) -> tuple[Config, History]:
    """Return the best config and the history of the trials. If no trial ended in time, the best is the default."""
    proposer = Proposer(space, history := History())
    while (number := len(history.trials)) < proposer.trial_limit:
        if not (point := proposer.next_point()):
            continue
        try:
            (found,), error = scorer.score([(point.config(), episodes)], deadline), None
        except UserError as mistake:  # values that are each fine alone, but not together
            if not number:
                raise
            found, error = [], str(mistake)
        if len(outcomes := list(filter(None, found))) < len(found):
            note(f"The search stops after {number} of {space.trials} trials ({scorer.halted(deadline)}).")
            history.halted = scorer.halted(deadline)
            break
        tree = space.default.training_tree() if error else point.config().training_tree()
        history.apply(TrialStarted(trial=number, params=point.params, searched=point.searched, config=tree))
        if outcomes:
            metrics = {"val/accuracy": statistics.fmean(outcome.accuracy for outcome in outcomes)}
            seconds = sum(outcome.seconds for outcome in outcomes)
            history.apply(EpochDone(trial=number, epoch=1, metrics=metrics, seconds=seconds, checkpoint=""))
        history.apply(TrialEnded(trial=number, status="failed" if error else "complete", reason=error))
        note(f"Trial {number}: {error or format(history.trials[-1].score, '.2%')}")
    best = history.ranking()[:1]
    return space.at(best[0].start.params if best else {}).config(), history
