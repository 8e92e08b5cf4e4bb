"""Who is let in, and what those who are not are told."""

import asyncio
import re
import secrets
from contextlib import closing

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_agent import link
from edgefed_agent.link.calls import WrongServerError
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.link import frames
from edgefed_common.link.token import Token, parse_token
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.port import dismiss_unwelcome
from tests.fleet.stage import PATIENCE_S, Agent, Port, joined

TOKEN = Token("pi-server.local", 8443, bytes(range(32)), bytes(range(16)))


def agent(background, membership):
    return Agent(background, membership, lambda message_type, body: body)


def test_a_token_works_once(port):
    token = enrolment.invite(port.state, "pi", 600).text()
    membership = link.join(token)
    assert membership.name == "pi"
    with pytest.raises(link.RefusedError, match=r"used.*server invite"):
        link.join(token)
    link.check(membership)


def test_of_many_that_race_with_one_token_one_gets_in(port):
    token = enrolment.invite(port.state, "pi", 600).text()

    async def race():
        joins = [asyncio.to_thread(link.join, token) for _ in range(6)]
        return await asyncio.gather(*joins, return_exceptions=True)

    kinds = sorted(type(result).__name__ for result in asyncio.run(race()))
    assert kinds == ["Membership"] + ["RefusedError"] * 5


def test_an_expired_token_is_refused(port):
    with pytest.raises(link.RefusedError, match="expired"):
        link.join(enrolment.invite(port.state, "pi", -1).text())


def test_a_forged_token_is_refused_and_leaves_the_real_one_valid(port):
    real = enrolment.invite(port.state, "pi", 600)
    with pytest.raises(link.RefusedError, match="unknown"):
        link.join(msgspec.structs.replace(real, secret=secrets.token_bytes(16)).text())
    assert link.join(real.text()).name == "pi"


def test_a_token_is_no_credential_and_a_credential_is_no_token(port):
    membership = joined(port.state, "pi")
    invitation = enrolment.invite(port.state, "other", 600).secret.hex()
    with pytest.raises(link.RefusedError, match="unknown"):
        link.check(msgspec.structs.replace(membership, credential=invitation))
    with pytest.raises(enrolment.NotAdmittedError):
        enrolment.redeem(port.state.store, membership.credential)


def test_a_revoked_device_is_cut_off_and_stays_out_until_invited_again(port, background):
    membership = joined(port.state, "pi")
    running = agent(background, membership)
    port.wait_online("pi")
    unused = enrolment.invite(port.state, "pi", 600)
    enrolment.revoke(port.state.store, "pi")
    background.finish(dismiss_unwelcome(port.state.store, port.links))
    assert not port.links.online()
    for attempt in (running, agent(background, membership)):
        with pytest.raises(link.RefusedError, match="revoked"):
            attempt.serving.result(PATIENCE_S)
    with pytest.raises(link.RefusedError, match="withdrawn"):
        link.join(unused.text())
    link.check(joined(port.state, "pi"))


def test_inviting_a_name_again_replaces_its_credential_when_the_token_is_used(port, background):
    old = joined(port.state, "pi")
    running = agent(background, old)
    port.wait_online("pi")
    token = enrolment.invite(port.state, "pi", 600)
    link.check(old)
    link.check(link.join(token.text()))
    with pytest.raises(link.RefusedError, match="unknown"):
        running.serving.result(PATIENCE_S)


def test_a_server_with_another_certificate_is_told_no_secret(
    port, background, tmp_path, monkeypatch
):
    membership, token = joined(port.state, "pi"), enrolment.invite(port.state, "new", 600)
    heard = []
    for look_up in ("admit", "redeem"):
        monkeypatch.setattr(enrolment, look_up, lambda store, secret: heard.append(secret))
    with closing(Port(tmp_path / "other", background)) as other:
        elsewhere = other.state.config.fleet_port
        with pytest.raises(WrongServerError, match="certificate"):
            link.join(msgspec.structs.replace(token, port=elsewhere).text())
        misled = agent(background, msgspec.structs.replace(membership, port=elsewhere))
        with pytest.raises(WrongServerError, match="certificate"):
            misled.serving.result(PATIENCE_S)
    assert not heard


def test_another_version_of_the_link_is_refused_with_the_fix(port, monkeypatch):
    membership = joined(port.state, "pi")
    monkeypatch.setattr(link.calls, "frames", type("Newer", (), vars(frames) | {"VERSION": 2}))
    with pytest.raises(EdgefedError, match="version 1"):
        link.check(membership)


def test_a_closed_port_is_named_with_what_to_check(port):
    membership = joined(port.state, "pi")
    port.close()
    with pytest.raises(EdgefedError, match=r"refused.*edgefed server run"):
        link.check(membership)


@pytest.mark.parametrize("name", ["", "-x", "a b", "../pi", "pi\n", "=1+1", "é", "x" * 65])
def test_a_name_that_is_not_plain_is_refused(port, name):
    with pytest.raises(InputError, match=re.escape(repr(name))):
        enrolment.invite(port.state, name, 600)


def test_revoking_a_mistyped_name_suggests_the_right_one(port):
    joined(port.state, "kitchen")
    with pytest.raises(InputError, match="'kitchen'"):
        enrolment.revoke(port.state.store, "kitchn")


def test_a_token_survives_being_wrapped_by_a_mail_program():
    text = TOKEN.text()
    assert parse_token(f" {text[:60]}\r\n{text[60:].upper()}\n") == TOKEN


@given(st.data())
@settings(derandomize=True, max_examples=300)
def test_a_token_that_is_cut_or_altered_anywhere_is_refused_before_any_call(data):
    text = TOKEN.text()
    at = data.draw(st.integers(0, len(text) - 1))
    letter = data.draw(st.sampled_from("az27_9é").filter(lambda other: other != text[at]))
    for damaged in (text[:at], text[:at] + letter + text[at + 1 :], text[:at] + text[at + 1 :]):
        with pytest.raises(InputError) as refusal:
            parse_token(damaged)
        assert text[20:40] not in str(refusal.value)
