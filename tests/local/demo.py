"""`make demo`: the main job from start to finish. Only the headings are written here; the rest is read from the run."""

import sys
import textwrap
from xml.etree import ElementTree

from harness import events
from harness.elasticloadbalancing import CROSS_ZONE
from harness.world import ips

from .deploy import deployed
from .narrate import Narrator

BINDING = """\
name: web
members:
  - instances: {tags: {role: web}}
targetGroups:
  - {use: web, openPorts: true}
"""


class Story:
    def __init__(self, world):
        self.w, self.narrator, self.group = world, Narrator(world), world.group("web")
        # The call log keeps an error's code, but not AWS's words.
        self.refusals, answer = [], world.gateway.answer

        def overhear(headers, body):
            status, _, text = reply = answer(headers, body)
            if status >= 400 and text.startswith(b"<"):
                self.refusals.append(ElementTree.fromstring(text).findtext(".//Message"))
            return reply

        world.gateway.answer = overhear

    def show(self, who, text):
        print(textwrap.fill(text, 120, initial_indent=f"   {who:<7} ", subsequent_indent=" " * 11, break_on_hyphens=False))

    def tool(self, *arguments, stdin=""):
        print(f"   $ lbsync {' '.join(arguments)}")
        print(textwrap.indent(stdin, "   > ") + textwrap.indent(self.w.cli(*arguments, stdin=stdin).stdout, "   "), end="")

    def announce(self, *instances):
        for i in instances:
            self.show("aws", f"{i.id} ({i.ip} in {i.subnet.vpc.id}, {i.subnet.zone}) is {i.state}")
            self.w.stack.publish(events.state_change(i))

    def react(self):
        """Run the function on what is queued, show its writes, and return its calls."""
        with self.w.calls() as made:
            self.w.settle()
        for line in self.narrator.news():
            self.show("lbsync", line)
            if ": refused, " in line:
                self.show("aws", f'"{self.refusals.pop(0)}"')
        return made


def expect(happened, what):
    if not happened:
        sys.exit(f"The demo failed: expected {what}.")


def tell(story):
    w, group = story.w, story.group
    print("The real Lambda binary runs here against a model of AWS on loopback.")

    print("\n1. Two instances run, and the target group behind the load balancer is empty. A binding is applied.")
    first, second = w.instance(w.a), w.instance(w.b)
    story.tool("apply", "-", stdin=BINDING)
    story.react()
    expect(group.ids == ips([first, second]), "both instances to be registered")
    expect(w.sg.ingress == {f"tcp 80 {w.lb_sg.id}"}, "a rule that lets the load balancer in")

    print("\n2. Instances come and go. Each event says where to look, and the target group follows.")
    story.announce(third := w.instance(w.a))
    story.react()
    w.aws.terminate(first)
    story.announce(first)
    story.react()
    expect(group.ids == ips([second, third]), "the new instance to replace the terminated one")
    group.finish_draining()

    print("\n3. An instance starts in a peered VPC, just as someone turns cross-zone balancing off.")
    print("   AWS now wants a zone for an outside address, so lbsync registers it again with its own.")
    w.once_before("RegisterTargets", lambda: group.attributes.update({CROSS_ZONE: "false"}))
    story.announce(outside := w.instance(w.peer_b))
    errors = [call.error for call in story.react() if call.action == "RegisterTargets"]
    expect(errors == ["ValidationError", None], "AWS to refuse the first registration and accept the second")
    expect(group.zones.get(outside.ip) == outside.subnet.zone, "the outside address to be registered with its zone")

    print("\n4. lbsync remembers that, even after a cold start, so the next one is not refused.")
    w.stack.cold_start()
    story.announce(later := w.instance(w.peer_a))
    expect(not any(call.error for call in story.react()), "no second refusal")
    expect(group.zones.get(later.ip) == later.subnet.zone, "the next outside address to be registered with its zone")

    print("\n5. The sweep looks at everything again, in case an event was lost.")
    w.stack.fire_schedule()
    calls = [call for call in story.react() if call.is_cloud]
    written = sum(call.is_write for call in calls)
    story.show("lbsync", f"{len(calls) - written} reads, {written} writes")
    expect(calls and not written, "a sweep that reads and does not write")

    print("\n6. The result.")
    story.tool("status", "web")
    expect(w.phase() == "Ready", "the binding to be Ready")
    print("\nTo try it yourself: make sandbox")


if __name__ == "__main__":
    with deployed() as world:
        tell(Story(world))
