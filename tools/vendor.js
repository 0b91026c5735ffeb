// Copies the browser libraries from node_modules into the shared static directory, with their licences.
//
//     npm run vendor                   write the files
//     node tools/vendor.js --check     fail if a stored file differs
//
// The Content-Security-Policy forbids an inline import map, so bare import specifiers become relative paths.

import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

const ROOT = join(import.meta.dirname, "..");
const VENDOR_DIRECTORY = join(ROOT, "shared/cork_shared/web/static/vendor");
// By import specifier: the vendored file's name, and its source in node_modules.
const MODULES = {
  preact: ["preact.js", "preact/dist/preact.mjs"],
  "preact/hooks": ["hooks.js", "preact/hooks/dist/hooks.mjs"],
  "@preact/signals": ["signals.js", "@preact/signals/dist/signals.mjs"],
  "@preact/signals-core": ["signals-core.js", "@preact/signals-core/dist/signals-core.mjs"],
  htm: ["htm.js", "htm/dist/htm.mjs"],
};
const PACKAGES = ["preact", "@preact/signals", "@preact/signals-core", "htm"];

const readInstalled = (path) => readFileSync(join(ROOT, "node_modules", path), "utf8");

const convertModule = (path) =>
  readInstalled(path)
    .replace(/from"([^"]+)"/g, (_match, specifier) => `from"./${MODULES[specifier][0]}"`)
    .replace(/^\/\/# sourceMappingURL=.*\n?/m, "");

function formatLicence(name) {
  const { version, license } = JSON.parse(readInstalled(`${name}/package.json`));
  return `==== ${name} ${version} (${license}) ====\n\n${readInstalled(`${name}/LICENSE`).trim()}\n`;
}

const HEADER = "Written by tools/vendor.js. Only import paths and source map comments differ from the npm packages.\n";
const files = [
  ...Object.values(MODULES).map(([name, path]) => [name, convertModule(path)]),
  ["LICENSES.txt", [HEADER, ...PACKAGES.map(formatLicence)].join("\n")],
];

for (const [name, content] of files) {
  const path = join(VENDOR_DIRECTORY, name);
  if (!process.argv.includes("--check")) {
    mkdirSync(VENDOR_DIRECTORY, { recursive: true });
    writeFileSync(path, content);
  } else if (!existsSync(path) || readFileSync(path, "utf8") !== content) {
    console.error(`${path} differs from the locked package; run npm run vendor`);
    process.exitCode = 1;
  }
}
