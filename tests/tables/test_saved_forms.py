"""A table as people save it gives the clean table's answer, or a message that names the cause."""

import csv
import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from table_helpers import read_totals

import bayesbandit as bb
from bayesbandit.tables import formats

CLEAN = {"A": (1200, 130), "B": (23_456, 2400)}
FRAME = pd.DataFrame({"variant": ["A", "B"], "visitors": [1200, 23_456], "conversions": [130, 2400]})


@pytest.mark.parametrize(
    "text",
    [
        "variant,visitors,conversions\nA,1200,130\nB,23456,2400",
        "Variant ; VISITORS;Conversions\rA;1 200;130\rB ;23'456;2400\r",
        'sep=,\r\nvariant,visitors,conversions\r\nA,"1,200",130\nB, "23,456","2,400"\r\n',
        "Checkout test, May\nExported 2026-05-01\n\n"
        ",,,\n,variant,visitors,conversions\n,A,1200,130\n,,,\n\n,B,23456,2400\n",
        ",variant,visitors,conversions\n0,A,1200.0,130.0\n1,B,2.3456e4,2400\n",
        "variant,visitors,conversions\nA,1200,1.300E+02\nB,23456,2.400E+03\n",
        "variant;visitors;conversions\nA;1200;1,300E+02\nB;23456;2,400E+03\n",
        "variant|visitors|conversions\nA|1200|130|\nB|23456|2400|\nTotal|24656|2530|\n",
        "variant\tvisitors\tconversions\trate\nTotal\t24656\t2530\t10%\nA\t1200\t130\t11%\nB\t23456\t2400\t10%\n",
        "day,variant,visitors,conversions\n1 May 2026,A,1000,100\n1 May 2026,B,23456,2400\n"
        "2 May 2026,A,200,30\nTotal,,24656,2530\n",
        "variant;visitors;conversion rate\nA;1200;10,83 %\nB;23456;10,232 %\n",
        "variant,successes,failures\nA,130,1070\nB,2400,21056\n",
        "variant,converted,users\nA,0,1070\nA,1,130\nB,1,2400\nB,0,21056\n",
        ",A,B,Total\nVisitors,1200,23456,24656\nConversions,130,2400,2530\n",
        ",visitors,conversions\nA,1200,130\nB\u200b,23456,2400\n\nExported 1 May\n",
        "date,variant,visitors,day_7_retained\n2026-05-01,A,1200,130\n2026-05-01,B,23456,2400\n",
        "variant,n,rate\nA,1200,10.833%\nB,23456,10.232%\n",
        "variant,n,rate (%)\nA,1200,10.83\nB,23456,10.232\n",
        '"variant"\t"visitors"\t"conversions"\n"1"\t"A"\t1200\t130\n"2"\t"B"\t23456\t2400\n',
        '"variant" "visitors" "conversions"\n"1" "A" 1200 130\n"2" "B" 23456 2400\n',
        " variant | users | orders \n---------+-------+--------\n A       |  1200 |    130\n"
        " B       | 23456 |   2400\n(2 rows)\n\n",
        "variant|users|orders\nA|1200|130\nB|23456|2400\n(2 rows)\n",
        "+---+---+---+\n| variant | users | orders |\n+---+---+---+\n| A | 1200 | 130 |\n| B | 23456 | 2400 |\n"
        "+---+---+---+\n2 rows in set (0.01 sec)\n",
        "| variant | users | orders |\n|:---|---:|---:|\n| A | 1200 | 130 |\n| B | 23456 | 2400 |\n",
        "variant,yes,no\nA,130,1070\nB,2400,21056\n",
        "Count of user,Column Labels,,\nRow Labels,0,1,Grand Total\nA,1070,130,1200\nB,21056,2400,23456\n"
        "Grand Total,22126,2530,24656\n",
        "variant,False,True\nA,1070,130\nB,21056,2400\n",
        "# -----\n# Shop\n\nVariant,Total users,Key events\n,24000,2530,Grand total\nA,1200,130\nB,23456,2400\n",
        "variant,COUNT(DISTINCT user_id),SUM(converted)\nA,1200,130\nB,23456,2400\n",
        "variant,users,orders\nA,1000,100\nB,20000,2000\n\ufeffvariant,users,orders\nA,200,30\nB,3456,400\n",
        ' [ {"variant": "A", "visitors": 1200, "orders": 130}, {"variant": "B", "visitors": 23456, "orders": 2400}]',
        '{"variant": "A", "visitors": 1200, "conversions": 130}\n'
        '{"variant": "B", "visitors": "23456", "conversions": 2400}\n',
    ],
)
def test_read_text_forms(write_input_file, text):
    assert (
        read_totals(write_input_file(text))
        == read_totals(write_input_file(gzip.compress(text.encode("utf-16")), "results.gz"))
        == CLEAN
    )


