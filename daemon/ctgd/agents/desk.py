"""What workers and their users ask about: the roles there are, and the tools that the daemon serves."""

import json
import os

import anyio

from ctgapi.errors import NOT_FOUND, CtgError, wire_text
from ctgapi.v1 import workers_pb2 as api
from ctgd.agents import git_read, routing
from ctgd.agents.roles import Catalog, Role, load_catalog
from ctgd.config import ConfigFile
from ctgd.documents import parse_data, validate
from ctgd.panes.caller import Caller
from ctgd.worker_config import WorkerSettings


def catalog_of(config: ConfigFile) -> Catalog:
    return load_catalog(os.path.join(os.path.dirname(config.path), "roles"), config.workers.settings.role_defaults)


def list_roles(config: ConfigFile, caller: Caller) -> api.ListRolesResponse:
    config.read()
    catalog = catalog_of(config)
    roles = [_described(role, config.workers.settings, caller) for role in catalog.roles.values()]
    roles += [api.Role(name=wire_text(name), error=_one_line(error)) for name, error in catalog.errors.items()]
    return api.ListRolesResponse(roles=sorted(roles, key=lambda role: role.name), warnings=config.worker_faults())


def _described(role: Role, settings: WorkerSettings, caller: Caller) -> api.Role:
    described = api.Role(
        name=role.name,
        description=role.description.strip(),
        source=wire_text(role.source),
        tools=role.tools,
        extensions=role.extensions,
        skills=role.skills,
        mcps=role.mcps,
        model_class=role.model_class or routing.DEFAULT_MODEL_CLASS,
    )
    try:
        described.route.CopyFrom(routing.assign(role, True, settings, caller.directory, caller.environment).route())
    except CtgError as error:
        described.error = _one_line(error)
    return described


def _one_line(error: CtgError) -> str:
    return wire_text("; ".join([error.message, *error.details]))


def list_tools(caller: Caller) -> list[api.Tool]:
    if not (caller.pane and "git_read" in caller.pane.tools):
        return []
    schema = json.dumps(git_read.Query.model_json_schema())
    return [api.Tool(name="git_read", description=git_read.DESCRIPTION, input_json_schema=schema, read_only=True)]


async def call_tool(caller: Caller, name: str, arguments_json: str) -> str:
    if not caller.pane or name not in (tool.name for tool in list_tools(caller)):
        raise CtgError(NOT_FOUND, f"you have no tool `{name[:60]}`", "a worker gets the tools that its role lists")
    query = validate(git_read.Query, parse_data(arguments_json, "the call"), "the call", "correct it and call again")
    return await anyio.to_thread.run_sync(git_read.answer, query, os.fsdecode(caller.pane.checkout))
