from jitnet.support.terminal import html_table, text_table


def test_text_columns_line_up():
    table = text_table(["name", "n"], [["猫", 100], ["a\nb", 2]])
    assert table.splitlines() == ["name    n", "----  ---", "猫    100", "a\\nb    2"]


def test_html_keeps_text_as_text():
    html = html_table(["<i>"], [["<script>&"]], caption="<b>")
    assert all(text in html for text in ("&lt;i&gt;", "&lt;script&gt;&amp;", "&lt;b&gt;"))
    assert not any(tag in html for tag in ("<i>", "<script>", "<b>"))
