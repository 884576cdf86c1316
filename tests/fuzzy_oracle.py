"""A rule file as scikit-fuzzy's control system, which shares no inference code with ours."""

import numpy as np
from skfuzzy import control, trapmf, trimf


def control_system(file):
    """A function from three scores to the centroid."""
    universe = np.linspace(0, 10, 1001)
    inputs = [control.Antecedent(universe, name) for name in "abc"]
    output = control.Consequent(universe, "stage")
    for variable in (*inputs, output):
        for name, corners in file["stages" if variable is output else "inputs"].items():
            variable[name] = (trimf if len(corners) == 3 else trapmf)(universe, corners)
    rules = []
    for condition, stage in file["rules"].items():
        first, second, third = (variable[name] for variable, name in zip(inputs, condition.split(), strict=True))
        rules.append(control.Rule(first & second & third, output[stage]))
    simulation = control.ControlSystemSimulation(control.ControlSystem(rules), cache=False)

    def centroid(scores):
        simulation.inputs(dict(zip("abc", scores, strict=True)))
        simulation.compute()
        return simulation.output["stage"]

    return centroid
