// Lint settings for the JavaScript in sql-tests/drivers/.
const { configs } = require("@eslint/js");

module.exports = [
  configs.recommended,
  { languageOptions: { sourceType: "commonjs", globals: { console: "readonly", process: "readonly", Buffer: "readonly" } } },
];
