// Applies ESLint's recommended rules to the shipped JavaScript.

import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { languageOptions: { globals: globals.nodeBuiltin }, linterOptions: { reportUnusedDisableDirectives: "error" } },
  {
    files: ["templates/**", "fixtures/{bench,outside}/**", "src/attempt/**", "tests/**"],
    languageOptions: { sourceType: "commonjs", globals: globals.node },
  },
  { files: ["src/serve/**"], languageOptions: { globals: globals.browser } },
  {
    files: ["fixtures/*/*/{solution,wrong}/**"],
    languageOptions: { globals: { Resource: "readonly", tables: "readonly", transaction: "readonly" } },
  },
];
