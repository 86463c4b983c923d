"""What the page opens with: for each dataset, who did best, how surely, and whether its critic
can be believed."""

from offrl.reporting.numbers import number
from offrl.reporting.picks import describe_pick
from offrl.reporting.statistics import differ
from offrl.reporting.study import Study

_CRITIC = {
    "calibrated": "Its critic can be believed",
    "overestimates": "Its critic cannot be believed, as it overestimates",
    "underestimates": "Its critic cannot be believed, as it underestimates",
    "overshooting": "Its critic cannot be believed, as it is running past the true value",
    "still rising": "Its critic cannot be believed yet, as it is still rising",
    "still falling": "Its critic cannot be believed yet, as it is still falling",
    "conservative by design": "Its critic is too low, by design",
    "erratic": "Its critic cannot be believed, as its runs are far off in both directions",
    "too noisy to say": "It is too noisy to say whether its critic can be believed",
    "diverged": "Some of its runs diverged",
    "no critic": "It has no critic",
}


def answers(study: Study) -> dict[str, str]:
    """By column."""
    return {
        column: _in_simulator(study, column) if study.env(column) else _from_logs(study, column)
        for column in study.columns
    }


def _from_logs(study: Study, column: str) -> str:
    names, found = study.columns[column], []
    for name in names:
        if name in study.picks:
            text = describe_pick(study.picks[name])
        elif name in study.decisions:
            text = study.decisions[name].lead()
        else:
            text = "There is no simulator, and no estimate from the logs was made."
        found.append(f"{name}: {text}" if len(names) > 1 else text)
    return " ".join(found)


def _in_simulator(study: Study, column: str) -> str:
    returns = {agent: study.returns(column, agent) for agent in study.agents}
    ranked = sorted((a for a in returns if len(returns[a])), key=lambda a: -returns[a].mean())
    if not ranked:
        return "Every run diverged."
    best, *others = ranked
    text = (
        f"{best} {'did best, with' if others else 'got'} a return of {number(returns[best].mean())}"
    )
    if others:
        theirs = f"{others[0]}'s {number(returns[others[0]].mean())}"
        if min(len(returns[best]), len(returns[others[0]])) < 2:
            text += f"; one run cannot tell that from {theirs}"
        elif differ(returns[best], returns[others[0]]):
            text += f", ahead of {theirs} by more than the noise"
        else:
            text += f", but that is within the noise of {theirs}"
    word, figures = study.verdicts[column, best]
    return f"{text}. {_CRITIC[word]}{f' ({figures})' * bool(figures)}."
