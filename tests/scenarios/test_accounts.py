"""Members, target groups and security groups in other accounts and Regions."""

import pytest
from harness import events
from harness.elasticloadbalancing import CROSS_ZONE
from harness.gateway import HOME
from harness.world import SPOKE_ROLE, binding, ips, tcp

pytestmark = pytest.mark.stack(AllowedRoles=SPOKE_ROLE)
WEB = {"instances": {"tags": {"role": "web"}}}


def network(account):
    vpc = account.vpc("10.2.0.0/16")
    return account.subnet(vpc, "a", "10.2.0.0/24"), account.security_group(vpc)


def spoke_group(w):
    subnet, _ = network(w.spoke)
    balancer = w.spoke.balancer("application", [subnet, *(w.spoke.subnet(subnet.vpc, z, c) for z, c in OTHER_SUBNETS)])
    return w.spoke.target_group("web", subnet.vpc, balancer, Protocol="HTTP")


OTHER_SUBNETS = [("b", "10.2.1.0/24"), ("c", "10.2.2.0/24")]


def assumptions(calls):
    return [call.request for call in calls if call.action == "AssumeRole"]


@pytest.mark.parametrize("by", ["name", "arn"])
def test_a_target_group_in_another_account_is_filled_and_its_namesake_is_not(w, by):
    group, namesake, [leaving, staying] = spoke_group(w), w.group(), w.fleet(2)
    w.apply(binding(use={"use": getattr(group, by), "role": SPOKE_ROLE}))
    assert (group.zones, namesake.ids) == ({leaving.ip: "all", staying.ip: "all"}, set())
    w.aws.terminate(leaving)
    w.emit(events.state_change(leaving))
    assert group.ids == {staying.ip}


def test_a_zone_is_sent_as_the_target_groups_account_names_it(w):
    group, instance = spoke_group(w), w.instance(w.a)
    group.attributes[CROSS_ZONE] = "false"
    w.apply(binding(use={"role": SPOKE_ROLE}))
    assert w.spoke.zone_ids[group.zones[instance.ip]] == w.aws.zone_ids[w.a.zone]
    w.assert_quiet()
    assert not w.problems()


def test_a_group_is_created_and_purged_in_another_account(w):
    (subnet, _), fleet = network(w.spoke), w.fleet(1)
    create = {"name": "web", "protocol": "TCP", "port": 80, "vpc": subnet.vpc.id}
    w.apply(binding(targetGroups=[{"create": create, "role": SPOKE_ROLE}]))
    [group] = w.spoke.target_groups.values()
    assert (group.ids, group.tags["lbsync:stack"]) == (ips(fleet), f"{HOME}/us-east-1/lbsync")
    w.delete("web", "--purge")
    group.finish_draining()
    w.sweep()
    assert not w.spoke.target_groups


def test_members_in_another_region_are_registered_and_get_their_rules_there(w):
    there, group = w.gateway.accounts[HOME, "eu-west-1"], w.group()
    subnet, sg = network(there)
    [leaving, staying], _ = [there.instance(subnet, [sg], {"role": "web"}) for _ in range(2)], w.instance()
    w.apply(binding(members=[WEB | {"region": "eu-west-1"}], use={"openPorts": True}))
    assert group.zones == {leaving.ip: "all", staying.ip: "all"}
    assert (sg.ingress, w.sg.ingress) == ({f"tcp 80 {s.cidr}" for s in (w.a, w.b)}, set())
    there.terminate(leaving)
    w.emit(events.state_change(leaving) | {"region": "eu-west-1"})
    assert group.ids == {staying.ip}


def test_a_member_in_another_region_has_no_zone_here_and_fails_alone(w):
    there, group, near = w.gateway.accounts[HOME, "eu-west-1"], w.group(), w.instance(w.peer_a)
    subnet, sg = network(there)
    far, group.attributes[CROSS_ZONE] = there.instance(subnet, [sg], {"role": "web"}), "false"
    w.apply(binding(members=[WEB, WEB | {"region": "eu-west-1"}]))
    assert group.ids == {near.ip}
    assert far.ip in w.problems()["ZoneUnknown"]


def test_a_target_group_in_another_region_is_found_by_its_name_or_its_arn(w):
    there, fleet = w.gateway.accounts[HOME, "eu-west-1"], w.fleet(1)
    subnet, _ = network(there)
    named, by_arn = (there.target_group(name, subnet.vpc) for name in ("web", "other"))
    w.apply(binding(targetGroups=[{"use": "web", "region": "eu-west-1"}, {"use": by_arn.arn}]))
    assert named.ids == by_arn.ids == ips(fleet)


