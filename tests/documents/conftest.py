import pytest

from ledger.documents.messages import LANGUAGES, MessageFormatter, load_catalog, parse_template
from tests.support.histories import record_year
from tests.support.scenario import open_scenario


@pytest.fixture(scope="session")
def year_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("year")


@pytest.fixture(scope="session")
def issued_report(year_directory):
    return record_year(year_directory)


@pytest.fixture
def year_ledger(year_directory, issued_report):
    """The ledger of 2027, read early in 2028. Tests must not write to it."""
    with open_scenario(year_directory, "2028-01-10") as scenario:
        yield scenario.analyst


@pytest.fixture
def analyst_ledger(tmp_path):
    with open_scenario(tmp_path, "2027-01-01") as scenario:
        yield scenario.move_to("2027-02-01").analyst


@pytest.fixture(autouse=True)
def check_placeholders(monkeypatch):
    """Fail if a message lacks a value for a placeholder of any alternative, even of one that is not selected."""
    format_message = MessageFormatter.format_message

    def format_checked_message(formatter, key, source=None, /, **values):
        templates = [template for lang in LANGUAGES for template in load_catalog(lang)[key]]
        names = {part.name for template in templates for part in parse_template(template) if part.name}
        assert [name for name in names if name not in values and not hasattr(source, name)] == [], key
        return format_message(formatter, key, source, **values)

    monkeypatch.setattr(MessageFormatter, "format_message", format_checked_message)
