"""What can be typed at the prompt. A command's signature is its syntax, and its docstring is its help."""

import difflib
import inspect
import shlex
import time

from harness import events
from harness.cloud import ALLOWED, TargetGroup
from harness.elasticloadbalancing import describe_target_health
from harness.stack import BINARIES, environment

SPOT_SECONDS = 120
COMMANDS = {}


class Mistake(Exception):
    """Something that the user typed cannot be done."""


def command(usage):
    def register(function):
        COMMANDS[usage.split()[0]] = usage, function
        return function

    return register


def run(live, line):
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise Mistake(str(error).lower()) from None
    if not words:
        return
    name, *arguments = words
    if name == "lbsync":
        raise Mistake("run lbsync in a second terminal; `env` prints what to paste there")
    if name not in COMMANDS:
        near = "".join(f"did you mean `{match}`? " for match in difflib.get_close_matches(name, COMMANDS, 1))
        raise Mistake(f"there is no command `{name}`; {near}`help` lists them")
    usage, function = COMMANDS[name]
    try:
        inspect.signature(function).bind(live, *arguments)
    except TypeError:
        raise Mistake(f"usage: {usage}") from None
    function(live, *arguments)


def _one(kind, word, named):
    """The one thing with that name, or with an id that ends so. `named` holds (thing, id, other names...)."""
    found = [thing for thing, *names in named if word in names or names[0].endswith(word)]
    if len(found) != 1:
        raise Mistake(f"{'more than one' if found else 'no'} {kind} matches `{word}`; `ls` lists them")
    return found[0]


def _instance(live, word, *states):
    instance = _one("instance", word, [(i, i.id, i.ip) for i in live.world.aws.instances.values()])
    if instance.state not in (states or ("running", "stopped")):
        raise Mistake(f"{instance.id} is {instance.state}")
    return instance


def _tags(words):
    for word in words:
        if "=" not in word or word.startswith("="):
            raise Mistake(f"`{word}` is not KEY=VALUE")
    return dict(word.split("=", 1) for word in words)


def _spelled(tags):
    return " ".join(f"{key}={value}" for key, value in tags.items() if not key.startswith("aws:"))


def _announce(live, instance):
    live.say("aws", f"{instance.id} ({instance.ip}, {instance.subnet.zone}) is {instance.state}")
    live.world.stack.publish(events.state_change(instance))


@command("ls")
def ls(live):
    """Show the instances, target groups, security groups and Auto Scaling group"""
    w, scaling = live.world, live.scaling.group
    with w.gateway.lock:
        lines = [f"stack {w.stack.name}, Access={w.stack.template.values['Access']}; VPC {w.vpc.id}, peered with {w.peer.id}"]
        lines.append("instances")
        for i in (i for i in w.aws.instances.values() if i.state != "terminated"):
            notes = ["(peered)"] * (i.subnet.vpc is w.peer) + ["(broken)"] * (i in live.health.broken)
            notes += [f"(Auto Scaling: {scaling.states[i]})"] if i in scaling.states else []
            lines.append(f"  {i.id}  {i.ip:<11} {i.subnet.zone}  {i.state:<8} {' '.join([_spelled(i.tags), *notes])}")
        for group in w.aws.target_groups.values():
            lines.append(
                f"target group {group.name}, behind {'the ALB' if group.balancer else 'nothing'}  {_spelled(group.tags)}"
            )
            for each in describe_target_health(w.aws, {"TargetGroupArn": group.arn})["TargetHealthDescriptions"]:
                target, state = each["Target"], each["TargetHealth"]["State"]
                lines.append(f"  {target['Id'] + ':' + str(target['Port']):<22} {target['AvailabilityZone'] or '':<10}  {state}")
        for group, users in ((w.sg, "instances"), (w.peer_sg, "peered instances"), (w.lb_sg, "ALB")):
            lines.append(f"security group {group.id}, on the {users}  {_spelled(group.tags)}")
            lines += [
                f"  {r.id}  {'out' if r.egress else 'in '} {r}  {_spelled(r.tags)}" for r in group.rules if r.protocol != "-1"
            ]
        lines.append(f"Auto Scaling group {scaling.name}, hooks {' and '.join(scaling.hooks)}  {_spelled(scaling.tags)}")
    print("\n".join(line.rstrip() for line in lines))


