from ledger.render.escaping import escape_invisible


def test_control_and_invisible_characters_become_placeholders():
    assert escape_invisible("a\r\nb\tc\rd") == "a↵b⇥c[U+000D]d"
    assert escape_invisible("\x1b[1m\x9b\u202e\u2066\u200b") == "[U+001B][1m[U+009B][U+202E][U+2066][U+200B]"
    assert escape_invisible("\udcff\u2028\uffff\0") == "[U+DCFF][U+2028][U+FFFF][U+0000]"


def test_non_latin_text_and_joiners_are_unchanged():
    text = "İğış 中文 👩\u200d💻 می\u200cشود 5\u00a0km"
    assert escape_invisible(text) == text
