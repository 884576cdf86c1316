"""Analyse one person's visit.

This is a pure function of picklable arguments, so that workers can share a cohort.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pydantic import ValidationError

from physiostream.adapters.offline.analysis.windows import Schedule, checked_zone
from physiostream.estimators.kernel import Floats
from physiostream.estimators.pulsatile import comparison, drive, offline
from physiostream.estimators.pulsatile.live import PulsatileEstimator
from physiostream.monitor.errors import SettingsError
from physiostream.monitor.ingest.store_samples import store_new
from physiostream.monitor.outcome import Outcome
from physiostream.monitor.samples.sample import Sample
from physiostream.monitor.samples.signals import SIGNALS
from physiostream.monitor.settings import Settings as EngineSettings
from physiostream.monitor.state.memory_log import MemoryLog
from physiostream.monitor.times import BEGINNING, MINUTE, SECOND
from physiostream.monitor.track import sample_order
from physiostream.monitor.tracks.pulsatile import INDEX_NAMES, Settings

FEWEST_SAMPLES = 12


@dataclass(frozen=True)
class Plan:
    """A plan says how everybody is analysed: which signal, over which windows, and with what settings."""

    signal: str = "leptin"
    schedule: Schedule = field(default_factory=Schedule)
    timezone: str | None = None
    """The schedule's clock is in this zone. Without it, the zone is that of the person's profile, or else UTC."""
    settings: Settings = field(default_factory=Settings)

    @classmethod
    def of(cls, config: EngineSettings, sleep: str | None, meals: Iterable[str], timezone: str | None) -> "Plan":
        """Return the plan for a config's `[tracks.pulsatile]` table and the user's sleep, meal and zone options."""
        table = {key: value for key, value in config.tracks.get("pulsatile", {}).items() if key != "enabled"}
        try:
            settings = Settings.model_validate(table)
        except ValidationError as error:
            raise SettingsError.of(error, "tracks.pulsatile") from None
        return cls(
            schedule=Schedule.parse(sleep, meals), timezone=timezone and checked_zone(timezone), settings=settings
        )


@dataclass(frozen=True)
class Person:
    """This holds the results of one person's visit, with times in their own zone.

    If the samples cannot be analysed, `skipped` says why, and only `subject` and `visit` are set beside it.
    """

    subject: str
    visit: str
    skipped: str = ""
    timezone: str = "UTC"
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    meals: tuple[pd.Timestamp, ...] = ()
    conflicts: int = 0
    """This many samples were left out because an earlier one has the same time and another value."""


def analyze_person(samples: Sequence[Sample], plan: Plan, visit: str = "") -> Person:
    """Return the tables for one subject's `samples`, which may be of any signals and in any order."""
    subject, outcome = samples[0].subject, Outcome()
    profiles, eaten, series = (
        _effective_samples(samples, signal, outcome) for signal in ("profile", "meal", plan.signal)
    )
    zones = [profile.details.timezone for profile in profiles if profile.details.timezone]
    zone = plan.timezone or (zones[-1] if zones else "UTC")
    series = _one_device_at_a_time(series)
    minutes, values = np.array([one.time / MINUTE for one in series]), np.array([one.value for one in series], float)
    if len(minutes) < FEWEST_SAMPLES:
        return Person(subject, visit, f"{len(minutes)} {plan.signal} samples are fewer than {FEWEST_SAMPLES}")
    if np.median(np.diff(minutes)) > drive.COVERS:
        return Person(subject, visit, f"most samples are over {drive.COVERS:.0f} minutes apart")
    hormone = plan.settings.hormone(plan.signal)
    try:
        found = offline.deconvolve(hormone, minutes, values)
    except offline.TooLittleError as error:
        return Person(subject, visit, str(error))

    live = PulsatileEstimator(hormone, rhythm=plan.settings.rhythm)
    causal, _ = live.update(live.start(), minutes, values)
    index = INDEX_NAMES[plan.signal]
    fits = {
        name: offline.smooth(hormone, found, name)
        for name in offline.ESTIMATORS
        if name != "pulses_only" or len(found.onsets) >= drive.FEWEST_PULSES
    }
    meals = tuple(_times(np.array([meal.time / MINUTE for meal in eaten]), zone))
    tables = {
        "samples": pd.DataFrame(
            {"time": _times(minutes, zone), "value": values, f"{index}_causal": causal[:, drive.INDEX]}
        ),
        "pulses": pd.DataFrame({"time": _times(found.onsets, zone), "size": found.sizes}),
        "states": pd.concat([_states(found, name, fit, zone, index) for name, fit in fits.items()], ignore_index=True),
        "fits": pd.DataFrame([_parameters(found, name, fit) for name, fit in fits.items()]),
        "windows": _window_means(found, fits, plan.schedule, meals, zone),
    }
    tables["samples"]["quality"] = np.take(drive.QUALITIES, causal[:, drive.QUALITY].astype(int))
    return Person(subject, visit, "", zone, tables, meals, len(outcome.events))


