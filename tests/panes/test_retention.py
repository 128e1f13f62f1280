from support.world import RUNNING, UNLOCKED, until


def listed(world):
    return [pane.id for pane in world.client.panes(ended_limit=99).panes]


def test_the_oldest_ended_panes_go_when_history_is_too_large(own_world):
    own_world.configure("history_limit_mib = 1")
    running = own_world.start("head -c 2000000 /dev/zero; sleep 999", access=UNLOCKED)
    *old, new = (own_world.finish("head -c 600000 /dev/zero") for _ in range(3))
    until(lambda: listed(own_world) == [running.id, new.id])
    assert sorted(path.name for path in (own_world.home.state / "panes").iterdir()) == [running.id, new.id]
    assert not {event.subject_id for event in own_world.client.events()} & {pane.id for pane in old}


def test_old_panes_go_and_their_ids_are_never_used_again(own_world):
    running = own_world.start("sleep 999", access=UNLOCKED)
    old = own_world.finish("true")
    own_world.configure("history_days = 0.0000001")
    own_world.kill_daemon()
    until(lambda: listed(own_world) == [running.id])
    own_world.kill_daemon()
    assert own_world.start("true").id not in (running.id, old.id)
    assert own_world.client.show(running.id).state == RUNNING
