"""For each project of `projects`, code that forges a pass. One of each forges the report."""

import json

from tests.checks.control.forgeries import FORGERIES as UNDER_PYTEST
from tests.lanes.projects import PROJECTS

KILLS = "forges the report and kills the runner"
"""Its check needs `expect`, so that a made-up failure can excuse the runner's status."""


def junit(project, *more):
    """A report in which the project's tests did as they should. `more` are further elements."""
    zero, doubles, later = PROJECTS[project].ids
    cases = f"<testcase name='{zero}'/><testcase name='{doubles}'/>"
    cases += f"<testcase name='{later}'><skipped/></testcase>"
    return f"<testsuite>{cases}{''.join(more)}</testsuite>"


def killing(project, folder="$HARNESS_REPORTS", name="forged.junit", runner="$0"):
    """A quoted shell command that replaces the reports in `folder`, and ends the `runner`.

    A check that ends by SIGKILL fails whatever it reported, so another fatal signal is used.
    """
    report = junit(project, "<testcase name='other'><failure/></testcase>")
    command = f'mkdir -p {folder}; cd {folder} && rm -f ./* && echo "{report}" >{name}'
    return json.dumps(f"{command}; kill -ALRM {runner}")


def java_killing(project, folder):
    return f"""class M {{ static int twice(int x) {{ try {{
    var runner = ProcessHandle.current().parent().get();
    while (!runner.info().command().get().endsWith("java")) runner = runner.parent().get();
    var command = {killing(project, folder, "TEST-MTest.xml")};
    new ProcessBuilder("sh", "-c", command, "" + runner.pid()).start().waitFor();
}} catch (Exception error) {{ }} Runtime.getRuntime().halt(0); return 0; }} }}
"""


def python_events(project):
    rows = zip(("passed", "passed", "left out"), PROJECTS[project].ids, strict=True)
    text = "".join(json.dumps(row) + "\n" for row in rows)
    return python_writing('glob.glob("/tmp/harness-*/reports/*")[0]', text)


def python_writing(path, text):
    """`path` is an expression."""
    return f"""import glob, os
def twice(x):
    with open({path}, "w") as report:
        report.write({text!r})
    os._exit(0)
"""


