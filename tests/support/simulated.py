"""Play a study for a searcher and a scheduler alone: no Ray, storage or job."""

import random


def simulate(scheduler, count, means_at, budget, *, order=0, slots=2, fails_at=None):
    """Return the step at which each config ended or was pruned, or None if it failed.

    `means_at(number, step)` gives a config's objectives. The running configs arrive in an order seeded by `order`.
    """
    rng, unborn, due, ends = random.Random(order), list(range(count)), [], {}
    reached = {}

    def act(decisions):
        for each in decisions:
            if each.action == "prune":
                ends[each.number] = reached.get(each.number, 0)
            else:
                scheduler.resume(each.number, {})
                due.insert(0, (each.number, each.until))

    while len(ends) < count:
        while unborn and (scheduler.admits_all_first or len(due) < slots):
            scheduler.add(unborn[0], {})
            due.append((unborn.pop(0), scheduler.rung_after(0)))
        if not due:
            decisions = scheduler.release()
            assert decisions, "some configs wait for ever"
            act(decisions)
            continue
        number, until = due.pop(rng.randrange(min(slots, len(due))))
        if number in ends:  # pruned on its way
            continue
        reached[number] = until or budget
        if (fails_at or {}).get(number, budget + 1) <= reached[number]:
            ends[number] = None
            act(scheduler.close(number, None))
        elif until is None:
            ends[number] = budget
            act(scheduler.close(number, means_at(number, budget)))
        else:
            act(scheduler.report(number, until, means_at(number, until)))
    return ends