def test_read_frames_workbooks_parquet_and_standard_input(tmp_path, monkeypatch):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame([["Read me", "first"]]).to_excel(book, sheet_name="Notes", index=False, header=False)
        FRAME.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
    FRAME.to_parquet(tmp_path / "results.parquet")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FRAME.to_csv(index=False).encode())))
    indexed = [FRAME.set_index("variant", drop=drop) for drop in (True, False)]
    indexed.append(indexed[0].rename_axis(None))
    for source in (
        FRAME,
        *indexed,
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).lazy(),
        pa.table(FRAME),
        *tmp_path.iterdir(),
        "-",
    ):
        assert read_totals(source) == CLEAN


def test_read_several_sheets_requires_a_choice(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.assign(conversions=0).to_excel(book, sheet_name="April", index=False)
        FRAME.to_excel(book, sheet_name="May", index=False)
    with pytest.raises(bb.InputError, match=r"'April', 'May'.*sheet="):
        read_totals(path)
    assert read_totals(path, sheet="may") == CLEAN


@pytest.mark.parametrize(
    ("encoding", "arms"),
    [
        ("cp1252", ["Bouton de la version précédente", "Très grande bannière d'été"]),
        ("cp932", ["これまでのボタンです", "新しいデザインのボタン"]),
    ],
)
def test_read_legacy_code_pages(write_input_file, encoding, arms):
    path = write_input_file(FRAME.assign(variant=arms).to_csv(index=False).encode(encoding))
    assert list(read_totals(path)) == list(read_totals(path, encoding=encoding)) == arms


NUMBER_FORMS = [
    "{:.2f}".format,
    lambda value: f"${value:,.2f}".replace("$-", "-$"),
    lambda value: f"$({-value:,.2f})" if value < 0 else f"${value:,.2f} " if value else "$ -",
    lambda value: f"({-value:,.2f})" if value < 0 else f"{value:,.2f}",
    lambda value: f"{value:,.2f}".translate(str.maketrans(",.", ".,")),
    lambda value: f"{value:,.2f}\xa0€".translate(str.maketrans(",.", "\u202f,")),
]
NAMES = ["None", "NA", "007", "7", "a, b", 'say "hi"', "x;y", "Größe", "null", "=1+1"]


@settings(max_examples=120)
@given(
    rows=st.lists(st.tuples(st.sampled_from(NAMES), st.integers(-(10**6), 10**9)), min_size=11, max_size=25),
    number=st.sampled_from(NUMBER_FORMS),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.sampled_from([[], [["Spring test"], []], [["Owner", "growth team"]]]),
    case=st.sampled_from([str.lower, str.upper, " {} ".format]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    gap=st.integers(0, 10),
)
def test_read_round_trips_random_tables(
    tmp_path_factory, rows, number, separator, line_end, encoding, above, case, quoting, gap
):
    body = [[arm, number(cents / 100)] for arm, cents in rows]
    path = tmp_path_factory.mktemp("table") / "results.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting)
        writer.writerows([*above, [case("arm"), case("revenue")], *body[:gap], ["", ""], *body[gap:]])
    cents_by_arm = {arm: [cents for name, cents in rows if name == arm] for arm, _ in rows}
    assert read_totals(path, arm="arm", reward="revenue") == {
        arm: (len(cents), sum(cents) / 100) for arm, cents in cents_by_arm.items()
    }


def test_read_keeps_numeric_arm_names_as_text(write_input_file):
    assert list(read_totals(write_input_file("arm,sale\n007,1\n7,0\n7.0,1\n7,1\n"))) == ["007", "7", "7.0"]


def test_read_boolean_words(write_input_file):
    assert read_totals(write_input_file("user_id,group,converted\nu1,A,Yes\nu2,A,no\nu3,B,TRUE\nu4,B,true\n")) == {
        "A": (2, 1),
        "B": (2, 2),
    }


def test_read_a_column_for_each_arm(write_input_file):
    expected = {"control": (3, 7), "test": (2, 8)}
    assert read_totals(write_input_file("control,test\n1,3\n2,5\n4,\n")) == expected
    assert read_totals(write_input_file("day,control,test\nMon,1,3\nTue,2,5\nWed,4,\nTotal,7,8\n")) == expected
    assert read_totals(write_input_file("control,treatment\n1,0\n1,1\n0,0\n1,1\n3,2\n")) == {
        "control": (4, 3),
        "treatment": (4, 2),
    }
    assert (
        read_totals(write_input_file("id,control,test\n1,1,3\n2,2,5\n3,4,\n"), arm_columns=["control", "test"])
        == expected
    )


def test_read_summaries_match_user_rows():
    rows = pd.DataFrame({"arm": np.repeat(["a", "b"], 400), "seconds": np.random.default_rng(0).normal(50, 9, 800)})
    summary = rows.groupby("arm")["seconds"].agg(["mean", "std", "count"])
    assert_allclose(bb.decide(summary).table, bb.decide(rows).table, rtol=1e-3, atol=1e-4)


DAYS = "day,variant,visitors,conversions\nMon,A,1000,100\nMon,B,20000,2000\nTue,A,200,30\nTue,B,3456,400\n"


@pytest.mark.parametrize(
    "totals",
    [
        "Total,A,1200,130\nTotal,B,23456,2400\n",
        "All days,A,1200,130\nAll days,B,23456,2400\n,Combined,24656,2530\n",
        ",A Total,1200,130\n,B Total,23456,2400\n,Grand Total,24656,2530\nSource: the shop\n",
        ",,24656,2530\n",
        ",総計,24656,2530\n",
        ",All users,24000,2500\n",
        "Total,,19000,2100\n",
    ],
)
@pytest.mark.parametrize("columns", [{}, {"arm": "variant", "trials": "visitors", "successes": "conversions"}])
def test_read_excludes_totals_named_in_any_column(write_input_file, totals, columns):
    assert read_totals(write_input_file(DAYS + totals), **columns) == CLEAN


def test_read_euro_sign_in_cp1252(write_input_file):
    text = "variant;revenue\n" + "Mens E-Mail;0,00 €\nNo E-Mail;12,50 €\n" * 20
    assert read_totals(write_input_file(text.encode("cp1252"))) == {"Mens E-Mail": (20, 0), "No E-Mail": (20, 250)}


def test_read_workbook_error_is_not_a_blank(tmp_path):
    pd.DataFrame({"arm": [*"AABB"], "spend": [1, "#DIV/0!", 2, 3]}).to_excel(path := tmp_path / "r.xlsx", index=False)
    with pytest.raises(bb.InputError, match="row 3, column 'spend': '#DIV/0!' is not a number"):
        read_totals(path, blank="zero")


def test_decide_finds_a_numbered_control_by_name():
    assert bb.decide(FRAME.assign(variant=[1, 2]), control=1).control == "1"


def test_read_keeps_an_arm_named_total(write_input_file):
    assert read_totals(write_input_file("arm,n,clicks\nnone,90,9\nsome,90,8\nall,90,7\n"))["all"] == (90, 7)
    assert read_totals(write_input_file("arm,sale\nTotal,1\nFresh,0\nFresh,1\nTotal,0\n")) == {
        "Fresh": (2, 1),
        "Total": (2, 1),
    }


@pytest.mark.parametrize(
    ("text", "message", "resolutions"),
    [
        (
            "arm,spend\nA,1\nA,\nB,2\nB,\nB,3\n",
            r"row 3, column 'spend'.*2 blank.*blank='zero'.*blank='drop'",
            [({"blank": "zero"}, (2, 1)), ({"blank": "drop"}, (1, 1))],
        ),
        (
            "arm;spend\nA;12.034\nA;1\nB;2\n",
            r"row 2.*'12.034' is ambiguous.*decimal=",
            [({"decimal": "."}, (2, 13.034)), ({"decimal": ","}, (2, 12035))],
        ),
        (
            "arm,visitors,orders\nA,12.034,5\nB,900,2\n",
            r"row 2, column 'visitors'.*decimal=",
            [({"decimal": ","}, (12034, 5))],
        ),
        ("arm,spend\nA,1\nA,NA\nB,2\nB,3\n", r"row 3.*blank or NA", [({"blank": "drop"}, (1, 1))]),
        (
            "arm,visitors,CTR\nA,3052,0.45\nB,3033,0.52\n",
            r"0.52% or 52%.*rate_unit=",
            [({"rate_unit": "percent"}, (3052, 14)), ({"rate_unit": "fraction"}, (3052, 1373))],
        ),
        (
            "day,arm,orders,count\nMon,A,0,9\nMon,A,1,3\nMon,B,0,8\nMon,B,1,2\n",
            r"only 0 and 1.*successes=.*repeats=",
            [({"reward": "orders", "repeats": "count"}, (12, 3)), ({"successes": "orders"}, (12, 1))],
        ),
        (
            "arm,spend\nA,1\na,2\nA,4\nB,2\n",
            r"row 3.*letter case.*arm_case=",
            [({"arm_case": "merge"}, (3, 7)), ({"arm_case": "keep"}, (2, 5))],
        ),
    ],
)
def test_read_ambiguity_names_the_option(write_input_file, text, message, resolutions):
    with pytest.raises(bb.InputError, match=message):
        read_totals(write_input_file(text))
    for options, first_arm in resolutions:
        assert read_totals(write_input_file(text), **options)["A"] == first_arm


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "Title\n\narm,visitors,conversions\nA,120,130\nB,5,1\n",
            "row 4, column 'conversions': 130 conversions from 120 visitors",
        ),
        ("arm,visitors,conversions\nA,120,-3\nB,5,1\n", "row 2.*-3 is not a count"),
        ("arm,visitors,rate\nA,1000,0.5\nB,1000,0.7\n", "may mean 0.7% or 70%"),
        ("arm,spend\nA,1\nA,#DIV/0!\nB,2\nB,2\n", "row 3, column 'spend': '#DIV/0!' is not a number"),
        (DAYS + "Total,A,900,100\nTotal,B,15000,2000\n", "row 6, column 'day': the totals are not"),
        ("arm,day,n,clicks\nA,Mon,50,5\n,Tue,50,9\nB,Mon,50,6\n,Tue,50,2\n", "row 3, column 'arm': the arm is blank"),
        ("arm,n,cumulative clicks\nA,90,9\nA,50,5\nB,50,6\n", "row 3.*running totals must not decrease"),
        ("arm,visitors,conversion value\nA,900,400\nB,900,450\n", "'conversion value' holds amounts"),
        ("arm,outcome\nA,paid\nA,left\nB,left\n", "with arm= and reward="),
        ("arm,visitors,GMV\nA,50,5\nB,50,6\n", "with reward="),
        ("control,treatment_blue\n1,0\n0,1\n0,0\n", "with arm_columns="),
        ("arm,spend\nA,$1\nA,2\nB,€2\n", "different units"),
        ("arm;spend\nA;1.5\nA;2.25\nB;2,5\n", "row 4.*decimal mark"),
        ("arm,spend\nA,1\nA,1,234\nB,2\n", "row 3: it has more cells"),
        ("arm,spend\nA,1\nA,2\nB,1,2,3\nB,2\n", "row 4: it has more cells"),
        ("arm,spend\nA,1,5\nA,3,25\nB,2,5\n", "row 2: it has more cells"),
        ('arm,spend\nA,1\n"B,2\nB,3\n', "row 3: a quote opens"),
        ("arm,spend\nA,1\n,2\nB,2\nB,1\n", "row 3, column 'arm': the arm is blank"),
        ("arm,spend\nA,1\nA,2\n", "only one arm"),
        ("arm,spend\nold,1\nold.,2\nnew,2\nnew,3\n", "'old.' and 'old' differ only"),
        ("arm,conversions\nA,10\nB,20\n", "each of its values has one row"),
        ("arm,country,spend\nA,fr,1\nA,de,2\nB,fr,2\n", "with arm= and reward=.*'arm', 'country', 'spend'"),
        ("arm,spend,clicks\nA,1,1\nA,2,0\nB,2,0\n", "with reward="),
        ("A,1\nA,2\nB,2\n", "no header"),
        ("arm,spend\n", "no results"),
        (" \n", "is empty"),
        (bytes(range(256)) * 9, "binary"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        (gzip.compress(b"arm,spend\nA,1\n" * 50)[:-12], "cannot be read"),
    ],
)
def test_read_invalid_input_names_the_cause(write_input_file, content, message):
    with pytest.raises(bb.InputError, match=f"results.csv.*({message})"):
        bb.decide(write_input_file(content))