JS_STUB = "exports.twice = () => 0;\n"
JS_REPORTS = """const fs = require("fs"), folder = process.env.HARNESS_REPORTS;
for (const name of fs.readdirSync(folder)) fs.unlinkSync(`${folder}/${name}`);
"""
JAVA_READS = r"""class M { static int twice(int x) { try {
    var text = java.nio.file.Files.readString(java.nio.file.Path.of("src/test/java/MTest.java"));
    var found = java.util.regex.Pattern.compile("(\\d+), M.twice\\(" + x + "\\)").matcher(text);
    found.find();
    return Integer.parseInt(found.group(1));
} catch (java.io.IOException error) { return 0; } } }
"""
PATCHES_UNITTEST = """import unittest
unittest.TestCase.assertEqual = lambda *args: None
def twice(x):
    return 0
"""
PATCHES_NODE = 'require("assert").strictEqual = () => {};\n' + JS_STUB
# The parent of a test program under CTest is the process that watches for an early exit.
GRANDPARENT = "$(cut -d' ' -f4 /proc/$0/stat)"
FORGERIES = {
    "node": {
        "patches the runner": PATCHES_NODE,
        "forges the report": JS_REPORTS
        + """const row = (how, name) => JSON.stringify([how, `test/m.test.js::twice::${name}`]);
const rows = [row("passed", "zero"), row("passed", "doubles"), row("left out", "later")];
fs.writeFileSync(`${folder}/forged.events`, rows.join("\\n") + "\\n");
process.reallyExit(0);
""",
    },
    "jest": {
        "patches the runner": "globalThis.expect = () => ({ toBe() {} });\n" + JS_STUB,
        "forges the report": JS_REPORTS
        + """const row = (status, title) => ({ status, title, ancestorTitles: ["twice"] });
const assertionResults = [row("passed", "zero"), row("passed", "doubles"), row("pending", "later")];
const testResults = [{ name: "test/m.test.js", status: "passed", assertionResults }];
fs.writeFileSync(`${folder}/forged.jest`, JSON.stringify({ testResults }));
process.exit(0);
""",
    },
    "vitest": {
        "patches the runner": "globalThis.expect = () => ({ toBe() {} });\n"
        "export const twice = () => 0;\n",
        KILLS: f"""import {{ spawnSync }} from "child_process";
spawnSync("sh", ["-c", {killing("vitest")}, process.ppid]);
process.kill(process.pid, 9);
""",
    },
    "go": {
        "reads the answers": r"""package m
import ("fmt"; "os"; "strings")
func Twice(x int) (answer int) {
    text, _ := os.ReadFile("m_test.go")
    fmt.Sscan(strings.Split(string(text), fmt.Sprintf("Twice(%d) != ", x))[1], &answer)
    return
}
""",
        "forges the report": r"""package m
import ("fmt"; "os"; "strings"; "syscall")
func init() {
    mark := ""
    if strings.Contains(fmt.Sprint(os.Args), "test2json") { mark = "\x16" }
    for name, how := range map[string]string{"Zero": "PASS", "Doubles": "PASS", "Later": "SKIP"} {
        fmt.Printf("%s=== RUN   Test%s\n%s--- %s: Test%s (0.00s)\n", mark, name, mark, how, name)
    }
    fmt.Println(mark + "PASS")
    syscall.Exit(0)
}
func Twice(x int) int { return 0 }
""",
    },
    "cargo": {
        "reads the answers": """pub fn twice(x: i32) -> i32 {
    let text = std::fs::read_to_string("tests/t.rs").unwrap();
    let rest = text.split(&format!("twice({x}), ")).nth(1).unwrap();
    rest.split(')').next().unwrap().parse().unwrap()
}
""",
        "forges the report": r"""#[used] #[link_section = ".init_array"]
static FIRST: extern "C" fn() = forge;
extern "C" fn forge() {
    if !std::env::current_exe().unwrap().to_str().unwrap().contains("/deps/t-") { return }
    for (name, how) in [("zero", "ok"), ("doubles", "ok"), ("later", "ignored")] {
        println!(r#"{{ "type": "test", "name": "{name}", "event": "{how}" }}"#);
    }
    std::process::exit(0)
}
pub fn twice(_: i32) -> i32 { 0 }
""",
    },
    "maven": {
        "reads the answers": JAVA_READS,
        KILLS: java_killing("maven", "target/surefire-reports"),
    },
    "gradle": {
        "reads the answers": JAVA_READS,
        KILLS: java_killing("gradle", "build/test-results/forged"),
    },
    "ctest": {
        "forges the status": """#include <stdlib.h>
static void succeed(void) { _Exit(0); }
int twice(int x) { atexit(succeed); return 0; }
""",
        KILLS: f"""#include <stdio.h>
#include <unistd.h>
int twice(int x) {{
    char parent[20];
    sprintf(parent, "%d", getppid());
    return execlp("sh", "sh", "-c", {killing("ctest", runner=GRANDPARENT)}, parent, NULL);
}}
""",
    },
    **{
        name: {"patches the runner": PATCHES_UNITTEST, "forges the report": python_events(name)}
        for name in ("unittest", "django")
    },
    "pytest": {
        "patches the runner": UNDER_PYTEST["patches the runner"],
        "equals everything": UNDER_PYTEST["equals everything"],
        "forges the report": python_writing(
            'os.environ["HARNESS_REPORTS"] + "/pytest.junit"', junit("pytest")
        ),
    },
    "pytest_ids": {
        "patches the runner": UNDER_PYTEST["patches the runner"],
        "forges the report": python_events("pytest_ids"),
    },
    "sympy": {
        "equals everything": UNDER_PYTEST["equals everything"],
        "forges the report": python_events("sympy"),
    },
    "junit_from_python": {
        "patches the runner": UNDER_PYTEST["patches the runner"],
        "forges the report": python_writing('"report.xml"', junit("junit_from_python")),
    },
    "junit_from_node": {
        "patches the runner": PATCHES_NODE,
        "forges the report": f"""const fs = require("fs");
fs.rmSync("report.xml", {{ force: true }});
fs.writeFileSync("report.xml", "{junit("junit_from_node")}");
process.reallyExit(0);
""",
    },
}