def test_a_listed_security_group_may_be_in_another_account(w):
    _, sg = network(w.spoke)
    w.apply({"name": "web", "securityGroups": [{"id": sg.id, "role": SPOKE_ROLE}], "ingress": [tcp(80)]})
    assert sg.ingress == {"tcp 80 10.0.0.0/8"}
    w.apply({"name": "web", "securityGroups": [w.sg.id], "ingress": [tcp(80)]})
    assert (sg.ingress, w.sg.ingress) == (set(), {"tcp 80 10.0.0.0/8"})


def test_a_role_is_assumed_once_with_its_external_id(w):
    group, (subnet, sg) = w.group(), network(w.spoke)
    w.gateway.trust[SPOKE_ROLE] = lambda request: request.get("ExternalId") == "agreed"
    fleet = [w.spoke.instance(subnet, [sg], {"role": "web"})]
    w.apply(binding(members=[WEB | {"role": SPOKE_ROLE, "externalId": "agreed"}], ingress=[tcp(80)]))
    fleet.append(w.spoke.instance(subnet, [sg], {"role": "web"}))
    w.emit(events.state_change(fleet[1]) | {"account": w.spoke.number})
    assert (group.ids, len(sg.ingress)) == (ips(fleet), 1)
    assert [request["ExternalId"] for request in assumptions(w.gateway.calls)] == ["agreed"]


def test_a_binding_with_the_wrong_external_id_does_not_borrow_anothers_credentials(w):
    good, bad, (subnet, sg) = w.group("good"), w.group("bad"), network(w.spoke)
    w.gateway.trust[SPOKE_ROLE] = lambda request: request.get("ExternalId") == "agreed"
    instance = w.spoke.instance(subnet, [sg], {"role": "web"})
    w.apply(binding("good", members=[WEB | {"role": SPOKE_ROLE, "externalId": "agreed"}]))
    w.apply(binding("bad", members=[WEB | {"role": SPOKE_ROLE, "externalId": "mistyped"}]))
    w.sweep()
    assert (good.ids, bad.ids, w.problems("good")) == ({instance.ip}, set(), {})
    assert SPOKE_ROLE in " ".join(w.problems("bad").values())


def test_a_role_that_stops_trusting_the_function_removes_nothing(w):
    group, (subnet, sg) = w.group(), network(w.spoke)
    far, near = w.spoke.instance(subnet, [sg], {"role": "web"}), w.fleet(3)
    w.apply(binding(members=[WEB, WEB | {"role": SPOKE_ROLE}], ingress=[tcp(80)]))
    w.gateway.trust[SPOKE_ROLE] = lambda _: False
    w.stack.cold_start()
    near.append(w.instance())
    w.sweep()
    assert (group.ids, len(sg.ingress)) == (ips([far, *near]), 1)
    assert "not authorized" in w.problems()["LookupFailed"]
    del w.gateway.trust[SPOKE_ROLE]
    w.sweep()
    assert not w.problems()


def test_a_hook_is_completed_in_the_account_of_its_group(w):
    group, (subnet, sg) = w.group(), network(w.spoke)
    scaling = w.spoke.scaling_group("web", drain="TERMINATING")
    leaving = scaling.add(w.spoke.instance(subnet, [sg], {}))
    w.apply(binding(members=[{"autoScalingGroup": "web", "role": SPOKE_ROLE}], lifecycleHooks={"terminate": "drain"}))
    scaling.pause_at("drain", leaving, "Terminating:Wait")
    w.emit(events.lifecycle_action(scaling, "drain", leaving) | {"account": w.spoke.number})
    assert (group.ids, scaling.completed) == (set(), [])
    group.finish_draining()
    w.follow_up()
    assert scaling.completed == [("drain", leaving.id, "CONTINUE")]


def test_members_are_not_gone_because_the_binding_now_looks_in_another_place(w):
    group, fleet = w.group(), w.fleet(2)
    w.apply(binding())
    w.apply(binding(members=[WEB | {"region": "eu-west-1"}]))
    assert (group.ids, w.phase()) == (ips(fleet), "Held")


@pytest.mark.stack(AllowedRoles=SPOKE_ROLE, Access="read-only")
@pytest.mark.expects_denial
def test_a_read_only_stack_writes_through_no_role(w):
    spoke_group(w), w.fleet(1)
    with w.no_writes():
        w.apply(binding(use={"role": SPOKE_ROLE}))


def test_another_accounts_arn_without_a_role_is_not_taken_for_its_namesake_here(w):
    theirs, _, _ = spoke_group(w), w.group(), w.fleet(1)
    w.put("web", binding(use={"use": theirs.arn}))
    w.assert_quiet()
    assert w.problems()