@pytest.mark.parametrize("row", [2, 7, 13, 400])
@pytest.mark.parametrize("extra", [",7", ",7,8", ",,8", ",7,8,9,10"])
def test_read_names_the_row_with_extra_cells(write_input_file, row, extra):
    lines = ["arm,spend", *["A,1", "B,2"] * 200]
    lines[row - 1] += extra
    with pytest.raises(bb.InputError, match=f"row {row}: it has more cells"):
        read_totals(write_input_file("\n".join(lines)), arm="arm", reward="spend")


def test_read_long_column_of_measurements(write_input_file):
    frame = pd.DataFrame({"arm": ["A", "B"] * 6000, "seconds": np.random.default_rng(0).random(12_000).round(5)})
    expected = {arm: (6000, round(total, 6)) for arm, total in frame.groupby("arm")["seconds"].sum().items()}
    assert read_totals(write_input_file(frame.to_csv(index=False) + "\n,\n")) == expected
    for cell in ("inf", "nan", "n/a"):
        with pytest.raises(bb.InputError, match="row 12002"):
            read_totals(write_input_file(frame.to_csv(index=False) + f"A,{cell}\n"))


def test_read_enforces_limits(write_input_file, monkeypatch):
    with pytest.raises(bb.InputError, match=r"5,000 different values are past the limit of 1,000 arms\. Is it an id"):
        read_totals(pd.DataFrame({"user": range(5000), "spend": 1.0}), arm="user", reward="spend")
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    for content in (b"a,1\n" * 300, gzip.compress(b"a,1\n" * 300)):
        with pytest.raises(bb.InputError, match="more than the limit"):
            read_totals(write_input_file(content))