@command("launch [COUNT] [a|b|c] [peer] [asg] [KEY=VALUE...]")
def launch(live, *words):
    """Launch instances (role=web unless tagged): in a zone, the peered VPC, the Auto Scaling group"""
    w, count, zone = live.world, 1, ""
    tags = _tags([word for word in words if "=" in word])
    for word in words:
        if word.isdecimal() and 1 <= int(word) <= 200:
            count = int(word)
        elif word in ("a", "b", "c", *w.aws.zone_ids):
            zone = word
        elif word not in ("peer", "asg") and "=" not in word:
            raise Mistake(f"`{word}` is not a count up to 200, a zone (a, b or c), `peer`, `asg` or KEY=VALUE")
    subnets = (w.peer if "peer" in words else w.vpc).subnets
    subnets = [subnet for subnet in subnets if subnet.zone.endswith(zone)] if zone else subnets[:2]
    if not subnets:
        raise Mistake("the peered VPC has subnets only in zones a and b")
    hooks = live.scaling.named_hooks()
    with w.gateway.lock:
        for _ in range(count):
            instance = w.instance(min(subnets, key=lambda subnet: subnet.used), **tags)
            _announce(live, instance)
            if "asg" in words:
                live.scaling.launch(instance, hooks)


@command("stop INSTANCE")
def stop(live, word):
    """Stop an instance"""
    instance = _instance(live, word, "running")
    instance.state = "stopped"
    _announce(live, instance)


@command("start INSTANCE")
def start(live, word):
    """Start a stopped instance"""
    instance = _instance(live, word, "stopped")
    instance.state = "running"
    _announce(live, instance)


@command("terminate INSTANCE")
def terminate(live, word):
    """Terminate an instance at once, with no hook"""
    with live.world.gateway.lock:
        live.world.aws.terminate(instance := _instance(live, word))
        _announce(live, instance)


def _retag(live, instance, tags, keys):
    instance.tags = tags
    live.say("aws", f"{instance.id} is tagged {_spelled(tags) or 'with nothing'}")
    live.world.stack.publish(events.tag_change(instance, *keys))


@command("tag INSTANCE KEY=VALUE...")
def tag(live, word, first, *more):
    """Set an instance's tags"""
    instance, tags = _instance(live, word), _tags([first, *more])
    _retag(live, instance, instance.tags | tags, tags)


@command("untag INSTANCE KEY")
def untag(live, word, key):
    """Remove an instance's tag"""
    instance = _instance(live, word)
    if key not in instance.tags:
        raise Mistake(f"{instance.id} has no tag `{key}`")
    _retag(live, instance, {k: v for k, v in instance.tags.items() if k != key}, [key])


@command("break INSTANCE")
def break_(live, word):
    """Make an instance fail its health checks"""
    live.health.broken.add(instance := _instance(live, word))
    live.say("aws", f"{instance.id} stops answering health checks")


@command("fix INSTANCE")
def fix(live, word):
    """Make it pass them again"""
    live.health.broken.discard(instance := _instance(live, word))
    live.say("aws", f"{instance.id} answers health checks")


@command("spot INSTANCE")
def spot(live, word):
    """Send a Spot interruption warning, and terminate the instance two minutes later"""
    with live.world.gateway.lock:
        instance = _instance(live, word, "running")
        live.interruptions.setdefault(instance, time.monotonic() + SPOT_SECONDS)
    live.say("aws", f"{instance.id} has a Spot interruption warning")
    live.world.stack.publish(events.spot_warning(instance))


@command("scale-in [INSTANCE]")
def scale_in(live, word=None):
    """Have the Auto Scaling group terminate an instance, by default its oldest"""
    hooks = live.scaling.named_hooks()
    with live.world.gateway.lock:
        members = [i for i, state in live.scaling.group.states.items() if not state.startswith("Terminating")]
        if not members:
            raise Mistake("the Auto Scaling group has no instance to terminate; `launch asg` adds one")
        instance = _instance(live, word) if word else members[0]
        if instance not in members:
            raise Mistake(f"{instance.id} is not in the Auto Scaling group, or is already leaving it")
        live.scaling.scale_in(instance, hooks)


@command("revoke RULE")
def revoke(live, word):
    """As someone else, revoke a rule, given its id, the end of its id, or its port"""
    w = live.world
    with w.gateway.lock:
        rules = [((g, r), r.id, str(r.low)) for g in w.aws.security_groups.values() for r in g.rules if r.protocol != "-1"]
        group, rule = _one("rule", word, rules)
        group.rules.remove(rule)
    action = "RevokeSecurityGroupEgress" if rule.egress else "RevokeSecurityGroupIngress"
    live.say("on-call", f"{action} {group.id} {rule}")
    w.stack.publish(events.api_call("ec2", action, {"groupId": group.id, "ipPermissions": {}}))


