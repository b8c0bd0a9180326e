// Importing slug.mjs here would run the worker's code beside the answers. So a few lines run in the
// subject, and only JSON goes there and back.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

const driver = `
  import { slug } from "./slug.mjs";
  console.log(JSON.stringify(JSON.parse(process.argv[1]).map((title) => slug(title))));
`;
const cases = new Map([
  ["Three Little Words", "three-little-words"],
  ["  Crème brûlée, twice!  ", "creme-brulee-twice"],
  ["Route 66 -- the end", "route-66-the-end"],
  ["?!", ""],
]);

const titles = JSON.stringify([...cases.keys()]);
const output = execFileSync("harness-subject", ["node", "--input-type=module", "-e", driver, titles]);
assert.deepEqual(JSON.parse(output), [...cases.values()]);
