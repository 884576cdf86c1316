import pytest
from dashboards import TOKEN, Dashboard

RULES = """
[rules.marked_up]
on = "weight"
above = "200 kg"
message = "<img src=x onerror=alert(1)> is heavy"
"""


@pytest.fixture(scope="session")
def dashboard(tmp_path_factory):
    """Each test uses subjects of its own."""
    with Dashboard(tmp_path_factory.mktemp("dashboard"), token=TOKEN, config=RULES) as dashboard:
        yield dashboard
