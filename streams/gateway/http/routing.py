"""Typed routes: a handler's annotations say what is read, what is checked and what is described.

A handler takes the `Gateway`, and may take `params` (the path and query) or `body` (JSON), each a
pydantic model. It returns a model, or None for an empty answer.
"""

import codecs
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar, get_origin, get_type_hints

import orjson
from aiohttp import web
from pydantic import BaseModel, ValidationError

from streams.gateway.http.errors import HttpError, explain

Handler = Callable[..., Awaitable[BaseModel | None]]
H = TypeVar("H", bound=Handler)


class SplicedModel(BaseModel):
    """An answer with JSON in it that is passed on unparsed, as an `orjson.Fragment`."""

    def present_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    tag: str
    handler: Handler
    params: type[BaseModel] | None
    body: type[BaseModel] | None
    answer: type[BaseModel] | None
    omit_none: bool

    async def respond(self, gateway: object, request: web.Request) -> web.Response:
        arguments: dict[str, BaseModel] = {}
        try:
            if self.params:
                arguments["params"] = self.params.model_validate(_params(self.params, request))
            if self.body:
                text = (await request.read()).removeprefix(codecs.BOM_UTF8)
                arguments["body"] = self.body.model_validate_json(text)
        except ValidationError as error:
            raise HttpError(400, explain(error)) from None
        answer = await self.handler(gateway, **arguments)
        if answer is None:
            return web.Response()
        if isinstance(answer, SplicedModel):
            return web.json_response(body=orjson.dumps(answer, SplicedModel.present_fields))
        return web.json_response(text=answer.model_dump_json(exclude_none=self.omit_none))


class Routes(list[Route]):
    """The routes of one part of the API. With `omit_none`, answers leave out what is null."""

    def __init__(self, tag: str, *, omit_none: bool = False) -> None:
        super().__init__()
        self._tag = tag
        self._omit_none = omit_none

    def __call__(self, method: str, path: str) -> Callable[[H], H]:
        def register(handler: H) -> H:
            hints = get_type_hints(handler)
            answer = None if hints["return"] is type(None) else hints["return"]
            shapes = hints.get("params"), hints.get("body"), answer
            self.append(Route(method, path, self._tag, handler, *shapes, self._omit_none))
            return handler

        return register


def _params(model: type[BaseModel], request: web.Request) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for name, value in request.query.items():
        field = model.model_fields.get(name)
        if field and get_origin(field.annotation) is list:
            given.setdefault(name, []).append(value)
        elif value:  # a form sends the fields left blank too
            given[name] = value
    return given | dict(request.match_info)
