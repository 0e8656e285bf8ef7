"""The links of the README and docs/ lead somewhere, and the options that they name exist."""

import re

from conftest import ROOT
from manual import HEADING, PAGES, anchor, blocks, prose

OPTIONS_OF_OTHER_PROGRAMS = {
    "--container-image",
    "--eval",
    "--nv",
    "--rocm",
    "--no-requeue",
    "--nproc-per-node",
    "--profile",
    "--release",
    "--root",
    "--scavenge-",
    "--time-min",
    "--requeue",
    "--begin",
    "--hold",
    "--dependency",
    "--array",
    "--export",
    "--mail-type",
    "--signal",
    "--parsable",
    "--job-name",
    "--kill-on-invalid-dep",
}


def test_links_lead_to_files_and_headings_and_the_readme_lists_every_page():
    links = [(page, to) for page in PAGES for to in re.findall(r"\]\(([^)]+)\)", prose(page))]
    for page, link in links:
        path, _, heading = link.partition("#")
        if "://" not in path:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {link}"
            if heading:
                assert heading in map(anchor, HEADING.findall(prose(target))), (
                    f"{page.name}: {link}"
                )
    listed = [
        index.parent / path
        for index in (PAGES[0], ROOT / "docs/reference.md")
        for path in re.findall(r"^\| \[.*?\]\((.*?)\)", prose(index), re.MULTILINE)
    ]
    assert sorted(listed) == PAGES[1:]


def interface(lab, *verb):
    """The options that --help lists, for this command and each below it."""
    sections = lab.run("scavenge", *verb, "--help").stdout.partition("\nExamples:")[0]
    spellings = re.findall(r"^ {2,6}(?:(-\w), )?(--[\w-]+)", sections, re.MULTILINE)
    found = {verb: {option for both in spellings for option in both if option}}
    commands = sections.partition("\nCommands:")[2].partition("\n\n")[0]
    for inner in set(re.findall(r"^  ([\w-]+)", commands, re.MULTILINE)) - {"help"}:
        found |= interface(lab, *verb, inner)
    return found


def test_help_knows_every_command_and_option_that_is_named(lab):
    known = interface(lab)
    anywhere = set().union(*known.values())
    known["sbatch",] |= OPTIONS_OF_OTHER_PROGRAMS
    plugin = (ROOT / "python/snakemake_executor_plugin_scavenge/__init__.py").read_text()
    fields = re.findall(r"^    (\w+):", plugin, re.MULTILINE)
    anywhere |= {f"--scavenge-{field.replace('_', '-')}" for field in fields}
    anywhere |= OPTIONS_OF_OTHER_PROGRAMS
    # The changelog names options that have gone.
    manual = (page for page in PAGES if page.name != "CHANGELOG.md")
    spans = [span for page in manual for span in re.findall(r"`([^`]+)`", prose(page))]
    code = "\n".join(block.code for block in blocks().values()).replace("\\\n", " ")
    lines = re.findall(r"(?:^|\| )(scavenge .*)", code, re.MULTILINE)

    seen = set()
    for line in spans + lines:
        ours = line.partition(" -- ")[0]
        words, options = (
            ours.split(),
            set(re.findall(r"(?<![\w=-])(?:--[a-z][\w-]*|-[a-z]\b)", ours)),
        )
        if words[0] == "scavenge" and len(words) > 1:
            words = words[1:]
            assert (words[0],) in known or words[0].startswith("-"), line
        if verb := max((it for it in known if it == tuple(words[: len(it)])), key=len):
            assert options <= known[verb], line
            seen |= {(verb[0], option) for option in options}
        elif words[0].startswith("--"):
            assert options <= anywhere, line
            seen |= {(None, option) for option in options}
    # One from a block, one from a sentence, and one that stands alone.
    assert {("run", "--gang"), ("worker", "--cache"), (None, "--slice")} <= seen
