from support.agents import say
from support.delivery import FINISH, Driver, plan


def test_a_fresh_reviewer_judges_the_design_and_the_change(world, agent):
    driver = Driver(world)
    agent.script(say("PASS"), say("[P1] confidence: high a.txt:1 It drops the newline"))
    driver.act("new", plan()), driver.inspect()
    world.ctg("plan", "design-review", "--independent")
    driver.act("approve"), driver.progress("0"), driver.edit(a_txt="plover"), driver.check(), driver.diff()
    world.ctg("plan", "final-review", "--independent", status=1)
    assert ("Make it work" in agent.heard(0), "+plover" in agent.heard(1)) == (True, True)
    assert "It drops the newline" in driver.refused("plan", "finish", document=FINISH)
