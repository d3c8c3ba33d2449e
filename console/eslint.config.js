import js from "@eslint/js";
import hooks from "eslint-plugin-react-hooks";
import typescript from "typescript-eslint";

const markup = "Values are text: let React write them.";

export default [
  { ignores: ["dist"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  { files: ["scripts/**"], languageOptions: { globals: { Buffer: "readonly", URL: "readonly" } } },
  {
    files: ["src/**"],
    plugins: { "react-hooks": hooks },
    rules: {
      "react-hooks/rules-of-hooks": "error",
      "react-hooks/exhaustive-deps": "error",
      "no-restricted-syntax": [
        "error",
        { selector: "JSXAttribute[name.name='dangerouslySetInnerHTML']", message: markup },
        { selector: "MemberExpression[property.name=/^(inner|outer|insertAdjacent)HTML$/]", message: markup },
      ],
    },
  },
];
