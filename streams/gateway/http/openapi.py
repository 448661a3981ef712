"""The OpenAPI description, made from the routes' own types."""

import inspect
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from streams import __version__
from streams.gateway.http.routing import Route

Json = dict[str, Any]
_SCHEMAS = "#/components/schemas/"


class Error(BaseModel):
    message: str
    error: str | None = None


def describe(routes: Sequence[Route]) -> Json:
    models: list[tuple[type[BaseModel], JsonSchemaMode]] = [(Error, "serialization")]
    for route in routes:
        models += [(model, "validation") for model in (route.params, route.body) if model]
        models += [(route.answer, "serialization")] if route.answer else []
    references, definitions = models_json_schema(models, ref_template=_SCHEMAS + "{model}")
    schemas: Json = definitions["$defs"]

    def content(model: type[BaseModel], mode: JsonSchemaMode) -> Json:
        return {"content": {"application/json": {"schema": references[model, mode]}}}

    paths: dict[str, Json] = {}
    for route in routes:
        summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
        answer = content(route.answer, "serialization") if route.answer else {}
        operation: Json = {
            "operationId": route.handler.__name__,
            "tags": [route.tag],
            "summary": summary,
            "description": description,
            "responses": {
                "200": {"description": "Done."} | answer,
                "default": {"description": "Refused."} | content(Error, "serialization"),
            },
        }
        if route.params:
            name = references[route.params, "validation"]["$ref"].removeprefix(_SCHEMAS)
            operation["parameters"] = _parameters(route.path, schemas[name])
        if route.body:
            operation["requestBody"] = {"required": True} | content(route.body, "validation")
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Standpipe", "version": __version__},
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"admin": {"type": "http", "scheme": "basic"}},
        },
        "security": [{"admin": []}, {}],
    }


def _parameters(path: str, model: Json) -> list[Json]:
    return [
        {
            "name": name,
            "in": "path" if f"{{{name}}}" in path else "query",
            "required": name in model.get("required", ()),
            "schema": schema,
        }
        for name, schema in model["properties"].items()
    ]
