from arepo_core.policy.ballot import Ballot


def vote(ballot, belief, agents):
    ballot.open(belief)
    for agent in agents:
        ballot.cast(agent, belief, f"{agent}@{belief}")
    return ballot.complete, ballot.close()


def test_a_dead_agent_is_waited_for_once():
    ballot = Ballot(3)
    assert vote(ballot, 1, [0, 1, 2]) == (True, ["0@1", "1@1", "2@1"])
    assert vote(ballot, 2, [0, 2]) == (False, ["0@2", None, "2@2"])
    assert vote(ballot, 3, [0, 2]) == (True, ["0@3", None, "2@3"])


def test_a_late_vote_is_not_counted_but_its_agent_is_awaited_again():
    ballot = Ballot(2)
    vote(ballot, 1, [0])
    ballot.cast(1, 1, "late")
    assert vote(ballot, 2, [0]) == (True, ["0@2", None])
    assert vote(ballot, 3, [0])[0] is False


def test_a_vote_may_overtake_its_belief():
    ballot = Ballot(1)
    ballot.cast(0, 1, "early")
    assert not ballot.complete
    assert vote(ballot, 1, []) == (True, ["early"])
