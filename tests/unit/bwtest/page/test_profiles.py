import json
import re
from contextlib import suppress
from xml.etree import ElementTree

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bwtest.compare.loading import load_run, load_runs, load_side_by_side
from bwtest.compare.profiles import parse_profile
from bwtest.page import geometry, lane_geometry
from bwtest.page.blocks import HeatMap, Lanes
from bwtest.page.html import as_html
from bwtest.page.markdown import as_markdown
from bwtest.page.profiles import page_of_profiles
from nvlinkmon.common.errors import UsageError
from tests.unit.bwtest.compare.made_up import matrix
from tests.unit.bwtest.compare.test_loading import ODD, changed, places

GB = 1e9
MINIMAL = {"schema": 1, "kind": "profile", "seconds": 4, "gpus": [{"index": 0, "tx_bytes": 4.8e12}]}
HINT = {
    "severity": "warn",
    "code": "a-code",
    "scope": "link",
    "ends": [{"gpu": 0, "link": 1}],
    "message": "Link 1 is behind.",
    "action": "1. Look. 2. Test.",
}


def profile(*lanes, spans=(), step=1, **keys):
    """Each lane holds series in GB/s."""
    gpus = [
        {key: [rate and rate * GB for rate in rates] for key, rates in lane.items()} | {"index": n}
        for n, lane in enumerate(lanes)
    ]
    phases = [{"name": name, "start": start, "end": end} for name, start, end in spans]
    return MINIMAL | {"timeline": {"step_seconds": step, "gpus": gpus, "phases": phases}} | keys


def with_links(*gpus):
    return [
        {"index": index, "links": [{"link": n, "tx_bytes": tx} for n, tx in enumerate(loads)]}
        for index, loads in enumerate(gpus)
    ]


FULL = profile(
    {"tx": [400, 0, None, 200], "rx": [100] * 4, "pcie_tx": [20, 0, 0, 0]},
    spans=[("backward", 1, 3)],
    command=["python", "train.py", "--config", "a name that is too long for the heading"],
    exit_status=7,
    host="node1",
    time="2026-01-01T00:00:00Z",
    findings=[HINT],
    mentions=["Another process used GPU 0."],
    phases=[{"name": "backward", "count": 1, "seconds": 2, "gpus": [{"index": 0, "tx_bytes": GB}]}],
    gpus=[with_links([100 * GB, 60 * GB, None])[0] | {"resolution_seconds": 0.01, "tx_bytes": GB}],
)


def page(*documents):
    files = {f"{n}.json": document for n, document in enumerate(documents)}
    return page_of_profiles({name: parse_profile(each, name) for name, each in files.items()})


def blocks(kind, *documents):
    every = (block for section in page(*documents).sections for block in section.blocks)
    return [block for block in every if isinstance(block, kind)]


def rows(*documents):
    """The rows of the timelines in Markdown, as pairs of a label and its characters."""
    lines = as_markdown(page(*documents)).partition("## Timeline")[2].splitlines()
    return [(line[4:28].strip(), line[29:]) for line in lines if line.startswith("    ")]


def corners(path):
    """The end and the level of each flat stretch of an area."""
    return [(float(x), float(y)) for y, x in re.findall(r"V([\d.]+)H([\d.]+)", path)]


def at(share):
    left, right = lane_geometry.LEFT, lane_geometry.RIGHT
    return pytest.approx(left + share * (right - left), abs=0.11)


@pytest.mark.parametrize("show", [as_html, as_markdown])
def test_the_job_and_its_hints_come_before_the_timeline_and_the_tables(show):
    text = show(page(FULL)).rpartition("</style>")[2]
    expected = [
        *("ran for 4.0 s and exited with 7", "2026-01-01T00:00:00Z, on node1", "for the heading"),
        *("not a verdict", "Link 1 is behind.", "1. Look.", "Test.", "Another process"),
        *("Timeline", "mean over 1.0 s", "NVLink 10 ms", "Traffic", "Phases", "60.0 GB▼"),
    ]
    found = [text.index(part) for part in expected]
    assert found == sorted(found)
    assert "made up" not in text


def test_hints_of_one_kind_share_their_steps():
    hints = [HINT | {"message": f"Link {link} is behind."} for link in range(3)]
    text = as_markdown(page(MINIMAL | {"findings": hints}))
    assert (re.findall(r"Link (\d) is", text), text.count("Look.")) == (["0", "1", "2"], 1)


def test_sent_is_above_zero_and_received_below_and_unknown_is_a_gap():
    (lanes,) = blocks(Lanes, FULL)
    nvlink, _ = lane_geometry.plot(lanes).lanes[0].tracks
    zero, half = nvlink.y, nvlink.half
    assert [corners(area) for area in nvlink.sent] == [
        [(at(0.25), zero - half), (at(0.5), zero)],
        [(at(1), zero - half / 2)],
    ]
    assert [corners(area) for area in nvlink.received] == [[(at(1), zero + half / 4)]]
    (gap,) = nvlink.gaps
    assert (gap.x, gap.x + gap.width, gap.y, gap.height) == (at(0.5), at(0.75), zero - half, half)


