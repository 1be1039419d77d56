"""`url` as a source: when it is fetched, what may be fetched, bad answers, and the brake."""

import json
import re
import time
from contextlib import closing

import pytest
from harness import events, website
from harness.lists import admitted, admitting, blocks, ip_ranges, listing, look_again
from harness.stack import PROJECT
from harness.website import Versioned, Website
from harness.world import binding, tcp

A, B, C = "10.9.0.0/24", "10.8.0.0/24", "10.7.0.0/24"
PAGE = "/lists/a"


def publish(site, *entries):
    site.pages[PAGE] = "\n".join(entries)


def follow(w, site, options=None, **fields):
    w.apply(admitting(w, {"url": site.url(PAGE)} | (options or {}), **fields))


@pytest.fixture(params=["rules", "prefix list"])
def output(request, w, site):
    """Applies a binding that follows the page, and returns a function that gives the blocks that are let in."""

    def start(**fields):
        target = w.aws.prefix_list()
        source = {"url": site.url(PAGE)}
        w.apply(admitting(w, source, **fields) if request.param == "rules" else listing(target, source, **fields))
        w.converge()
        return lambda: {*admitted(w.sg), *target.entries}

    return start


def test_a_list_is_not_fetched_again_before_every_has_passed_even_by_a_new_function(w, site):
    publish(site, A)
    group, _ = w.group(), w.fleet(1)
    w.apply(binding(ingress=[tcp(443, {"url": site.url(PAGE)})]))
    publish(site, B), w.stack.cold_start(), w.sg.rules.pop()
    w.emit(events.state_change(w.instance())), w.sweep(), w.converge()
    assert (site.fetched, admitted(w.sg), len(group.ids)) == ([PAGE], [A], 2)
    assert site.headers[0]["User-Agent"].startswith("lbsync/")


@pytest.mark.parametrize("trigger", ["follow_up", "sweep"])
def test_a_list_is_fetched_once_every_has_passed(w, site, trigger):
    publish(site, A)
    follow(w, site, {"every": "2s"})
    assert w.soonest_follow_up() <= 5
    publish(site, A, B)
    time.sleep(2.1)
    getattr(w, trigger)()
    assert admitted(w.sg) == [B, A]


def test_a_list_that_is_due_less_often_than_the_sweep_needs_no_follow_up(w, site):
    publish(site, A)
    follow(w, site), w.converge()
    assert (w.phase(), w.soonest_follow_up()) == ("Ready", float("inf"))


@pytest.mark.parametrize(
    ("header", "old", "new"),
    [("ETag", '"1"', 'W/"2"'), ("Last-Modified", "Mon, 09 Mar 2026 14:05:00 GMT", "Tue, 10 Mar 2026 09:00:00 GMT")],
)
def test_an_unchanged_list_is_not_sent_again_and_still_repairs_drift(w, site, header, old, new):
    site.pages[PAGE] = Versioned(A, header, old)
    follow(w, site)
    w.stack.cold_start(), w.sg.rules.pop()
    look_again(w)
    assert (site.statuses, admitted(w.sg), w.phase()) == ([200, 304], [A], "Ready")
    site.pages[PAGE] = Versioned(B, header, new)
    look_again(w), look_again(w)
    assert (site.statuses, admitted(w.sg)) == ([200, 304, 200, 304], [B])


def test_an_edited_select_does_not_rest_on_the_answer_to_the_old_one(w, site):
    site.pages[PAGE] = Versioned(json.dumps({"hooks": [A], "web": [B]}), "ETag", '"1"')
    follow(w, site, {"select": "$.hooks"})
    follow(w, site, {"select": "$.web[*]"})
    assert (admitted(w.sg), w.phase()) == ([B], "Ready")


def test_a_bad_answer_is_not_made_good_by_being_unchanged(w, site):
    site.pages[PAGE] = Versioned(A, "ETag", '"1"')
    follow(w, site)
    site.pages[PAGE] = Versioned("0.0.0.0/0", "ETag", '"2"')
    look_again(w), look_again(w)
    assert admitted(w.sg) == [A] and "LookupFailed" in w.problems()


def test_a_hundred_bindings_fetch_one_list_once(w, site):
    site.pages[PAGE], lists = json.dumps({"all": blocks(100)}), [w.aws.prefix_list() for _ in range(100)]
    for n, each in enumerate(lists):
        w.put(f"app-{n}", listing(each, {"url": site.url(PAGE), "select": f"$.all[{n}]"}, name=f"app-{n}"))
    w.settle()
    assert ([block for each in lists for block in each.entries], site.fetched) == (blocks(100), [PAGE])