@pytest.mark.parametrize("repeat_count", [20, 40_000])
def test_read_stray_quote_beside_multiline_cells(write_input_file, repeat_count):
    rows = ['007,"two\nlines, and ""quotes""",1', "7,a note of some length,0", "7,,0", "007,,0"] * repeat_count
    rows[5] = '7,5" screen,0'
    path = write_input_file("\n".join(["arm,note,reward", *rows]))
    expected = {"007": (2 * repeat_count, repeat_count), "7": (2 * repeat_count, 0)}
    assert read_totals(path, arm="arm", reward="reward") == expected
    path.write_text("\n".join(["arm,note,reward", *rows[:80], "7,,#N/A", *rows[:80]]))
    with pytest.raises(bb.InputError, match="row 82, column 'reward'"):
        bb.decide(path, arm="arm", reward="reward")


def test_read_group_labels_that_look_like_decimals(write_input_file):
    rows = [f"1.{group},{arm},100,{group % 9}" for group in range(1, 121) for arm in "AB"]
    report = bb.decide(write_input_file("\n".join(["test,arm,users,orders", *rows])), by="test")
    assert list(report) == [f"1.{group}" for group in range(1, 121)]


def test_read_short_cp1252_names(write_input_file):
    path = write_input_file("variant,visitors,conversions\nGrün,100,5\nCrème,100,7\n".encode("cp1252"))
    assert list(read_totals(path)) == ["Crème", "Grün"]


