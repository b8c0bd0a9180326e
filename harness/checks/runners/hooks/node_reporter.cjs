// A reporter for Node's test runner. It writes each test's outcome in the `events` format.
"use strict";
const fs = require("fs");
const path = require("path");
const { fileURLToPath } = require("url");

const WHOLE = "(as a whole)";

// Whether a file is sure to declare a test, unless something ends it or replaces `node:test`.
function declaresTests(file) {
  if (process.execArgv.some((word) => /^--test-(\w+-pattern|only)/.test(word))) return false;
  const text = fs.existsSync(file) ? fs.readFileSync(file, "latin1") : "";
  return /["']node:test["']/.test(text) && /^(await )?(test|it|describe|suite)\(/m.test(text);
}

module.exports = async function* report(source) {
  const name = `${process.pid}-${process.hrtime().join("-")}-reporter.events`;
  const file = fs.openSync(path.join(process.env.HARNESS_REPORTS, name), "a");
  const record = (...fields) => fs.writeSync(file, JSON.stringify(fields) + "\n");
  const titles = [];
  record("begin", `node --test::${WHOLE}`);
  for await (const { type, data } of source) {
    // The plan follows the last test. With --test-force-exit, this loop never sees its own end.
    if (type === "test:plan" && data.nesting === 0) record("end", `node --test::${WHOLE}`);
    if (type === "test:start") titles[data.nesting] = data.name;
    if (type !== "test:pass" && type !== "test:fail") continue;
    const place = data.file?.startsWith("file:") ? fileURLToPath(data.file) : data.file || "";
    // A file that declares no test is reported as one test, under its own path.
    const isFile = path.resolve(data.name) === place;
    const isSuite = data.details?.type === "suite";
    const names = isFile ? [] : [...titles.slice(0, data.nesting), data.name];
    const id = [place, ...names, ...(isFile || isSuite ? [WHOLE] : [])].join("::");
    if (data.skip || data.todo) record("left out", id);
    else if (type === "test:fail") record("failed", id, `${data.details?.error?.message}`);
    else if (isFile && declaresTests(place)) record("not run", id);
    else if (!isSuite) record("passed", id);
  }
};
