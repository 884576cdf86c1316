"""These default rules are on measured values and on the sensors themselves, so they belong to no track."""

from physiostream.monitor.samples.signals import STUCK_MINUTES
from physiostream.monitor.track import RuleTables

MEASURED_RULES: RuleTables = {
    "glucose_low": {
        "on": "glucose",
        "below": "70 mg/dL",
        "urgent": "54 mg/dL",
        "clear": "75 mg/dL",
        "message": "Glucose is low",
    },
    "glucose_high": {
        "on": "glucose",
        "above": "250 mg/dL",
        "clear": "220 mg/dL",
        "message": "Glucose is high",
    },
    "sensor_silent": {"silent": True, "message": "The sensor is silent"},
    "sensor_stuck": {"stuck": f"{STUCK_MINUTES} min", "message": "The sensor is stuck on one value"},
    "sensor_refused": {"refused": 3, "message": "The sensor's samples are being refused"},
}