def test_a_file_like_awss_gives_each_list_its_family(w, site):
    site.pages[PAGE] = ip_ranges([A, "fd00:9::/48"], others=16_800)
    four, six = w.aws.prefix_list(), w.aws.prefix_list(family="IPv6")
    source = {"url": site.url(PAGE), "select": "$..[?@.service == 'API_GATEWAY']['ip_prefix','ipv6_prefix']"}
    w.apply({"name": "web", "prefixLists": [{"use": each.id, "entries": [source]} for each in (four, six)]})
    assert (four.entries.keys(), six.entries.keys(), site.fetched) == ({A}, {"fd00:9::/48"}, [PAGE])


def test_the_manuals_paths_select_what_it_says(w, site):
    ranges = ip_ranges([A, "fd00:9::/48"], others=9).replace("API_GATEWAY", "S3").replace("us-east-1", "eu-west-1")
    answers = [
        (json.dumps({"hooks": [A], "web": [B]}), [A]),
        (json.dumps({"addresses": [A], "ipv6_addresses": ["fd00::/64"]}), [A, "fd00::/64"]),
        (ranges.replace("S3", "CODEBUILD"), [A]),
        (ranges, [A, "fd00:9::/48"]),
    ]
    paths = re.findall(r"\| `(\$.*)` \|$", (PROJECT / "docs/allow-lists.md").read_text(), re.M)
    for path, (page, selected) in zip(paths, answers, strict=True):
        site.pages[PAGE] = page
        follow(w, site, {"select": path})
        assert admitted(w.sg) == selected, path


def test_both_families_become_rules_in_either_direction(w, site):
    publish(site, "10.9.0.9/24", "FD00::1")
    source = {"url": site.url(PAGE)}
    w.apply(admitting(w, source, egress=[{"protocol": "udp", "ports": 53, "to": [source]}]))
    assert admitted(w.sg) == [A, "fd00::1/128"] and {f"udp 53 {A}", "udp 53 fd00::1/128"} < w.sg.egress


@pytest.mark.stack(PublicPorts="443")
def test_a_published_list_opens_public_addresses_only_on_public_ports(w, site):
    publish(site, A, "198.51.100.0/24")
    w.apply(admitting(w, ingress=[tcp([22, 443], {"url": site.url(PAGE)})]))
    assert w.sg.ingress == {f"tcp 22 {A}", f"tcp 443 {A}", "tcp 443 198.51.100.0/24"}
    assert "PublicIngressRefused" in w.problems()


