"""What AWS would refuse: the tool keeps it out of the table, and a stored document stays valid."""

import pytest
from harness.world import binding, ips, tcp


def creating(w, protocol, check):
    create = {"name": "new", "protocol": protocol, "port": 6081, "vpc": w.vpc.id}
    create["healthCheck"] = {"protocol": "HTTP"} | check
    return binding(targetGroups=[{"use": "web"}, {"create": create}])


REFUSED = {
    "healthCheck.path": lambda w: creating(w, "HTTP", {"path": "/santé"}),
    "healthCheck.matcher": lambda w: creating(w, "GENEVE", {"matcher": "200"}),
    "ingress[0].description": lambda w: binding(ingress=[tcp(443, w.sg.id) | {"description": "R&D"}]),
}


@pytest.mark.parametrize("setting", REFUSED)
def test_the_tool_refuses_it_before_any_call(w, setting):
    path = w.file(REFUSED[setting](w))
    with w.calls() as made:
        for command in ("validate", "plan", "apply"):
            assert setting in w.cli(command, path, status=1).stderr
    assert made == []


@pytest.mark.parametrize("setting", REFUSED)
def test_a_stored_document_that_holds_it_is_still_reconciled(w, setting):
    group, fleet = w.group(), w.fleet(2)
    w.put("web", REFUSED[setting](w))
    w.sweep()
    assert w.phase() != "Invalid" and group.ids == ips(fleet)
    assert w.json("get", "web")["name"] == "web"
