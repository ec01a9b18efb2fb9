"""Both languages have the same web messages."""

from ledger.documents.messages import parse_template
from ledger.web.catalogs import load_web_catalog


def list_placeholders(lang):
    return {
        key: {part.name for template in templates for part in parse_template(template)} - {None}
        for key, templates in load_web_catalog(lang).items()
    }


def test_languages_have_same_keys_and_placeholders():
    assert list_placeholders("en") == list_placeholders("tr")
