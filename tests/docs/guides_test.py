"""Runs the commands and the code in the manual's pages, and checks their links.

    guides_test.py WEFT [PAGE...]

CONTRIBUTING.md ("Documentation") says how a page marks what is to be run. With WEFT_UPDATE_DOCS=1, each `output`
block is rewritten with what was printed.
"""

import difflib
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PIECE = re.compile(
    r"^```(?P<info>[^\n]*)\n(?P<body>.*?)^```$|^<!-- setup\n(?P<setup>.*?)^-->$", re.MULTILINE | re.DOTALL
)
SECONDS_FOR_A_BLOCK = 600


class Failure(Exception):
    pass


@functools.cache
def help_of(weft: str, verb: str) -> str:
    result = subprocess.run([weft, verb, "--help"], capture_output=True, text=True, check=False)
    return result.stdout if f"weft {verb}" in result.stdout else ""


@functools.cache
def has(weft: str, need: str) -> bool:
    if need == "gpu":
        return subprocess.run([weft, "device", "--target", "cuda"], capture_output=True, check=False).returncode == 0
    return importlib.util.find_spec(need) is not None


def check_options(weft: str, script: str) -> None:
    """A command that cannot run here, as over SSH, must at least name a verb and options that exist."""
    for line in script.replace("\\\n", " ").splitlines():
        command = re.match(r"\s*weft ([a-z]+)([^#|;&]*)", re.sub(r"'[^']*'|\"[^\"]*\"", "TEXT", line))
        if command is None:
            continue
        if not help_of(weft, command[1]):
            raise Failure(f"there is no command `weft {command[1]}`")
        for option in re.findall(r" (--[\w-]+)", command[2]):
            if not re.search(rf"{option}(?![\w-])", help_of(weft, command[1])):
                raise Failure(f"`weft {command[1]}` has no option {option}")


def check_scripts(script: str) -> None:
    """Likewise for the checkout's own scripts, such as the benchmarks, which take too long to run here."""
    for path, words in re.findall(r"(?<![\w/])(?:\./)?((?:tests/[\w/]+|build)\.(?:py|sh))([^#|;&\n]*)", script):
        if not (ROOT / path).is_file():
            raise Failure(f"there is no script {path}")
        # A script may take its options from a module or a script beside it.
        source = "".join(file.read_text() for file in (ROOT / path).parent.iterdir() if file.suffix in (".py", ".sh"))
        for option in re.findall(r" (--[\w-]+)", words):
            if option not in source:
                raise Failure(f"{path} has no option {option}")


def can_be_tested(language: str, body: str) -> bool:
    """All code can, and every use of `weft` outside a benchmark. Commands that install or build cannot."""
    if language == "sh":
        return re.search(r"^\s*weft ", body, re.MULTILINE) is not None and "tests/bench/" not in body
    return language in ("python", "c", "cpp", "cmake", "weft")


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", PIECE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page: Path) -> list[str]:
    broken = []
    for link in re.findall(r"\]\(([^) ]+)\)", re.sub(r"`[^`\n]*`", "", PIECE.sub("", page.read_text()))):
        if "://" in link:
            continue
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
            broken.append(link)
    return broken


def check_quotation(body: str, source: str) -> None:
    """Each paragraph of the block must stand in the file, however it is indented."""
    if not (ROOT / source).is_file():
        raise Failure(f"there is no file {source}")
    original = " ".join((ROOT / source).read_text().split())
    for paragraph in body.split("\n\n"):
        if " ".join(paragraph.split()) not in original:
            raise Failure(f"{source} no longer has this:\n{paragraph}")


