"""The release's commands, flags, variables, exports and routes that users can look up are still there."""

import asyncio

import aiohttp
import pytest
import typer.main

import riparian
from riparian.cli.commands import app
from support import release
from support.server import Server

INTERFACE = release.pinned("interface.json")


@pytest.fixture(scope="module")
def commands():
    return typer.main.get_command(app).commands


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_a_command_has_its_flags(commands, name):
    options = [one for one in commands[name].params if one.param_type_name == "option" and not one.hidden]
    takes_value = {flag: not option.is_flag for option in options for flag in option.opts}
    released = {flag: value for flag, value in INTERFACE["commands"][name].items() if flag not in ("-h", "--help")}
    assert released.items() <= takes_value.items()


def test_flags_have_their_variables(commands):
    for name, variables in INTERFACE["variables"].items():
        today = {flag: parameter.envvar for parameter in commands[name].params for flag in parameter.opts}
        assert variables.items() <= today.items()


def test_the_package_exports_its_names():
    assert set(INTERFACE["python"]["names"]) <= set(riparian.__all__)
    assert all(getattr(riparian, name) for name in riparian.__all__)


@pytest.mark.slow
def test_each_route_and_probe_answers(task_file):
    async def status(url, method):
        async with aiohttp.ClientSession() as session:
            if method == "WebSocket":
                async with session.ws_connect(url):
                    return 200
            async with session.request(method, url, json={"state": "x"} if method == "POST" else None) as reply:
                return reply.status

    with Server(task_file) as server:
        for route, method in INTERFACE["routes"].items():
            if not route.startswith("/page."):  # Only the page itself names its script and its style.
                assert asyncio.run(status(server.url + route, method)) == 200, route
        for probe in INTERFACE["probes"]:
            assert server.get(probe)[0] == 200, probe
