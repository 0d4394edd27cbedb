"""Run the code blocks of a page of the manual."""

import re
import shlex
import subprocess
import sys

from fuzzyfit.cli import main

BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def run_command(line):
    tokens = shlex.split(line, comments=True)
    if tokens[0] != "fuzzyfit" or {"|", ">", "<", "&&"} & set(tokens):
        python = shlex.quote(sys.executable)
        define = f'python() {{ {python} "$@"; }}; fuzzyfit() {{ python -m fuzzyfit "$@"; }}'
        subprocess.run(["bash", "-eo", "pipefail", "-c", f"{define}; {line}"], check=True)
        return
    try:
        main(tokens[1:])
    except SystemExit as error:
        assert not error.code, line
    else:
        raise AssertionError(f"main() returned without an exit status: {line}")


def run_page(page):
    """Run the python and console blocks of `page` in order, in the current directory."""
    namespace = {"__name__": "__main__"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        else:
            for line in re.findall(r"^\$ (.*)", code.replace("\\\n", ""), re.MULTILINE):
                run_command(line)


def find_figures(page, output_directory):
    """Map each images/PAGE/NAME that `page` shows to the file NAME that its run wrote."""
    figures = {}
    for link in re.findall(rf"\((images/{page.stem}/[^)]+)\)", page.read_text("utf-8")):
        destination = page.parent / link
        sources = list(output_directory.rglob(destination.name))
        assert len(sources) == 1, f"{page.name} wrote {len(sources)} files named {destination.name}"
        figures[destination] = sources[0]
    return figures