# The answer, the selector's options, and what the problem says. The good answer before it is A, as text or in `all`.
ALL = {"select": "$.all"}
BAD = {
    "not found": (404, {}, "404"),
    "partial content": (206, {}, "206"),
    "not modified, unasked": (lambda handler: handler.reply(304, {}, b""), {}, "304"),
    "cut short": (website.cut_short, {}, PAGE),
    "silent": (website.silent, {}, "in time"),
    "trickling": (website.trickling, {}, "in time"),
    "endless": (website.endless, {}, "8 MB"),
    "huge": (f"{B}\n#" + "x" * (8 << 20), {}, "8 MB"),
    "binary": (b"\x1f\x8b\x08\x00\xff\xfe\x1b[2J", {}, "not an address"),
    "one bad line": (f"{B}\n10.7.0.0/33\n", {}, "line 2"),
    "a security group": (f"{B}\nsg-0a1b2c3d\n", {}, "line 2"),
    "a /7": (f"{B}\n10.0.0.0/7", {}, "/8"),
    "an IPv6 /15": (f"{B}\nfd00::/15", {}, "/16"),
    "outside within": (f"{B}\n192.168.0.0/24", {"within": ["10.0.0.0/8"]}, "192.168.0.0/24"),
    "wider than within": ("10.8.0.0/13", {"within": ["10.8.0.0/15"]}, "10.8.0.0/13"),
    "JSON with no select": (json.dumps([B]), {}, "select"),
    "text with select": (B, ALL, "JSON"),
    "nothing selected": (json.dumps({"renamed": [B]}), ALL, "no address"),
    "a null selected": (json.dumps({"all": [B, None]}), ALL, "null"),
    "an object selected": (json.dumps({"all": [{"cidr": B}]}), ALL, "object"),
    "deep": ("[" * 100_000 + "]" * 100_000, ALL, "deep"),
    "many values": (json.dumps({"all": [B], "pad": [0] * 300_000}), ALL, "300000"),
    "many objects": (json.dumps({"all": [B], "pad": [{}] * 100_001}), ALL, "100000"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_answer_is_a_failed_look_up_until_a_good_one_comes(w, site, kind):
    answer, options, words = BAD[kind]
    good = site.pages[PAGE] = json.dumps({"all": [A]}) if "select" in options else A
    follow(w, site, options)
    site.pages[PAGE] = answer
    with w.no_writes():
        assert not w.stack.invoke({"reconcile": ["web"]}).error
    message = w.problems()["LookupFailed"]
    assert words in message and message.isprintable() and len(message) < 1000
    site.pages[PAGE] = good
    w.sweep()
    assert (admitted(w.sg), w.phase()) == ([A], "Ready")


def test_an_answer_that_the_binding_has_no_room_for_is_a_failed_look_up(w, site, output, request):
    room = 4000 if request.node.callspec.params["output"] == "rules" else 8000
    publish(site, A)
    let_in = output()
    publish(site, *blocks(room + 1))
    with w.no_writes():
        look_again(w)
    assert (let_in(), list(w.problems())) == ({A}, ["LookupFailed"]) and f"room for {room}" in w.problems()["LookupFailed"]


def test_a_publisher_cannot_keep_a_bindings_targets_from_being_registered(w, site):
    publish(site, A)
    group, _ = w.group(), w.fleet(1)
    w.apply(binding(ingress=[tcp(443, {"url": site.url(PAGE)})]))
    publish(site, *blocks(5001))
    look_again(w)
    w.emit(events.state_change(new := w.instance()))
    assert new.ip in group.ids and admitted(w.sg) == [A]


def test_a_silent_server_is_waited_for_after_the_other_bindings_are_done(w, site):
    group, [instance], seen = w.group("other"), w.fleet(1), []

    def answer_only_the_second_time(handler):
        seen.append(set(group.ids))
        website.silent(handler) if len(seen) == 1 else handler.reply(200, {}, A.encode())

    site.pages[PAGE] = answer_only_the_second_time
    w.apply(admitting(w, {"url": site.url(PAGE)}), binding("other"))
    assert (seen, admitted(w.sg), w.phase()) == ([set(), {instance.ip}], [A], "Ready")


def test_while_a_list_fails_other_peers_are_added_and_its_blocks_stay(w, site):
    publish(site, A)
    follow(w, site)
    site.pages[PAGE] = 503
    look_again(w)
    w.apply(admitting(w, {"url": site.url(PAGE)}, B))
    assert admitted(w.sg) == [B, A] and "LookupFailed" in w.problems()


def test_a_query_is_sent_and_never_shown(w, site):
    site.pages[f"{PAGE}?token=hunter2"] = A
    follow(w, site, {"url": site.url(f"{PAGE}?token=hunter2")})
    assert admitted(w.sg) == [A]
    site.pages.clear()
    look_again(w)
    shown = [w.cli(command, "web", "--json").stdout for command in ("status", "history")] + [w.stack.functions[0].log]
    assert "LookupFailed" in shown[0] and "hunter2" not in "".join(shown)


@pytest.mark.stack(AllowedUrls="")
def test_by_default_nothing_is_fetched_by_the_function_or_the_tool(w, site):
    publish(site, A)
    follow(w, site)
    w.cli("plan", w.file(admitting(w, {"url": site.url(PAGE)})), "--detailed-exitcode", status=1)
    w.cli("invoke", "-", stdin='{"reconcile": "all"}')
    assert site.fetched == [] and "AllowedUrls" in w.problems()["LookupFailed"]


def test_a_remembered_answer_is_not_used_once_its_url_is_no_longer_allowed(w, site):
    publish(site, A)
    follow(w, site)
    w.stack.variables["LBSYNC_ALLOWED_URLS"] = site.url("/elsewhere")
    w.stack.cold_start(), w.assert_quiet()
    assert "AllowedUrls" in w.problems()["LookupFailed"]


def test_no_spelling_leads_out_of_an_allowed_prefix_directly_or_by_redirect(w, site):
    ways_out = [
        "/../private",
        "/%2e%2E/private",
        "/.%2e/private",
        "/..%2fprivate",
        "\\..\\private",
        "/..;/private",
        "/%252e%252e/x",
    ]
    site.pages |= {"/private": A} | {f"/lists/{n}": (302, site.url(f"/lists{way}")) for n, way in enumerate(ways_out)}
    redirects = [f"/lists/{n}" for n in range(len(ways_out))]
    for n, path in enumerate([f"/lists{way}" for way in ways_out] + redirects):
        w.put(f"app-{n}", admitting(w, {"url": site.url(path)}, name=f"app-{n}"))
    w.settle()
    assert (admitted(w.sg), set(site.fetched)) == ([], set(redirects))
    assert ["AllowedUrls" in json.dumps(status["problems"]) for status in w.json("status")] == [True] * 2 * len(ways_out)


def test_a_redirect_to_another_port_is_not_followed(w, site):
    with closing(Website()) as other:
        other.pages[PAGE], site.pages[PAGE] = A, (307, other.url(PAGE))
        follow(w, site)
        assert other.fetched == [] and "AllowedUrls" in w.problems()["LookupFailed"]


@pytest.mark.parametrize("hops", [5, 6])
def test_five_redirects_within_the_prefix_are_followed_and_no_more(w, site, hops):
    site.pages |= {f"/lists/{n}": (301, f"x/../{n - 1}") for n in range(1, 7)} | {"/lists/0": A}
    follow(w, site, {"url": site.url(f"/lists/{hops}")})
    assert (admitted(w.sg), list(w.problems())) == (([A], []) if hops == 5 else ([], ["LookupFailed"]))


def test_a_held_list_that_recovers_needs_no_approval(w, site, output):
    publish(site, *blocks(10))
    let_in = output()
    publish(site, *blocks(2), A)
    look_again(w)
    assert (let_in(), w.phase()) == ({*blocks(10), A}, "Held") and PAGE in w.held() and blocks(10)[9] in w.held()
    w.stack.cold_start(), w.assert_quiet()
    publish(site, *blocks(9))
    look_again(w)
    assert (let_in(), w.phase()) == (set(blocks(9)), "Ready")


def test_an_approval_makes_the_short_list_the_measure_and_covers_no_later_hold(w, site, output):
    publish(site, *blocks(20))
    let_in = output()
    publish(site, *blocks(6))
    look_again(w)
    w.cli("approve", "web"), w.converge()
    assert (let_in(), w.phase()) == (set(blocks(6)), "Ready")
    publish(site, *blocks(5))
    look_again(w)
    assert (let_in(), w.phase()) == (set(blocks(5)), "Ready")
    publish(site, *blocks(1))
    look_again(w)
    assert (let_in(), w.phase()) == (set(blocks(5)), "Held")


@pytest.mark.parametrize(("percent", "left", "is_held"), [(50, 5, False), (50, 4, True), (90, 8, True), (0, 1, False)])
def test_the_brake_is_at_min_healthy_percent(w, site, percent, left, is_held):
    publish(site, *blocks(10))
    follow(w, site, minHealthyPercent=percent)
    publish(site, *blocks(left))
    look_again(w)
    assert (len(w.sg.ingress), w.phase()) == ((10, "Held") if is_held else (left, "Ready"))


def test_a_held_answer_is_not_the_measure_of_the_next_and_a_failure_does_not_end_the_hold(w, site):
    for answer in ("\n".join(blocks(20)), "\n".join(blocks(8)), 503, "\n".join(blocks(7))):
        site.pages[PAGE] = answer
        follow(w, site), look_again(w)
    assert (len(w.sg.ingress), w.phase()) == (20, "Held")


def test_a_list_that_is_replaced_by_as_many_blocks_is_believed_and_opens_before_it_closes(w, site, output):
    publish(site, *blocks(10))
    let_in, gaps = output(), []
    w.gateway.after.append(lambda call: len(let_in()) >= 10 or gaps.append(call))
    publish(site, *blocks(10, start=10))
    look_again(w)
    assert (let_in(), gaps, w.phase()) == (set(blocks(10, start=10)), [], "Ready")


def test_a_block_that_is_also_written_down_outlives_the_list_and_the_list_goes_when_edited_out(w, site):
    publish(site, A, B, C)
    w.apply(admitting(w, {"url": site.url(PAGE)}, A))
    publish(site, B, C)
    look_again(w)
    assert admitted(w.sg) == [C, B, A]
    w.apply(admitting(w, A))
    assert (admitted(w.sg), w.phase()) == ([A], "Ready")


def test_a_purge_needs_no_answer(w, site, output):
    publish(site, A, B)
    let_in = output()
    site.pages[PAGE] = 503
    look_again(w)
    w.delete("web", "--purge"), w.converge()
    assert (let_in(), w.json("status")) == (set(), [])


def test_blocks_that_were_never_in_force_are_neither_held_nor_added(w, site):
    publish(site, *blocks(10))
    follow(w, site, mode="observe")
    publish(site, *blocks(2))
    look_again(w), follow(w, site), w.converge()
    assert (admitted(w.sg), w.phase()) == (blocks(2), "Ready")


def test_a_held_block_that_someone_revokes_is_not_put_back(w, site):
    publish(site, *blocks(10))
    follow(w, site)
    publish(site, *blocks(2))
    look_again(w)
    w.sg.rules = [rule for rule in w.sg.rules if rule.peer != blocks(10)[9]]
    w.sweep()
    assert (admitted(w.sg), w.phase()) == (blocks(9), "Held")


def test_editing_within_does_not_release_what_is_held(w, site):
    publish(site, *blocks(10))
    follow(w, site)
    publish(site, *blocks(2))
    look_again(w), follow(w, site, {"within": ["10.0.0.0/8"]}), w.converge()
    assert (admitted(w.sg), w.phase()) == (blocks(10), "Held")


def test_the_brakes_measure_outlasts_an_invalid_document(w, site):
    publish(site, *blocks(10))
    follow(w, site)
    publish(site, *blocks(2))
    w.put("web", "name: web\nnonsense: 1"), w.settle(), look_again(w)
    follow(w, site), look_again(w)
    assert (admitted(w.sg), w.phase()) == (blocks(10), "Held")


def test_a_prefix_list_is_held_if_the_answer_has_none_of_its_family(w, site):
    six, target = [f"fd00:{n}::/48" for n in range(1, 11)], w.aws.prefix_list()
    publish(site, *blocks(10), *six)
    w.apply(listing(target, {"url": site.url(PAGE)})), w.converge()
    publish(site, *six)
    look_again(w)
    assert (sorted(target.entries), w.phase()) == (blocks(10), "Held")
    assert "no block of this address family" in w.held()


def test_the_follow_ups_of_a_name_that_is_asked_more_often_fetch_no_list(w, site, dns):
    publish(site, A)
    dns.answers["partner.test"] = ["10.0.1.5"]
    w.apply(admitting(w, {"url": site.url(PAGE), "every": "5m"}, {"dns": "partner.test", "nameserver": dns.address}))
    w.converge(rounds=5)
    assert site.fetched == [PAGE]


def test_the_follow_ups_that_wait_for_targets_fetch_no_list(w, site):
    publish(site, A)
    w.group().first_state, _ = "initial", w.fleet(1)
    w.apply(binding(ingress=[tcp(443, {"url": site.url(PAGE), "every": "5m"})]))
    w.converge(rounds=5)
    assert site.fetched == [PAGE]


def test_a_name_that_has_not_changed_does_not_hide_a_list_that_is_due(w, site, dns):
    publish(site, A)
    dns.answers["partner.test"], often = ["10.0.1.5"], {"every": "2s"}
    w.apply(admitting(w, {"url": site.url(PAGE)} | often, {"dns": "partner.test", "nameserver": dns.address} | often))
    w.converge()
    publish(site, A, B)
    time.sleep(2.1)
    w.converge(rounds=2)
    assert B in admitted(w.sg)


def test_large_answers_that_stall_do_not_keep_another_bindings_large_answer_out(w, site):
    padding, stuck, target = "# pad pad pad pad pad\n" * 10_000, w.aws.prefix_list(), w.aws.prefix_list()
    site.pages |= dict.fromkeys(["/lists/1", "/lists/2"], website.stalling(padding)) | {PAGE: f"{A}\n{padding * 10}"}
    w.put("stuck", listing(stuck, {"url": site.url("/lists/1")}, {"url": site.url("/lists/2")}, name="stuck"))
    w.put("web", listing(target, {"url": site.url(PAGE)}))
    w.settle()
    assert (list(target.entries), w.problems(), list(w.problems("stuck"))) == ([A], {}, ["LookupFailed"])


def test_a_pattern_in_select_works_on_a_file_as_large_as_awss(w, site):
    site.pages[PAGE] = ip_ranges([A], others=15_000)
    follow(w, site, {"select": r"$.prefixes[?match(@.region, '\\w+-east-1') && @.service == 'API_GATEWAY'].ip_prefix"})
    assert (admitted(w.sg), w.problems()) == ([A], {})