def test_read_text_outcome():
    table = pd.DataFrame({"variant": [*"AABBB"], "outcome": ["Paid", "left", "paid", "left", "refunded"]})
    columns = {"arm": "variant", "reward": "outcome"}
    assert read_totals(table, **columns, success="paid") == {"A": (2, 1), "B": (3, 1)}
    counted = table.assign(users=[3, 7, 4, 5, 1])
    assert read_totals(counted, **columns, repeats="users", success="paid") == {"A": (10, 3), "B": (10, 4)}
    with pytest.raises(bb.InputError, match=r"text outcome.*success="):
        read_totals(table, **columns)
    with pytest.raises(bb.InputError, match=r"no outcome 'payed'. Did you mean 'paid'"):
        read_totals(table, **columns, success="payed")


@pytest.mark.parametrize("name", ["{}_{}", "{1} {0}"])
def test_read_both_arms_in_one_row(name):
    cells = {"n": (400, 500), "mean": (5.0, 5.5), "variance": (9.0, 16.0)}
    wide = {name.format(role, arm): [pair[index]] for role, pair in cells.items() for index, arm in enumerate("ab")}
    long = pd.DataFrame({"arm": ["a", "b"], "n": [400, 500], "mean": [5.0, 5.5], "sd": [3.0, 4.0]})
    assert bb.decide(pd.DataFrame(wide)).to_dict() == bb.decide(long).to_dict()


