"""The pages on commands and formats, against the code that they describe."""

import re
import subprocess

import click
import pytest

from edgefed.cli import edgefed
from edgefed_agent.cli import agent
from edgefed_common.schema import Schema
from edgefed_server import records
from tests.conftest import ROOT
from tests.manual.pages import blocks, environment, page

COMMANDS = page("docs/commands.md")
FORMATS = page("docs/formats.md")
ROW = re.compile(r"^\| `(edgefed(?:-agent)?(?: [a-z][\w-]*)+)([^`]*)`( \*)? \|", re.MULTILINE)


def leaves(command, name):
    if not isinstance(command, click.Group):
        return {name: command}
    found = {}
    for word in command.list_commands(None):
        found |= leaves(command.get_command(None, word), f"{name} {word}")
    return found


@pytest.fixture(scope="module")
def commands():
    return leaves(edgefed, "edgefed") | leaves(agent, "edgefed-agent")


def shell_output(line, home):
    done = subprocess.run(line, env=environment(home), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_tables_have_every_command_and_no_other(commands):
    assert sorted(name for name, _, _ in ROW.findall(COMMANDS)) == sorted(commands)


def test_each_row_has_the_required_flags_and_says_whether_there_is_json(commands):
    for name, usage, starred in ROW.findall(COMMANDS):
        options = [param for param in commands[name].params if isinstance(param, click.Option)]
        flags = {option.opts[0] for option in options}
        required = {option.opts[0] for option in options if option.required}
        assert required <= set(re.findall(r"--[\w-]+", usage)) <= flags, name
        assert bool(starred) == ("--json" in flags), name


def test_every_command_that_lists_or_shows_takes_json(commands):
    for name, command in commands.items():
        if command.help.startswith(("List", "Show")):
            assert any("--json" in param.opts for param in command.params), name


def test_every_variable_that_the_code_reads_is_listed():
    folders = ("agent", "common", "models", "server", "tools")
    code = "".join(path.read_text() for name in folders for path in (ROOT / name).rglob("*.py"))
    read = set(re.findall(r'"(EDGEFED_[A-Z_]+)"', code))
    assert read == set(re.findall(r"`(EDGEFED_[A-Z_]+)`", COMMANDS))


@pytest.mark.parametrize("program", ["edgefed", "edgefed-agent"])
def test_version_is_the_project_s(program, tmp_path):
    [version] = re.findall(r'VERSION = "(.+)"', page("common/edgefed_common/release.py"))
    assert shell_output([program, "--version"], tmp_path).split()[-1] == version


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("edgefed server re", ["resume", "revoke", "restore"]),
        ("edgefed predict --precision f", ["float32", "float16"]),
        ("edgefed-agent run --max", ["--max-temperature"]),
    ],
)
def test_bash_completes_with_the_page_s_lines(typed, offered, tmp_path):
    [start_up] = blocks(COMMANDS, "bash")
    program = typed.split()[0]
    press_tab = f"""
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        $(complete -p {program} | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    output = shell_output(["bash", "-c", start_up + press_tab], tmp_path)
    assert sorted(output.split()) == sorted(offered)


@pytest.mark.parametrize(
    ("file", "record"),
    [
        ("model.json", Schema),
        ("metrics.csv", records.RoundRecord),
        ("clients.csv", records.ClientRecord),
        ("summary.json", records.Summary),
    ],
)
def test_each_file_s_table_has_its_fields_and_no_others(file, record):
    section = FORMATS.partition(f"### {file}\n")[2].partition("\n#")[0]
    first_cells = "".join(re.findall(r"^\| (`.+?) \|", section, re.MULTILINE))
    listed = set(re.findall(r"`(\w+)`", first_cells))
    assert listed - {"format"} == set(record.__struct_fields__) - {"format"}
