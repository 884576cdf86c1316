"""Work out what a table's column names mean."""

import re
import unicodedata
from functools import cache, lru_cache
from typing import NamedTuple

from physiostream.monitor.samples.signals import SIGNALS

_ROLES = {
    "subject": "subject subjectid subj participant participantid patientid patient person personid userid usubjid ptid"
    " pid proband",
    "time": "time timestamp datetime dateandtime zeitstempel zeitpunkt horodatage zeit uhrzeit heure hora ora tijd ts",
    "date": "date datum fecha data",
    "zone": "timezone tz utcoffset",
    "signal": "signal analyte test testname parameter measurement measure variable biomarker hormone metric",
    "value": "value result resultvalue wert messwert valeur valor valore waarde concentration",
    "unit": "unit units resultunit resultunits uom einheit unite unidad unita eenheid",
    "comparator": "comparator operator qualifier",
    "device": "device deviceid",
    "action": "action",
    "more": "more",
}
ROLES = {role: names.split() for role, names in _ROLES.items()}
"""These are the names that a column of each role may have, the surest first."""

_SYNONYMS = {
    "glucose": "glukose glukosewert glucosa glucosio glycemie glucemia glicemia blutzucker bloodsugar bg cgm",
    "leptin": "leptine leptina",
    "cortisol": "kortisol",
    "cck": "cholecystokinin",
    "pyy": "peptideyy",
    "insulin": "insuline insulina",
    "stride": "stridetime strideinterval",
    "weight": "gewicht poids peso",
    "fat_free_mass": "ffm",
    "albumin": "albumine albumina alb",
    "hemoglobin": "haemoglobin hamoglobin hemoglobine hemoglobina hb hgb",
    "platelets": "platelet plt thrombocytes thrombozyten plaquettes plaquetas",
    "lymphocytes": "lymphocyte lymphozyten linfocitos",
}
_SIGNAL_NAMES = {alias: name for name in SIGNALS for alias in (name.replace("_", ""), *_SYNONYMS.get(name, "").split())}
_FILLER = re.compile(
    "value|level|reading|concentration|count|absolute|total|fasting|serum|plasma|blood|sensor|body|vas|per"
    "|nivel|valor|valeur|de|du"
)
_BRACKETS = re.compile(r"[(\[](.*)[)\]]")


class Measure(NamedTuple):
    """A measure is the signal that a name stands for, with its unit if the name states one."""

    signal: str
    unit: str | None


def words(text: str) -> list[str]:
    """Split text into lower-case words without accents.

    >>> words("Glycémie (µmol/L)")
    ['glycemie', 'umol', 'l']
    """
    plain = unicodedata.normalize("NFKD", text[:200]).casefold().replace("μ", "u").replace("×", "x")
    return re.findall(r"[^\W_]+|%", "".join(letter for letter in plain if not unicodedata.combining(letter)))


@lru_cache(maxsize=1024)
def squashed(text: str) -> str:
    """Join the words of `text`, so that case, accents, spaces and punctuation do not matter."""
    return "".join(words(text))


def bare(name: str) -> str:
    """Return a column's name, squashed, without its remark in brackets or its zone."""
    return "".join(word for word in words(_BRACKETS.sub("", name[:200])) if word not in ("utc", "gmt", "local"))


def remark(name: str) -> str:
    """Return the part of a column's name that is in brackets, or ""."""
    found = _BRACKETS.search(name[:200])
    return found[1].strip() if found else ""


@lru_cache(maxsize=1024)
def measure(name: str) -> Measure | None:
    """Return the signal that `name` stands for, and its unit if `name` states one.

    >>> measure("Serum GLP-1 (pmol/L)"), measure("glucose_mg_dl"), measure("Lymphocytes %")
    (Measure(signal='glp1', unit='pmol/l'), Measure(signal='glucose', unit='mg/dl'), None)
    """
    parts = [word for word in words(name) if not _FILLER.fullmatch(word)]
    for cut in range(len(parts), 0, -1):
        if signal := _SIGNAL_NAMES.get("".join(parts[:cut])):
            rest = "".join(parts[cut:])
            if not rest or rest in _units(signal):
                return Measure(signal, _units(signal).get(rest))
    return None


@cache
def _units(signal: str) -> dict[str, str]:
    return {squashed(unit): unit for unit in SIGNALS[signal].units}
