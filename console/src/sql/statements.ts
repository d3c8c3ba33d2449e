import { ensureSyntaxTree, syntaxTree } from "@codemirror/language";
import type { EditorState } from "@codemirror/state";

/** Some of the editor's text, and the offset at which it starts. */
export interface Excerpt {
  sql: string;
  from: number;
}

const PARSE_MS = 1000;

/** The selection, or all the text if nothing is selected. */
export function selectionOrAll(state: EditorState): Excerpt {
  const { from, to, empty } = state.selection.main;
  return empty ? { sql: state.doc.toString(), from: 0 } : { sql: state.sliceDoc(from, to), from };
}

/** The last statement that starts before `offset`, or else the first, without its semicolon. */
export function statementAt(state: EditorState, offset: number): Excerpt | undefined {
  const tree = ensureSyntaxTree(state, state.doc.length, PARSE_MS) ?? syntaxTree(state);
  const statements = tree.topNode
    .getChildren("Statement")
    .filter(({ firstChild }) => firstChild?.name !== ";");
  const found = statements.findLast(({ from }) => from <= offset) ?? statements[0];
  return found && { sql: state.sliceDoc(found.from, found.to).replace(/;$/, ""), from: found.from };
}

export function isQuery(sql: string): boolean {
  return /^(select|with|values|table|\()/i.test(sql);
}
