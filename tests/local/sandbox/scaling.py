"""What Auto Scaling does as time passes: hold instances at their hooks, then launch or terminate them."""

import time

from harness import events

LAUNCH_HOOK, TERMINATE_HOOK = "lbsync-ready", "lbsync-drain"
TIMEOUT_SECONDS = 300  # What the model's DescribeLifecycleHooks reports.


class Scaling:
    def __init__(self, world, say):
        self.world, self.say = world, say
        self.group = world.aws.scaling_group("web", **{LAUNCH_HOOK: "LAUNCHING", TERMINATE_HOOK: "TERMINATING"})
        self.deadlines = {}  # instance -> when its hook times out
        world.gateway.after.append(self._heartbeat)

    def named_hooks(self):
        """A hook that no binding completes would only stall the group, so the sandbox skips it."""
        stack = self.world.stack
        specs = [item.get("spec", {}).get("S", "") for item in stack.dynamodb.scan(TableName=f"{stack.name}-bindings")["Items"]]
        return {hook for hook in self.group.hooks if any(hook in spec for spec in specs)}

    def launch(self, instance, hooks):
        self.group.add(instance)
        self._begin(instance, LAUNCH_HOOK, "Pending:Wait", hooks)

    def scale_in(self, instance, hooks):
        self.group.waiting.discard((LAUNCH_HOOK, instance))
        self.group.states[instance] = "Terminating:Proceed"
        self._begin(instance, TERMINATE_HOOK, "Terminating:Wait", hooks)

    def _begin(self, instance, hook, state, hooks):
        self.deadlines[instance] = time.monotonic() + TIMEOUT_SECONDS
        if hook in hooks:
            self.group.pause_at(hook, instance, state)
            self.say("aws", f"{instance.id} is {state} at the hook {hook}")
            self.world.stack.publish(events.lifecycle_action(self.group, hook, instance))

    def _heartbeat(self, call):
        if call.action == "RecordLifecycleActionHeartbeat":
            with self.world.gateway.lock:
                instance = self.world.aws.instances.get(call.request.get("InstanceId"))
                if instance in self.deadlines:
                    self.deadlines[instance] = time.monotonic() + TIMEOUT_SECONDS

    def tick(self):
        group, publish = self.group, self.world.stack.publish
        for instance, deadline in list(self.deadlines.items()):
            state = group.states.get(instance, "")
            if state.endswith(":Wait"):
                if time.monotonic() < deadline:
                    continue
                self.say("aws", f"the hook of {instance.id} timed out")
            del self.deadlines[instance]
            group.waiting -= {(hook, instance) for hook in group.hooks}
            if state == "InService":
                self.say("aws", f"{instance.id} is InService")
                publish(events.scaled(group, instance, "Launch"))
            elif state:
                self.world.aws.terminate(instance)
                self.say("aws", f"{instance.id} is terminated")
                publish(events.state_change(instance))
                publish(events.scaled(group, instance, "Terminate"))
