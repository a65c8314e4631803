"""`orchestrator new-plugin env|algo|logger NAME`"""

from orchestrator.base.text import command
from orchestrator.cli.verbs import Parser, show
from orchestrator.scaffold import EXAMPLES, write_package


def main(arguments: list[str], started: float) -> None:
    parser = Parser("new-plugin")
    parser.add_argument("kind", choices=list(EXAMPLES), help="what the plugin is")
    parser.add_argument("name", metavar="NAME", help="names the plugin, its package and the new folder")
    given = parser.read(arguments)
    write_package(given.kind, given.name)
    steps = [
        f"pip install -e ./{given.name}",
        command("check", f"{given.kind}={given.name}"),
        command(*EXAMPLES[given.kind].format(name=given.name).split()),
    ]
    show("\n  ".join([f"Wrote the package {given.name}. To install, check and run it:", *steps]))
