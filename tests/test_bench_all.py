from tools.bench_all import with_tables

PAGE = "<!-- bench_a -->\n<!-- end -->\n\n## Next\n\n<!-- bench_b -->\nkept\n<!-- end -->\n"


def test_tables_replace_only_their_own_section():
    filled = with_tables(PAGE, "a", "| old |\n")
    assert filled == PAGE.replace("bench_a -->\n", "bench_a -->\n\n| old |\n\n")
    assert with_tables(filled, "a", "| new |\n") == filled.replace("old", "new")
