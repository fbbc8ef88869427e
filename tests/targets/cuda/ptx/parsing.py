"""Reads the entry point of a PTX module, as NVVM writes it."""

import re
from dataclasses import dataclass

VARIABLE = re.compile(r"\.(shared|local) \.align \d+ \.\w(\d+)\s+([\w$]+)(?:\[(\d+)\])?")


@dataclass
class Instruction:
    name: str
    modifiers: list
    operands: list  # text, or a list for `{a, b}`
    guard: str | None


@dataclass
class Entry:
    name: str
    parameters: list
    most_threads: int
    code: list
    labels: dict
    offsets: dict  # of the shared and local variables
    sizes: dict  # the bytes of each space


def parse(ptx):
    ptx = re.sub(r"//.*", "", ptx)
    name, parameters, threads, body = re.search(
        r"\.entry (\w+)\((.*?)\)\s*\.maxntid (\d+).*?\n\{(.*?)\n\}\n(?!\s*[\w@$.{])",
        ptx + "\n",
        re.S,
    ).groups()
    entry = Entry(
        name, re.findall(r"\.param \.u64 (\w+)", parameters), int(threads), [], {}, {}, {}
    )
    entry.sizes = {"shared": 0, "local": 0}
    for space, bits, variable, count in VARIABLE.findall(ptx):
        entry.offsets[variable] = entry.sizes[space] = -(-entry.sizes[space] // 16) * 16
        entry.sizes[space] += int(bits) // 8 * int(count or 1)
    for statement in body.split(";"):
        while label := re.match(r"[\s{}]*(\$\w+):", statement):
            entry.labels[label[1]] = len(entry.code)
            statement = statement[label.end() :]
        if found := re.match(r"[\s{}]*(?:@(\S+)\s+)?([a-z][\w.]*)(.*)", statement, re.S):
            guard, opcode, rest = found.groups()
            operands = [
                re.findall(r"[^\s{},]+", text) if text[0] == "{" else text
                for text in re.findall(r"\{.*?\}|[^\s,]+", rest)
            ]
            operation, *modifiers = opcode.split(".")
            entry.code.append(Instruction(operation, modifiers, operands, guard))
    return entry