def _effective_samples(samples: Sequence[Sample], signal: str, outcome: Outcome) -> list[Sample]:
    """Return one signal's samples as the engine would keep them: in order, once each, corrected or retracted."""
    own = sorted((sample for sample in samples if sample.signal == signal), key=sample_order)
    kept = store_new(MemoryLog(), own, BEGINNING, outcome) if own else []
    return [sample for sample in kept if sample.action != "retract"]


def _one_device_at_a_time(series: list[Sample]) -> list[Sample]:
    """Keep to one device until it falls silent. Two never agree, so turns between them would look like pulses."""
    kept = series[:1]
    for sample in series[1:]:
        if sample.device == kept[-1].device or sample.time - kept[-1].time >= SIGNALS[sample.signal].takeover_ms:
            kept.append(sample)
    return kept


def _times(minutes: Floats, zone: str) -> pd.DatetimeIndex:
    seconds = np.rint(minutes * MINUTE / SECOND).astype("datetime64[s]")
    return pd.DatetimeIndex(seconds, tz="UTC").tz_convert(zone)


def _states(found: offline.Deconvolution, name: str, fit: offline.Smoothed, zone: str, index: str) -> pd.DataFrame:
    """Return one estimator's rows of the `states` table."""
    low, high = fit.interval()
    bounds = {"": fit.state, "_low": low, "_high": high}
    has_level, has_pulses = name != "pulses_only", name != "level_only" and len(found.onsets) >= drive.FEWEST_PULSES
    return pd.DataFrame(
        {
            "estimator": name,
            "time": _times(found.minutes, zone),
            "deconvolved_level": np.exp(found.bins[:, drive.LEVEL]),
            **{f"state{end}": state for end, state in bounds.items()},
            **{f"level{end}": fit.level(state) if has_level else np.nan for end, state in bounds.items()},
            **{
                f"pulse_probability{end}": fit.pulse_probability(state) if has_pulses else np.nan
                for end, state in bounds.items()
            },
            f"{index}_smoothed": fit.index,
        }
    )


def _parameters(found: offline.Deconvolution, name: str, fit: offline.Smoothed) -> dict[str, object]:
    """Return one estimator's row of the `fits` table. Parameters that it does not use are NaN."""
    unused = {"pulses_only": ("level",), "level_only": ("pulse", "size")}.get(name, ())
    return {
        "estimator": name,
        "pulses": len(found.onsets),
        "half_life_min": found.half_life,
        "noise_cv": found.noise,
        "em_updates": fit.updates,
        "converged": fit.updates < offline.MOST_UPDATES,
        **{key: np.nan if key.startswith(unused) else fit.parameters[key][0] for key in drive.PARAMETERS.names or ()},
    }


def _window_means(
    found: offline.Deconvolution,
    fits: dict[str, offline.Smoothed],
    schedule: Schedule,
    meals: Sequence[pd.Timestamp],
    zone: str,
) -> pd.DataFrame:
    """Return the `windows` table: each estimator's mean state in each window that the recording reaches."""
    times = _times(comparison.every_minute(found.minutes), zone)
    masks = {key: mask for key, mask in schedule.masks(times, meals).items() if mask.any()}
    rows = []
    for name, fit in fits.items():
        means = comparison.window_means(found.minutes, fit.state, list(masks.values()))
        rows += [(name, *key, masks[key].sum(), mean) for key, mean in zip(masks, means, strict=True)]
    return pd.DataFrame(rows, columns=["estimator", "period", "window", "minutes", "mean_state"])