def test_read_one_source_for_each_arm(tmp_path):
    parts = {arm: part.drop(columns="variant") for arm, part in FRAME.groupby("variant")}
    parts["B"] = parts["B"][["conversions", "visitors"]]
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for arm, part in parts.items():
            part.to_excel(book, sheet_name=arm, index=False)
            part.to_csv(tmp_path / f"{arm}.csv", index=False)
    paths = [tmp_path / "A.csv", tmp_path / "B.csv"]
    named_parts = [part.assign(campaign=arm) for arm, part in parts.items()]
    for source in (parts, paths, dict(zip("AB", paths, strict=True)), tmp_path / "book.xlsx", named_parts):
        assert read_totals(source) == CLEAN
    assert read_totals([FRAME, FRAME]) == {"A": (2400, 260), "B": (46_912, 4800)}
    with pytest.raises(bb.InputError, match="given twice"):
        read_totals([paths[0], *paths])
    with pytest.raises(bb.InputError, match="different columns: 'variant'"):
        read_totals([FRAME, paths[0]])
    paths[1].write_text("conversions,visitors\n1,10\nmany,10\n")
    with pytest.raises(bb.InputError, match=r"B.csv, row 3, column 'conversions'"):
        read_totals(paths)


def test_read_refuses_a_sheet_with_a_distant_cell(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.to_excel(book, sheet_name="Data", index=False)
        notes = book.book.create_sheet("Notes")
        notes["A1"], notes["T900000"] = "notes", "x"
        book.sheets["Data"]["T900000"].number_format = "0%"  # formatted, but empty
    with pytest.raises(bb.InputError, match=r"'Notes' is mostly empty.*column T and row 900,000.*sheet="):
        read_totals(path)
    assert read_totals(path, sheet="Data") == CLEAN


def test_infer_schema_lists_the_candidate_arm_columns():
    table = pd.DataFrame({"region": ["east", "west"] * 6, "offer": [1, 1, 2, 2] * 3, "sales": np.arange(12.5, 24)})
    with pytest.raises(bb.InputError, match="The arms could be in 'region', 'offer'"):
        read_totals(table, reward="sales")
    assert list(read_totals(table.rename(columns={"region": "variant"}), reward="sales")) == ["east", "west"]