@command("deregister TARGET [GROUP]")
def deregister(live, word, name="web"):
    """As someone else, deregister an instance or address, by default from web"""
    w = live.world
    with w.gateway.lock:
        group = _one("target group", name, [(g, g.arn, g.name) for g in w.aws.target_groups.values()])
        ids = {word} if word in group.ids else {(instance := _instance(live, word)).id, instance.ip}
        keys = sorted(key for key in group.registered if key[0] in ids)
        if not keys:
            raise Mistake(f"`{word}` is not registered in {group.name}")
        for key in keys:
            group.targets[key].state = "draining"
    live.say("on-call", f"DeregisterTargets {group.name} {', '.join(f'{target}:{port}' for target, port in keys)}")
    request = {"targetGroupArn": group.arn, "targets": [{"id": target, "port": port} for target, port in keys]}
    w.stack.publish(events.api_call("elasticloadbalancing", "DeregisterTargets", request))


def _announce_allowed(live, resource):
    w = live.world
    if resource is live.scaling.group:
        return  # The stack does not listen for its tags.
    arn = resource.arn if isinstance(resource, TargetGroup) else w.aws.arn("ec2", f"security-group/{resource.id}")
    service, kind = arn.split(":")[2], arn.split(":")[5].split("/")[0]
    detail = {"changed-tag-keys": list(ALLOWED), "service": service, "resource-type": kind, "tags": dict(resource.tags)}
    w.stack.publish(events.event("aws.tag", "Tag Change on Resource", detail, [arn]))


@command("allow TARGET_GROUP|SECURITY_GROUP|asg|all")
def allow(live, first, *more):
    """Tag it lbsync:allow=lbsync, which Access=tagged asks for"""
    w = live.world
    with w.gateway.lock:
        named = [((f"target group {g.name}", g), g.arn, g.name) for g in w.aws.target_groups.values()]
        named += [((f"security group {g.id}", g), g.id) for g in w.aws.security_groups.values()]
        named += [((f"Auto Scaling group {live.scaling.group.name}", live.scaling.group), "asg")]
        everything = [thing for thing, *_ in named if thing[1] is not w.lb_sg]
        for label, resource in everything if first == "all" else [_one("group", word, named) for word in (first, *more)]:
            resource.tags |= ALLOWED
            live.say("aws", f"{label} is tagged {_spelled(ALLOWED)}")
            _announce_allowed(live, resource)


@command("access read-only|tagged|account")
def access(live, level):
    """Redeploy the stack with that Access, and sweep"""
    if level not in ("read-only", "tagged", "account"):
        raise Mistake(f"`{level}` is not read-only, tagged or account")
    live.delivery.redeploy(Access=level)
    live.say("aws", f"the stack is redeployed with Access={level}")


@command("sweep")
def sweep(live):
    """Run the sweep now"""
    live.say("aws", "the sweep fires")
    live.world.stack.fire_schedule()


@command("wait SECONDS")
def wait(live, seconds):
    """Let time pass, in a script"""
    if not seconds.isdecimal() or int(seconds) > 3600:
        raise Mistake(f"`{seconds}` is not a whole number of seconds up to 3600")
    time.sleep(int(seconds))


@command("log")
def log(live):
    """Show the end of the function's log"""
    print("\n".join("".join(function.log for function in live.world.stack.functions).splitlines()[-20:]))


@command("env")
def env(live):
    """Print what to paste into a second terminal"""
    variables = environment(live.world.gateway, "operator") | {"LBSYNC_STACK": live.world.stack.name}
    print("  unset AWS_PROFILE AWS_SESSION_TOKEN")
    for name, value in variables.items():
        if name not in ("PATH", "HOME"):
            print(f"  export {name}={value}")
    print(f'  export PATH={shlex.quote(str(BINARIES))}:"$PATH"')


@command("help")
def help_(live):
    """Show this"""
    for usage, function in COMMANDS.values():
        print(f"  {usage:<27} {function.__doc__}" if len(usage) <= 27 else f"  {usage}\n  {'':<27} {function.__doc__}")
    print("An INSTANCE is its address, its id or the end of its id. A hook holds instances only if a binding names it.")


@command("quit")
def quit_(live):
    """End the sandbox and forget everything; so do Ctrl-D and Ctrl-C"""
    raise EOFError
