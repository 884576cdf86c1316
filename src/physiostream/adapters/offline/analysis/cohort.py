"""Join people's results into a cohort's tables, and run the paired tests across them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import pandas as pd

from physiostream.adapters.errors import UserError
from physiostream.adapters.offline.analysis.person import Person, Plan, analyze_person
from physiostream.adapters.offline.analysis.windows import DAY_WINDOWS, MEAL_WINDOWS
from physiostream.estimators.pulsatile.comparison import signed_rank_test
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.tracks.pulsatile import HORMONES

log = logging.getLogger(__name__)

SIGNALS_USED = (*HORMONES, "meal", "profile")
TEST_COLUMNS = ["estimator", "period", "within", "first", "second", "people", "median_change", "p_value"]


@dataclass(frozen=True, repr=False)
class Analysis:
    """An analysis holds tidy tables. All but `tests` start with `subject` and `visit`, and their times are in UTC."""

    samples: pd.DataFrame
    """This is the input, with the causal index: what the live engine says at that moment."""
    pulses: pd.DataFrame
    states: pd.DataFrame
    """Each estimator has a row every ten minutes, with the smoothed index, which has hindsight."""
    fits: pd.DataFrame
    windows: pd.DataFrame
    tests: pd.DataFrame
    skipped: pd.DataFrame
    plan: Plan
    people: Sequence[Person]

    @classmethod
    def of(cls, people: Sequence[Person], plan: Plan) -> "Analysis":
        """Join the results of `analyze_person`, wherever they were computed."""
        left_out = [(person.subject, person.visit, person.skipped) for person in people if person.skipped]
        people = [person for person in people if not person.skipped]
        if not people:
            raise UserError("nobody can be analysed" + "".join(f"; {who}: {why}" for who, _, why in left_out[:3]))
        tables = {name: _joined(people, name) for name in people[0].tables}
        tests = pd.DataFrame(_tests(tables["windows"]), columns=TEST_COLUMNS)
        skipped = pd.DataFrame(left_out, columns=["subject", "visit", "reason"])
        return cls(**tables, tests=tests, skipped=skipped, plan=plan, people=people)

    def save(self, folder: Path | str) -> Path:
        """Write `report.html` and a CSV file for each table, and return the report's path."""
        from physiostream.adapters.offline.analysis.report import write_report

        return write_report(self, Path(folder))


def analyze_samples(
    visits: Mapping[str, Iterable[Sample]],
    plan: Plan,
    signal: str | None = None,
    each: Callable[..., Iterable[Person]] = map,
) -> Analysis:
    """Analyse everybody in `visits`, which has each visit's samples by its name.

    Without `signal`, leptin is analysed if there is any. `each` works like `map`, and may run on other processes.
    """
    groups: defaultdict[tuple[str, str], list[Sample]] = defaultdict(list)
    for visit, samples in visits.items():
        for sample in samples:
            if sample.signal in SIGNALS_USED:
                groups[visit, sample.subject].append(sample)
    if signal not in (None, *HORMONES):
        raise UserError(f"the signal is {' or '.join(HORMONES)}, not {signal!r}")
    present = {key: {sample.signal for sample in samples} for key, samples in groups.items()}
    wanted = [signal] if signal else list(HORMONES)
    signal = next((name for name in wanted if any(name in own for own in present.values())), None)
    if signal is None:
        raise UserError(f"there are no {' or '.join(wanted)} samples")
    plan = replace(plan, signal=signal)
    keys = sorted((key for key in groups if signal in present[key]), key=lambda key: (list(visits).index(key[0]), key))
    people = list(each(analyze_person, [groups[key] for key in keys], [plan] * len(keys), [key[0] for key in keys]))
    analysis = Analysis.of(people, plan)
    for person in people:
        if person.skipped:
            log.warning("left out %s: %s", f"{person.subject} {person.visit}".strip(), person.skipped)
        if person.conflicts:
            log.warning("%s: times with two values: %d; the first value stands", person.subject, person.conflicts)
    if not plan.timezone and len(analysis.windows) and any(person.timezone == "UTC" for person in analysis.people):
        log.warning("sleep and meals are placed by the clock in UTC; give a time zone if they are local times")
    return analysis


def _joined(people: Sequence[Person], name: str) -> pd.DataFrame:
    """Stack everybody's table of this name, with `subject` and `visit` in front and times in UTC."""
    tables = [person.tables[name] for person in people]
    tables = [table.assign(time=table["time"].dt.tz_convert("UTC")) if "time" in table else table for table in tables]
    keys = [(person.subject, person.visit) for person in people]
    joined = pd.concat(tables, keys=keys, names=["subject", "visit", None])
    return joined.reset_index(["subject", "visit"]).reset_index(drop=True).infer_objects()


def _tests(windows: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    """Yield a row of `TEST_COLUMNS` for each paired test: between a period's windows, then between visits."""
    for (estimator, period), own in windows.groupby(["estimator", "period"], sort=False):
        means = own.pivot(index="subject", columns=["visit", "window"], values="mean_state")
        visits = list(own["visit"].unique())
        names = [name for name in (*MEAL_WINDOWS, *DAY_WINDOWS) if name in set(own["window"])]
        pairs = [(visit, a, b, (visit, a), (visit, b)) for visit in visits for a, b in combinations(names, 2)]
        pairs += [(name, a, b, (a, name), (b, name)) for name in names for a, b in combinations(visits, 2)]
        for within, first, second, before, after in pairs:
            if before in means and after in means and len(changes := (means[after] - means[before]).dropna()):
                yield estimator, period, within, first, second, len(changes), *signed_rank_test(changes.to_numpy())
