"""Each block of code is run here, or something else is known to run it."""

import re
import tomllib
from collections.abc import Iterator

from hosts import Hosts
from pages import ROOT, Block, Page

TABLE = "tests/docs/elsewhere.toml"
ELSEWHERE: dict[str, dict[str, str]] = tomllib.loads((ROOT / TABLE).read_text())
# A page writes `RERAIL_KEY=...` for the key that the last command with `--listen` has printed.
PRINTED_KEY = (
    "RERAIL_KEY=$(until grep -oP 'RERAIL_KEY=\\K\\w+(?= )' listener.log;"
    " do kill -0 $! || exit; sleep 0.1; done)"
)


def commands_in(block: Block) -> list[str]:
    """Each on one line, with no comment."""
    lines = re.sub(r"(^|\s)#.*", "", block.text).replace("\\\n", " ").splitlines()
    return [" ".join(line.split()) for line in lines if line.strip()]


def check_table(pages: list[Page]) -> Iterator[str]:
    """Each command in the table is shown, and its part of .ci/run still runs it."""
    blocks = [block for page in pages for block in page.blocks if block.kind == "sh"]
    shown = {command for block in blocks for command in commands_in(block)}
    ci = (ROOT / ".ci/run").read_text()
    parts = dict(re.findall(r"^part_([\w-]+)\(\) \{\n(.*?)^\}", ci, re.MULTILINE | re.DOTALL))
    for command, entry in ELSEWHERE.items():
        if command not in shown:
            yield f"{TABLE}: no page shows `{command}`"
        if "needs" in entry:
            continue
        text, words = parts.get(entry["part"], ""), entry.get("words", command)
        if "script" in entry and entry["script"] in text:
            text = (ROOT / entry["script"]).read_text()
        if words not in text:
            yield f"{TABLE}: the part {entry['part']} does not have `{words}`"


def check_blocks(page: Page, hosts: Hosts) -> Iterator[str]:
    """Runs a page's commands and scenarios in order, in one shell."""
    script: list[str] = []
    for block in page.blocks:
        if block.kind == "rust":
            if f'include_str!("../../{page.name}")' not in (ROOT / "tests/docs/lib.rs").read_text():
                yield f"{block.place}: add this page to tests/docs/lib.rs, which tests Rust blocks"
        elif block.kind == "toml":
            script += [f"cat >shown.toml <<'END'\n{block.text}END", "rerail sim shown.toml"]
            print(f"{block.place}: run: a scenario")
        elif block.kind == "sh":
            listeners = 0
            for command in commands_in(block):
                if entry := ELSEWHERE.get(command):
                    how = (
                        f"skipped, for want of {entry['needs']}"
                        if "needs" in entry
                        else f"in the part {entry['part']}"
                    )
                    print(f"{block.place}: {how}: {command}")
                elif re.search(r"\b(cargo|sudo)\b|tests/|\.ci/", command):
                    yield f"{block.place}: say in {TABLE} what runs `{command}`"
                else:
                    print(f"{block.place}: run: {command}")
                    if "--listen" in command:
                        script.append(": >listener.log")
                        command = (
                            f"ip netns exec {hosts.name}-b {command} 2> >(tee listener.log >&2)"
                        )
                        command += f" & pids[{listeners}]=$!"
                        listeners += 1
                    script.append(command.replace("RERAIL_KEY=...", PRINTED_KEY))
            script += [f'wait "${{pids[{number}]}}"' for number in range(listeners)]
        elif block.kind != "text":
            yield f"{block.place}: nothing runs this block; its kind must be rust, toml, sh or text"
    if script and (output := hosts.run("\n".join(script))):
        yield f"{page.name}: a command failed:\n{output}"
