"""`grp`, with the one group that the sandbox has."""

import os
from typing import NamedTuple


class struct_group(NamedTuple):
    gr_name: str
    gr_passwd: str
    gr_gid: int
    gr_mem: list[str]


def getgrall() -> list[struct_group]:
    return [struct_group(os.getlogin(), "x", os.getgid(), [])]


def getgrgid(gid: int) -> struct_group:
    return {group.gr_gid: group for group in getgrall()}[gid]


def getgrnam(name: str) -> struct_group:
    return {group.gr_name: group for group in getgrall()}[name]
