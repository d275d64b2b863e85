import pytest

from jitnet.support.notation import looks_like_quantity, quantity_of


@pytest.mark.parametrize(
    ("text", "value", "unit"),
    [
        ("12", 12, ""),
        (" -1.5e3 ", -1500, ""),
        ("$250,000", 250000, "$"),
        ("-$1,200.50", -1200.5, "$"),
        ("$-3", -3, "$"),
        ("($3.459)", -3.459, "$"),
        ("$ (40)", -40, "$"),
        ("(1,200)", -1200, ""),
        ("17.5-", -17.5, ""),
        ("₹1,23,456", 123456, "₹"),
        ("CHF 1'234.50", 1234.5, "CHF"),
        ("9.99\N{NO-BREAK SPACE}€", 9.99, "€"),
        ("12%", 12, "%"),
        ("3.5 kg", 3.5, "kg"),
        ("180cm", 180, "cm"),
        ("\N{MINUS SIGN}4 °C", -4, "°C"),
        ("36 months", 36, "months"),
    ],
)
def test_quantities_are_read(text, value, unit):
    assert quantity_of(text) == (value, unit)
    assert looks_like_quantity(text)


@pytest.mark.parametrize(
    "text", ["1 234,5 €", "3,5", "250.000 €", "1.2M", "$3.4B", "250k", "$2 million", "1.234.567"]
)
def test_other_spellings_are_spotted_but_not_read(text):
    assert quantity_of(text) is None
    assert looks_like_quantity(text)


@pytest.mark.parametrize(
    "text",
    [
        *("", "$", "nan", "A123", "3rd", "12B", "1-5", "007", "$0-$9", "(-5)", "1.2.3", "5 Elm"),
        *("555-123-4567", "(555) 123-4567", "+34 612 345 678", "612 345 678", "+4915112345678"),
        *("2024-01-31", "31.01.2024", "12:30", "3 pm", "10+ years", "192.168.100.200"),
    ],
)
def test_codes_are_not_quantities(text):
    assert quantity_of(text) is None
    assert not looks_like_quantity(text)
