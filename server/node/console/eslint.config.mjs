// `.ci/run` installs the packages in target/node.
import { createRequire } from "node:module";

const require = createRequire(new URL("../../../target/node/", import.meta.url));

export default [
  require("@eslint/js").configs.recommended,
  { files: ["console.js"], languageOptions: { sourceType: "script", globals: require("globals").browser } },
  { files: ["*.mjs"], languageOptions: { globals: require("globals").node } },
];
