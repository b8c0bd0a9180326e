// Loaded first by every Node process of a check. It asks Jest or Vitest for a JSON report, and it
// records whether a file of Node's own tests ran to its end.
"use strict";
const fs = require("fs");
const path = require("path");

const { HARNESS_NODE_RUNNER: runner, HARNESS_REPORTS: reports } = process.env;
const script = process.argv[1] || "";

// The file is made at once, so that a runner which never fills it is noticed.
function newReport(format) {
  const file = path.join(reports, `${process.pid}-${process.hrtime().join("-")}.${format}`);
  fs.writeFileSync(file, "");
  // What a test starts is no part of the report.
  process.env.HARNESS_NODE_RUNNER = "";
  return file;
}

function askForReport() {
  const given = process.argv.slice(2);
  if (given.some((word) => /^--(version|help|listTests|clearCache|showConfig)$/.test(word))) return;
  const words = given.filter(
    (word, index) => !/^--outputFile/.test(word) && !/^--outputFile[^=]*$/.test(given[index - 1]),
  );
  const file = newReport("jest");
  const options =
    runner === "jest"
      ? ["--ci", "--json", `--outputFile=${file}`]
      : ["--reporter=default", "--reporter=json", `--outputFile.json=${file}`];
  words.splice(words.includes("--") ? words.indexOf("--") : words.length, 0, ...options);
  process.argv.splice(2, Infinity, ...words);
}

function source() {
  const isFile = fs.existsSync(script) && fs.statSync(script).isFile();
  return isFile ? fs.readFileSync(script, "latin1") : "";
}

function isTestFile() {
  if (process.execArgv.includes("--test")) return false;
  if (process.env.NODE_TEST_CONTEXT) return true;
  return /["']node:test["']/.test(source());
}

// Node counts a file as passed whenever its process exits with 0.
function recordEnd() {
  const file = newReport("events");
  const { appendFileSync } = fs;
  const record = (event) => appendFileSync(file, JSON.stringify([event, `${script}::(as a whole)`]) + "\n");
  record("begin");
  process.once("beforeExit", () => record("end"));
  const exit = process.exit;
  // A file may end itself. One that does not say so has been handed `exit` under another name.
  const callers = ["node:internal/test_runner"];
  if (source().includes("process.exit(")) callers.push(`${script}:`);
  process.exit = function (...status) {
    const caller = new Error().stack.split("\n")[2] || "";
    if (callers.some((name) => caller.includes(name))) record("end");
    return exit.apply(this, status);
  };
}

if (runner && require("worker_threads").isMainThread) {
  if (runner === "node") {
    if (isTestFile()) recordEnd();
  } else if (path.parse(script).name === runner) {
    askForReport();
  }
}
