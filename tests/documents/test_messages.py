from decimal import Decimal

import pytest

from ledger.audit.flags.rules import FLAG_RULES
from ledger.documents.messages import FORMAT_SPECS, LANGUAGES, MessageFormatter, load_catalog, parse_template
from ledger.errors import InputError
from tests.documents.page_text import format_message


def get_placeholders(template):
    """Return the (name, spec) pairs of `template`, except plural choices: Turkish has no plural after a number."""
    return {(name, spec) for _, name, spec in parse_template(template) if name and "|" not in spec}


def test_catalogs_have_same_keys_alternatives_and_placeholders():
    english, turkish = (
        {key: [*map(get_placeholders, templates)] for key, templates in load_catalog(lang).items()}
        for lang in LANGUAGES
    )
    assert english == turkish


def test_catalog_uses_exactly_the_named_format_specs():
    templates = [template for alternatives in load_catalog("en").values() for template in alternatives]
    specs = {spec for template in templates for _, spec in get_placeholders(template)}
    assert {spec for spec in specs if spec and not spec.startswith("@")} == set(FORMAT_SPECS)


@pytest.mark.parametrize("lang", LANGUAGES)
def test_every_flag_has_title_message_and_remedy(lang):
    keys = {key for key in load_catalog(lang) if key.startswith("flag.")}
    assert keys == {f"flag.{code}.{part}" for code in FLAG_RULES for part in ("title", "message", "remedy")}


def test_decimal_has_local_separator_and_every_digit():
    digits = "-1234567.000000000000000000000000000000001"
    assert MessageFormatter("en").format_decimal(Decimal(digits)) == digits
    assert MessageFormatter("tr").format_decimal(Decimal(digits)) == "-1234567,000000000000000000000000000000001"


def test_decimal_has_no_exponent():
    assert MessageFormatter().format_decimal(Decimal("1E-7")) == "0.0000001"


def test_counts_percentages_and_timestamps_are_localized():
    english, turkish = MessageFormatter("en", "Europe/Istanbul"), MessageFormatter("tr", "Europe/Istanbul")
    assert (english.format_count(275227), turkish.format_count(275227)) == ("275,227", "275.227")
    assert (english.format_percent(0.753), turkish.format_percent(0.753)) == ("75.3%", "%75,3")
    timestamp = "2027-03-31T21:30:00Z"
    assert english.format_timestamp(timestamp) == "2027-04-01 00:30"
    assert turkish.format_timestamp(timestamp) == "1 Nis 2027 00:30"


@pytest.mark.parametrize(
    ("rate", "expected"), [(0, "0%"), (1, "100%"), (1e-6, "0.0001%"), (1e-30, "≈0%"), (0.999999, "99.9999%")]
)
def test_percentage_is_not_rounded_to_0_or_100(rate, expected):
    assert MessageFormatter().format_percent(rate) == expected


def test_braces_in_value_are_not_placeholders():
    text = "{text.__class__} {0} %s {{ 1 + 1 }}"
    assert format_message("en", "quoted", text=text) == f"“{text}”"


def test_long_text_is_truncated_with_marker():
    assert MessageFormatter(max_length=3).format_text("abcdefgh") == "abc… [+5 characters]"


def test_zero_selects_alternative_and_none_skips_it():
    assert format_message("en", "stop.converged", epoch=0).endswith("at epoch 0.")
    assert format_message("en", "stop.converged", epoch=None).endswith("criterion.")


def test_unknown_language_is_rejected():
    with pytest.raises(InputError, match=r'en or tr.*"de"') as raised:
        load_catalog("de")
    assert raised.value.parameter == "lang"
