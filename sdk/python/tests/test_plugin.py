"""The SDK inside a plugin."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from vivarium.testing import Harness, HarnessError, ToolError

Run = Callable[[str], Any]


def test_instances_share_only_the_numbers_that_have_a_chosen_seed(host: Harness) -> None:
    first, second = (host.call("chance").structured for _ in range(2))
    assert [name for name in first if first[name] == second[name]] == ["seeded"]
    assert abs(float(second["time"]) - time.time()) < 30


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import fractions; out = str(fractions.Fraction(2, 4))", "1/2"),
        ("import xml.dom.minidom as m; out = m.parseString('<a/>').firstChild.tagName", "a"),
        ("import sqlite3; out = sqlite3.connect(':memory:').execute('select 6 * 7').fetchone()", (42,)),
        ("out = b'\\x93\\xfa'.decode('shift_jis') + b'\\xf0'.decode('koi8-r')", "日П"),
        (
            "import zoneinfo, datetime as d; out = d.datetime(2026, 7, 1, tzinfo=zoneinfo.ZoneInfo('Europe/Oslo')).tzname()",
            "CEST",
        ),
        ("import importlib.metadata as m; out = m.version('requests')[:2]", "2."),
        (
            "import importlib.resources as r; out = r.files('menagerie').joinpath('animals.txt').read_text()",
            "gecko, päivää\n",
        ),
        ("import pkgutil; out = pkgutil.get_data('menagerie', 'animals.txt')[:5]", b"gecko"),
        (
            "import menagerie, pathlib; out = [p.name for p in pathlib.Path(menagerie.__file__).resolve().parent.glob('*.txt')]",
            ["animals.txt"],
        ),
        ("import time; a = time.monotonic(); time.sleep(0.01); out = 0.009 < time.monotonic() - a < 30", True),
        ("out = settings.get('size', int)", 3),
        ("store.set('k', {'a': [1]}); out = list(store.scan('k', dict[str, tuple[float]]))", [("k", {"a": (1.0,)})]),
        (
            "b = blobs.put(None, 'a/b', bytes(3_000_000)); out = b.size, len(blobs.open(b.id).readall())",
            (3_000_000,) * 2,
        ),
    ],
)
def test_what_is_first_used_during_a_call_is_there(run: Run, code: str, expected: object) -> None:
    assert run(code) == expected


def test_nothing_of_the_build_machine_is_in_the_plugin(run: Run) -> None:
    checkout = str(Path(__file__).parents[3]).encode()
    files = "[p for f in ('src', 'packages', 'sdk') for p in pathlib.Path('/.plugin', f).rglob('*') if p.is_file()]"
    count, telling = run(
        f"import pathlib; all = {files}; out = len(all), [str(p) for p in all if {checkout!r} in p.read_bytes()]"
    )
    assert count > 100 and telling == []
    assert run("import os; out = dict(os.environ)") == {}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("store.get(5)", "TypeError: key must be str, not int"),
        ("events.push('a', tags=[None], feature='background')", "TypeError: tags must be str, not NoneType"),
        ("store.get('\\ud800')", "UnicodeEncodeError"),
        ("raise ValueError('\\ud800')", "ValueError: \ufffd"),
        ("import sys; sys.exit(3)", "SystemExit: 3"),
        ("def f(): f()\nf()", "RecursionError"),
        ("timers.after(1, handler='nobody')", "no @plugin.on_timer handler named 'nobody'"),
        ("open('/.plugin/src/main.py', 'w')", "Read-only"),
        ("http.get('file:///etc/hosts')", "must start with http"),
        ("http.get(SITE + '/short')", "the response broke off"),
        ("http.get(SITE + '/silent', timeout=0.05)", "silent for 0.05 s"),
        ("http.get(SITE + '/latin', max_body=3)", "larger than the limit of 3 bytes"),
        ("http.get(SITE + '/missing').raise_for_status()", "answered with status 404"),
        ("http.get(SITE, headers={'Host': 'a'})", "only the host may set the header 'host'"),
        ("import urllib.request as u; u.urlopen(SITE + '/missing')", "HTTP Error 404: Not Found"),
        ("import urllib.request as u; u.urlopen(SITE.replace('http', 'https'))", "URLError.*does not allow it"),
        ("import requests; requests.get(SITE + '/silent', timeout=0.05)", "Timeout"),
        ("import httpx; httpx.get(SITE.replace('http', 'https'))", "may not reach https://.*To allow it"),
        ("import main; main.Clutch(eggs=0)", "greater than 0"),
    ],
)
def test_a_mistake_is_an_error_that_names_it(run: Run, code: str, message: str) -> None:
    with pytest.raises(ToolError, match=message) as raised:
        run(code)
    assert "crashed" not in str(raised.value)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("r = http.get(SITE + '/moved'); out = r.text, [h.status for h in r.history]", ("/there?a=1", [302])),
        ("out = http.get(SITE + '/é x?a=1', params={'b': 'ü&', 'c': None}).text", "/%C3%A9%20x?a=1&b=%C3%BC%26"),
        ("out = http.get(SITE + '/latin').text", "café"),
        ("out = http.post(SITE, json={'a': 'é'}).json()", {"a": "é"}),
        ("out = len(http.post(SITE, data=bytes(1_000_000)).body)", 1_000_000),
        ("out = http.post(SITE, upload=[b'a', b'b'], headers={'content-length': '2'}).text", "ab"),
        ("out = http.get(SITE + '/abc', stream=True).raw.read(2)", b"/a"),
        ("import gc; r = http.get(SITE, stream=True); r.me = r; del r; out = gc.collect() > 0", True),
        ("out = len([http.get(SITE + '/moved') for _ in range(100)])", 100),
        ("import urllib.request as u; r = u.urlopen(SITE + '/moved'); out = r.status, r.read()", (200, b"/there?a=1")),
        ("import urllib.request as u; out = u.urlopen(SITE, b'x=1').read()", b"x=1"),
        ("import requests; out = requests.get(SITE + '/latin').text", "café"),
        ("import requests; out = requests.Session().get(SITE + '/moved').text", "/there?a=1 crumb=1"),
        ("import requests; out = requests.post(SITE, json=[1]).json()", [1]),
        ("import httpx; out = httpx.get(SITE + '/latin').text", "café"),
        ("import httpx; out = httpx.Client(follow_redirects=True).get(SITE + '/moved').text", "/there?a=1 crumb=1"),
    ],
)
def test_http_works_through_each_client(run: Run, code: str, expected: object) -> None:
    assert run(code) == expected


def test_an_async_handler_awaits_and_keeps_its_client(host: Harness, site: str) -> None:
    code = f"out = [it.text for it in await asyncio.gather(*(client.get('{site}/' + path) for path in 'ab'))]"
    assert [host.call("run_async", code=code).text for _ in range(3)] == ["['/a', '/b']"] * 3
    assert host.call("run_async", code="out = await asyncio.to_thread(Clutch, eggs='3')").text == "Clutch(eggs=3)"


def test_a_task_ends_with_the_call_that_began_it(host: Harness, run: Run) -> None:
    linger = "async def linger():\n try: await asyncio.sleep(600)\n finally: store.set('ended', True)"
    host.call("run_async", code=f"{linger}\ntask = asyncio.create_task(linger()); await asyncio.sleep(0)")
    assert run("out = store.get('ended')") is True


def test_arguments_and_results_have_their_types(host: Harness) -> None:
    young = {"legs": 4, "diet": "plants", "born": None, "young": []}
    parent = {"legs": 4.0, "diet": "insects", "born": "2026-01-02T03:04:05Z", "young": [young]}
    child = parent | {"born": "2026-01-02T03:04:05+00:00"}
    assert host.call("breed", parent=parent, litter=2).structured == {"result": [child, child]}
    with pytest.raises((ToolError, HarnessError), match="legs"):
        host.call("breed", parent=parent | {"young": [young | {"legs": 9}]})


@pytest.mark.parametrize(
    ("code", "kinds", "structured"),
    [
        ("None", [], None),
        ("'\\ud800'", ["text"], None),
        ("{'a': 1}", ["text"], {"a": 1}),
        ("['a']", ["text"], {"result": ["a"]}),
        ("[]", ["text"], {"result": []}),
        ("['a', Image(b'x', 'image/png'), resources.embed('a://b', b'x')]", ["text", "image", "resource"], None),
        ("Reply(resources.link(resources.Entry('a://b', 'b')), {'a': 1})", ["resource_link"], {"a": 1}),
    ],
)
def test_without_a_type_the_value_decides_the_result(
    host: Harness, code: str, kinds: list[str], structured: object
) -> None:
    result = host.call("give", code=code)
    assert ([block["type"] for block in result.content], result.structured) == (kinds, structured)


def test_questions_go_out_together(host: Harness) -> None:
    assert (
        host.call_with("survey", {}, {"sure": False, "keeper": {"name": "Ada"}}).text
        == "False accepted {'name': 'Ada'}"
    )


def test_resources_are_listed_and_their_variables_parsed(host: Harness) -> None:
    assert "serpent://squares/2" in str(host.request("resources/list"))
    assert host.request("resources/read", uri="serpent://squares/12")["contents"][0]["text"] == "144"
    with pytest.raises(HarnessError, match="number: expected int"):
        host.request("resources/read", uri="serpent://squares/many")


def test_payloads_come_back_as_their_types(host: Harness, run: Run) -> None:
    run("timers.cron('0 9 * * *', 'UTC', {'legs': 2, 'diet': 'plants'}, name='egg')")
    assert list(host.timers()) == ["egg"]
    host.fire_timer("egg")
    run("requests.send(http.Request('POST', SITE, data='later'), 7)")
    texts = [event and event.text for event in (host.next_event(30), host.next_event(30))]
    assert texts == ["egg: Diet.PLANTS", "7: later"]


def test_the_harness_sends_a_webhook(host: Harness) -> None:
    response = host.webhook("knock", json={"legs": 6, "diet": "plants"}, method="PUT")
    assert (response.status, response.headers["content-type"]) == (201, "application/json")
    assert (response.json()["method"], response.json()["animal"]["legs"]) == ("PUT", 6)
    assert host.webhook("knock", b"\xff", sign=False).status == 401
    with pytest.raises(HarnessError, match="the plugin has: knock"):
        host.webhook("absent")


def test_a_channel_opens_and_acknowledges(host: Harness) -> None:
    channel = host.request("channels/open", type="room", address={"name": "a"})["channel"]
    assert (channel["id"], channel["direction"]) == ("room:a", "outbound")
    assert "seen m" in str(host.request("channels/acknowledge", channelId="room:a", messageId="m"))


def test_a_tool_can_be_withdrawn(host: Harness) -> None:
    host.call("withdraw", name="withdraw")
    names = [tool["name"] for tool in host.request("tools/list")["tools"]]
    assert "run" in names and "withdraw" not in names