def test_the_page_draws_the_areas_the_gaps_and_the_bands():
    svg = ElementTree.fromstring(re.search(r"(?s)<svg.*?</svg>", as_html(page(FULL)))[0])
    parts = {group.findtext("title"): group for group in svg.iter("g")}
    sent = parts["GPU 0, NVLink"].find("path[@class='sent']")
    assert sent.get("d").count("M") == 2
    assert parts["GPU 0, PCIe"].find("path[@class='received']").get("d") == ""
    assert parts["GPU 0, PCIe"].findtext("g[@class='gap']/text") == "n/a"
    band = parts["backward"].find("rect")
    assert float(band.get("x")) == at(0.25)
    assert float(band.get("x")) + float(band.get("width")) == at(0.75)


def test_markdown_draws_the_timeline_in_characters():
    assert dict(rows(FULL)) == {
        "": "|0 s",
        "phase": " ==   backward",
        "GPU 0 NVLink sent": "█_?▄",
        "GPU 0 NVLink received": "▂▂▂▂",
        "GPU 0 PCIe sent": "▄___",
        "GPU 0 PCIe received": "n/a",
    }


def test_a_column_is_a_mean_and_one_unknown_step_makes_it_unknown():
    rates = [400, 0] * 62 + [400, None, 400]
    row = dict(rows(profile({"tx": rates}, seconds=126.5)))["GPU 0 NVLink sent"]
    assert row == "▄" * 62 + "?█"


def test_a_short_series_and_a_gpu_without_one_are_unknown():
    drawn = dict(rows(profile({"tx": [1] * 4, "rx": [1]}, gpus=[{"index": 0}, {"index": 3}])))
    assert (drawn["GPU 0 NVLink received"], drawn["GPU 3 NVLink sent"]) == ("█???", "n/a")


def test_steps_past_the_stated_end_are_drawn():
    assert dict(rows(profile({"tx": [1, 0, 1]}, seconds=0)))["GPU 0 NVLink sent"] == "█_█"


def test_files_share_the_scales_and_the_time_axis_unless_one_is_far_shorter():
    before = profile({"tx": [0] * 8, "pcie_tx": [22] * 8}, seconds=8)
    drawn = blocks(Lanes, before, profile({"tx": [370] * 4}), profile({"tx": [1]}, seconds=1))
    assert {tuple(track.top for track in each.lanes[0].tracks) for each in drawn} == {(400, 40)}
    assert [(each.title, each.axis_seconds) for each in drawn] == [
        ("0.json: GPU 0", 8),
        ("1.json: GPU 0", 8),
        ("2.json: GPU 0", 1),
    ]
    after = lane_geometry.plot(drawn[1]).lanes[0].tracks[0]
    assert corners(after.sent[0])[-1][0] == at(0.5)


def test_idle_nvlink_looks_idle_beside_a_busy_pcie():
    drawn = dict(rows(profile({"tx": [0.02] * 4, "pcie_tx": [20] * 4})))
    assert (drawn["GPU 0 NVLink sent"], drawn["GPU 0 PCIe sent"]) == ("____", "████")


def test_many_phases_share_a_row_and_those_left_out_are_counted():
    spans = [(f"step {n}", n / 5, (n + 1) / 5) for n in range(20)]
    phases = [{"name": "step 0", "count": 5000, "seconds": 1}]
    (lanes,) = blocks(Lanes, profile({"tx": [1] * 4}, spans=spans, phases=phases))
    assert (len(lanes.bands), lanes.bands[-1].label) == (12, "9 more phases")
    assert sum(len(row.spans) for row in lanes.bands) == 20
    assert "first 20 of 5000" in lanes.caption


def test_a_rack_is_drawn_in_parts_that_fit_a_sheet():
    rack = profile(*[{"tx": [1] * 4}] * 72, gpus=with_links(*[[GB] * 36] * 72))
    assert [len(each.lanes) for each in blocks(Lanes, rack)] == [8] * 9
    maps = blocks(HeatMap, rack)
    assert all(geometry.grid(each).numbers for each in maps)
    texts = [patch.text for each in maps for row in each.patches for patch in row]
    assert texts.count("1.00 GB") == 72 * 36


