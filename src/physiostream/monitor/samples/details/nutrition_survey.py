"""A `nutrition_survey` sample answers the topics of the PG-SGA Short Form (Ottery), and GLIM's on causes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

Intake = Literal["usual", "more", "less", "little_solid", "liquids", "supplements", "very_little", "tube_or_vein"]
Activity = Literal["normal", "reduced", "resting_under_half_day", "resting_most_of_day", "bedridden"]
Symptom = Literal[
    "no_appetite",
    "vomiting",
    "diarrhoea",
    "pain",
    "mouth_sores",
    "trouble_swallowing",
    "nausea",
    "constipation",
    "dry_mouth",
    "taste_change",
    "smells",
    "early_fullness",
    "fatigue",
    "other",
]

INTAKE_POINTS: dict[Intake, int] = {
    "usual": 0,
    "more": 0,
    "less": 1,
    "little_solid": 2,
    "liquids": 3,
    "supplements": 3,
    "very_little": 4,
    "tube_or_vein": 0,
}
ACTIVITY_POINTS: dict[Activity, int] = {
    "normal": 0,
    "reduced": 1,
    "resting_under_half_day": 2,
    "resting_most_of_day": 3,
    "bedridden": 3,
}
SYMPTOM_POINTS: dict[Symptom, int] = {
    "no_appetite": 3,
    "vomiting": 3,
    "diarrhoea": 3,
    "pain": 3,
    "mouth_sores": 2,
    "trouble_swallowing": 2,
    "nausea": 1,
    "constipation": 1,
    "dry_mouth": 1,
    "taste_change": 1,
    "smells": 1,
    "early_fullness": 1,
    "fatigue": 1,
    "other": 1,
}


class Answers(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Holds a survey's answers. A misspelt key is refused, because skipping it would lower the score."""

    weight_fell_in_two_weeks: bool | None = None
    intake: Intake | Annotated[tuple[Intake, ...], Meta(min_length=1, max_length=50)] | None = None
    symptoms: Annotated[tuple[Symptom, ...], Meta(max_length=50)] | None = None
    """Those that keep the person from eating enough. An empty list says that there are none."""
    activity: Activity | None = None
    weight_loss_intended: bool | None = None
    malabsorption: bool | None = None
    inflammation: bool | None = None
    """Or a disease that brings it, such as cancer."""

    def __post_init__(self) -> None:
        if all(answer is None for answer in structs.astuple(self)):
            raise ValueError("the survey holds no answer")

    def numbers(self) -> dict[str, float | None]:
        """Return each answer as points, or as 0 or 1."""
        intakes = (self.intake,) if isinstance(self.intake, str) else self.intake or ()
        return structs.asdict(self) | {
            "intake": max((INTAKE_POINTS[intake] for intake in intakes), default=None),
            "symptoms": None if self.symptoms is None else sum(SYMPTOM_POINTS[name] for name in set(self.symptoms)),
            "activity": None if self.activity is None else ACTIVITY_POINTS[self.activity],
        }


class NutritionSurvey(Struct, frozen=True):
    """Holds the fields of a `nutrition_survey` sample. A later survey changes only the answers that it gives."""

    answers: Answers