class Reader:
    """Follows one page from top to bottom, in a folder of its own."""

    def __init__(self, weft: str, folder: Path, shared: Path) -> None:
        self.weft = weft
        self.folder = folder / "work"
        self.state = folder / "variables"
        self.printed = ""
        self.skipped = False
        self.program = ""  # The last Python that ran, for a block that continues it.
        self.folder.mkdir()
        self.state.touch()
        # Pages share compiled code, which saves time, but no tuning results, which would change what they print.
        (folder / "cache/weft").mkdir(parents=True)
        for name in ("binaries", "runtime"):
            (shared / name).mkdir(exist_ok=True)
            (folder / "cache/weft" / name).symlink_to(shared / name)
        shutil.copyfile(ROOT / "resources/samples/convnet.onnx", self.folder / "model.onnx")
        shutil.copytree(ROOT / "plugins", self.folder / "plugins")
        self.environment = os.environ | {
            "PATH": os.pathsep.join([str(Path(weft).parent), str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": str(ROOT / "app/python"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "WEFT_PROGRAM": weft,
            "WEFT_SOURCE": str(ROOT),
            "XDG_CACHE_HOME": str(folder / "cache"),
            "XDG_DATA_HOME": str(folder / "data"),
        }

    def run(self, language: str, code: str) -> None:
        # Shell variables carry over to the page's later blocks.
        if language == "python":
            code = re.sub(r"""(budget"?[=:] ?"?)\d+""", r"\g<1>2", code)
            command = ["bash", "-ec", 'source "$0"; exec "$@"', str(self.state), sys.executable, "-c", code]
        elif language == "sh":
            code = re.sub(r"--budget \w+", "--budget 2s", code)  # The tests have no minutes to spend.
            command = ["bash", "-ec", f'set -a; source "$0"\n{code}\nexport -p >"$0"', str(self.state)]
        else:
            raise Failure(f"only sh and python can run; write {language} to a file, and build that")
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SECONDS_FOR_A_BLOCK,
            check=False,
        )
        if result.returncode != 0:
            raise Failure(f"it ended with status {result.returncode}:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
        self.printed = "".join(line.rstrip() + "\n" for line in result.stdout.rstrip().splitlines())

    def follow(self, info: str, body: str) -> str:
        """Does what a block asks for, and returns the body that it should have."""
        language, *words = info.split() or [""]
        marks = dict(word.partition("=")[::2] for word in words)
        if not marks and can_be_tested(language, body):
            raise Failure("nothing runs or checks this block; CONTRIBUTING.md lists the marks")
        if language == "sh":
            check_options(self.weft, body)
            check_scripts(body)
        if "from" in marks:
            check_quotation(body, marks["from"])
        if "file" in marks:
            with (self.folder / marks["file"]).open("a") as file:
                file.write(body)
        if "run" in marks or "continue" in marks:
            missing = [name for name in marks.get("needs", "").split(",") if name and not has(self.weft, name)]
            self.skipped = bool(missing) or ("continue" in marks and self.skipped)
            if missing:
                print(f"Skipped a block that needs {', '.join(missing)}")
            elif not self.skipped:
                if language == "python" and "run" in marks:
                    self.program = body
                self.run(language, self.program + body if "continue" in marks else body)
        return self.printed if "output" in marks and not self.skipped else body


def check_page(weft: str, page: Path, shared: Path) -> list[str]:
    text = page.read_text()
    name = page.relative_to(ROOT)
    faults = [f"{name}: the link {link} leads nowhere" for link in broken_links(page)]
    updated = text
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(weft, Path(folder), shared)
        for piece in PIECE.finditer(text):
            line = text.count("\n", 0, piece.start()) + 1
            body = piece["setup"] or piece["body"]
            try:
                wanted = reader.follow("sh run" if piece["setup"] else piece["info"], body)
            except (Failure, subprocess.TimeoutExpired) as failure:
                return [*faults, f"{name}:{line}: {failure}"]
            if wanted == body:
                continue
            growth = len(updated) - len(text)
            updated = updated[: piece.start("body") + growth] + wanted + text[piece.end("body") :]
            if not os.environ.get("WEFT_UPDATE_DOCS"):
                difference = "".join(difflib.unified_diff(body.splitlines(True), wanted.splitlines(True), n=1))
                faults.append(f"{name}:{line}: the output has changed; WEFT_UPDATE_DOCS=1 rewrites it\n{difference}")
    if updated != text and os.environ.get("WEFT_UPDATE_DOCS"):
        page.write_text(updated)
    return faults


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    weft = str(Path(sys.argv[1]).resolve())
    pages = [Path(name).resolve() for name in sys.argv[2:]] or sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    with tempfile.TemporaryDirectory() as shared:
        faults = [fault for page in pages for fault in check_page(weft, page, Path(shared))]
    index = (ROOT / "docs/README.md").read_text()
    for page in pages:
        if page.parent.name == "docs" and page.name != "README.md" and f"]({page.name}" not in index:
            faults.append(f"docs/README.md does not list {page.name}")
    print("\n".join(faults) or f"{len(pages)} pages are right.")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