def test_a_link_is_coloured_against_its_gpu_and_marked_only_by_a_hint():
    gpus = with_links([100 * GB, 60 * GB, None], [10 * GB, 5 * GB], [2e3, 0])
    sent, _ = blocks(HeatMap, MINIMAL | {"gpus": gpus, "findings": [HINT]})
    assert [[(patch.text, patch.goodness) for patch in row] for row in sent.patches] == [
        [("100 GB", 1), ("60.0 GB▼", pytest.approx(0.2)), ("n/a", None)],
        [("10.0 GB", 1), ("5.00 GB", 0), ("", None)],
        [("2.00 kB", None), ("0 B", None), ("", None)],
    ]


def test_a_profile_without_a_timeline_has_its_table():
    text = as_markdown(page(MINIMAL))
    assert "has no timeline" in text
    assert "| 0 | NVLink | 4.80 TB | n/a |" in text


def test_only_the_demo_is_called_made_up():
    first = page(MINIMAL, MINIMAL | {"source": "demo"}).lead[0]
    assert first.text.startswith("1.json: These figures are made up")


def test_names_stay_text():
    bad = "\n# <script>\"'[a](b)|{{ 7 * 191 }}\x1b"
    texts = {"command": [bad], "host": bad, "note": bad, "source": bad, "mentions": [bad]}
    hint = HINT | {"message": bad, "action": bad, "code": bad}
    phases = [{"name": bad, "count": 1, "seconds": 1}]
    gpus = [{"index": 0, "name": bad, "throttled_by": [bad]}]
    shown = page(
        profile(
            {"tx": [1]}, spans=[(bad, 0, 4)], findings=[hint], phases=phases, gpus=gpus, **texts
        )
    )
    assert not re.search(r"<script|1337|\"'|\x1b", as_html(shown))
    rendered = MarkdownIt("js-default", {"html": True}).render(as_markdown(shown))
    assert not re.search(r"<script|<a |\x1b", rendered)
    assert rendered.count("<h1>") == 1


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (profile({"tx": [1] * 513}), "513 steps, and a report draws at most 512"),
        (profile(spans=[("a", 0, 1)] * 1001), "1001 passes"),
        (profile(*[{}] * 257), "257 GPUs"),
        (profile(gpus=with_links([0] * 73)), "73 links"),
        (profile(gpus=[{"index": 1}] * 2), "GPU 1 twice"),
        (profile(spans=[("a", 2, 1)]), "'a', that ends before it starts"),
        (profile({"tx": [1, float("nan")]}), "timeline.gpus.0.tx.1"),
        (profile({"tx": [1]}, step=0), "timeline.step_seconds"),
        (profile(schema=2), "Upgrade"),
    ],
    ids=range(9),
)
def test_a_damaged_profile_is_refused_by_name(document, cause):
    with pytest.raises(UsageError, match=f"0.json.*{cause}"):
        page(document)


def test_a_profile_among_results_is_called_a_profile(tmp_path):
    job, run = tmp_path / "job.json", tmp_path / "run.json"
    job.write_text(json.dumps(MINIMAL))
    run.write_text(json.dumps(matrix("a")))
    refusal = "job.json' is a job's profile.*`nvlink-bw report` draws it"
    with pytest.raises(UsageError, match=refusal):
        load_run(job)
    with pytest.raises(UsageError, match=refusal):
        load_side_by_side([run, job])
    _, (unread,) = load_runs([run, job])
    assert re.search(refusal, unread.reason)


@settings(max_examples=60)
@given(st.sampled_from([*places(FULL)][1:]), ODD | st.sampled_from([5e-324, 1e30]))
@example(("seconds",), 0)
@example(("gpus",), [])
def test_an_odd_value_is_refused_or_drawn(path, value):
    with suppress(UsageError):
        shown = page(FULL, changed(FULL, path, value))
        assert as_html(shown).encode()
        assert as_markdown(shown).encode()


AMOUNTS = st.floats(0, 1e21)


@given(
    st.lists(st.none() | AMOUNTS, min_size=1, max_size=80),
    st.floats(1e-15, 1e18),
    AMOUNTS,
    st.tuples(AMOUNTS, AMOUNTS).map(sorted),
)
@example([1], 1, 5e-324, [0, 0])
def test_everything_is_inside_the_axes(rates, step, seconds, span):
    document = profile({"rx": rates}, spans=[("a", *span)], step=step, seconds=seconds)
    plot = lane_geometry.plot(*blocks(Lanes, document))
    track = plot.lanes[0].tracks[0]
    points = [corner for area in track.received for corner in corners(area)]
    xs = [x for x, _ in points] + [box.x for box in (*track.gaps, *plot.rows[0].boxes)]
    xs += [tick.at for tick in plot.ticks]
    assert lane_geometry.LEFT <= min(xs) <= max(xs) <= lane_geometry.RIGHT
    assert all(track.y <= y <= track.y + track.half for _, y in points)
    assert 2 <= len(plot.ticks) <= 13
    assert 1 <= len(dict(rows(document))["GPU 0 NVLink received"]) <= 64
