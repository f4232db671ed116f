"""The plugin of `sdk/python/tests/test_plugin.py` and `tests/e2e/python`."""

from __future__ import annotations

import ast
import asyncio
import enum
import random
import secrets
import time
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, TypedDict

import httpx
import pydantic
from vivarium import Field, ask, changes, channels, events, http, plugin, requests, resources, sockets, timers

_own = random.Random()
_seeded = random.Random(7)


@plugin.tool
def run(code: str) -> str:
    """Runs statements, with the SDK imported, and gives the `repr` of what they leave in `out`."""
    names: dict[str, object] = {}
    exec(f"from vivarium import *\n{code}", names)  # noqa: S102
    return repr(names.get("out"))


class Clutch(pydantic.BaseModel):
    eggs: pydantic.PositiveInt


_client = httpx.AsyncClient()


@plugin.tool
async def run_async(code: str) -> str:
    """As `run`, for statements that await. They have a `client` that outlives the call, and `Clutch`."""
    names: dict[str, object] = {"asyncio": asyncio, "client": _client, "Clutch": Clutch}
    await eval(compile(f"from vivarium import *\n{code}", "<test>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    return repr(names.get("out"))


@plugin.tool
def give(code: str) -> object:
    """Returns the value of an expression, from a tool whose result has no type."""
    names: dict[str, object] = {}
    exec("from vivarium import *", names)  # noqa: S102
    return eval(code, names)


@plugin.tool
def chance() -> dict[str, str]:
    """What should differ between instances, and `seeded`, which should not."""
    drawn = {"shared": random.random(), "own": _own.random(), "seeded": _seeded.random()}
    return {name: str(value) for name, value in drawn.items()} | {
        "uuid4": str(uuid.uuid4()),
        "token": secrets.token_hex(),
        "time": str(time.time()),
    }


class Diet(enum.Enum):
    PLANTS = "plants"
    INSECTS = "insects"


class Keeper(TypedDict, total=False):
    name: str


@dataclass
class Animal:
    legs: Annotated[int, Field(ge=0, le=8)]
    diet: Diet
    born: datetime | None = None
    young: list[Animal] = field(default_factory=list)


@plugin.tool
def breed(parent: Animal, keeper: Keeper | None, litter: Literal[1, 2] = 1) -> list[Animal]:
    """Takes and gives a type that holds itself."""
    assert isinstance(parent.diet, Diet) and all(isinstance(young, Animal) for young in parent.young)
    return [Animal(parent.legs, parent.diet, parent.born, parent.young)] * litter


@plugin.tool
def survey() -> str:
    """Asks two things in one round."""
    sure, keeper = ask.together(lambda: ask.confirm("sure", "Sure?"), lambda: ask.form("keeper", "Who?", Keeper))
    return f"{sure} {keeper.action} {keeper.value}"


@plugin.tool
def withdraw(name: str) -> None:
    """Stops offering something."""
    changes.offer_only(lambda offered: offered != name)


@plugin.resource("serpent://squares/{number}")
def square(number: int) -> str:
    return str(number * number)


@plugin.resource_list
def squares(cursor: str | None) -> resources.Page:
    return resources.Page([resources.Entry("serpent://squares/2", "two")])


@plugin.on_timer(feature="background")
async def hatched(animal: Animal, fired: timers.Fired) -> None:
    events.push(f"{fired.name}: {animal.diet}")


@plugin.on_webhook(feature="background")
def knock(request: http.Request) -> http.Response:
    return http.Response(201, json={"method": request.method, "animal": request.json(Animal)})


@plugin.on_response(feature="background")
def answered(answer: requests.Answer, payload: int) -> None:
    events.push(f"{payload}: {answer.response.text if answer.response else answer.error}")


@plugin.on_socket(feature="background")
def line(activity: sockets.Activity) -> None:
    events.push(repr(activity))
    if isinstance(activity, sockets.Message):
        sockets.send_json("line", {"heard": activity.data})


@plugin.on_channel(feature="rooms")
class Room(channels.Handler):
    def open(self, opening: channels.Opening) -> channels.Channel:
        return channels.Channel(f"room:{opening.address['name']}", "A room", "outbound", opening.address)

    def acknowledge(self, acknowledgement: channels.Acknowledgement) -> str:
        return f"seen {acknowledgement.message_id}"
