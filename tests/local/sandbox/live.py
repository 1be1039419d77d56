"""The sandbox's cloud as a new user finds it, and the clock that keeps it moving."""

import threading
import time

from harness import events

from ..narrate import Narrator
from .delivery import Delivery
from .health import Health
from .scaling import Scaling


class Live:
    def __init__(self, world, parameters, say):
        self.world, self.say = world, say
        self.narrator, self.delivery = Narrator(world), Delivery(world.stack, parameters, say)
        self.health, self.scaling = Health(world.aws, say), Scaling(world, say)
        self.interruptions = {}  # instance -> when Spot takes it back
        self.stopped = threading.Event()
        self.threads = [threading.Thread(target=self._repeat, args=[job], daemon=True) for job in (self.tick, self.deliver)]

        self.web = world.group("web")
        world.sg.add("tcp", 80, world.lb_sg.id)
        for subnet in (world.a, world.b, world.a):
            self.web.add(world.instance(subnet).ip, zone=subnet.zone)
        for resource in (self.web, world.sg, world.peer_sg, self.scaling.group):
            resource.tags.clear()

    def __enter__(self):
        self.settle()
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        for thread in self.threads:
            thread.join(timeout=2)

    def _repeat(self, job):
        while not self.stopped.wait(0.2):
            job()

    def deliver(self):
        self.delivery.run_due()

    def tick(self):
        world = self.world
        with world.gateway.lock:
            for line in self.narrator.news():
                self.say("lbsync", line)
            self.health.tick()
            self.scaling.tick()
            for instance in [i for i, due in self.interruptions.items() if due <= time.monotonic()]:
                del self.interruptions[instance]
                if instance.state != "terminated":
                    world.aws.terminate(instance)
                    self.say("aws", f"{instance.id} is terminated by Spot")
                    world.stack.publish(events.state_change(instance))

    def settle(self):
        """Let the function answer now, so that its lines come before the next prompt."""
        self.tick()
        self.deliver()
        self.tick()
