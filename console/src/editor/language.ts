// What CodeMirror knows of Millrace's SQL: its words, its colours and what to complete.
import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  type Completion,
  type CompletionSource,
  ifNotIn,
  moveCompletionSelection,
  selectedCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import {
  keywordCompletionSource,
  schemaCompletionSource,
  SQLDialect,
  type SQLNamespace,
} from "@codemirror/lang-sql";
import { bracketMatching, HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import type { Extension } from "@codemirror/state";
import { EditorView, keymap } from "@codemirror/view";
import { tags } from "@lezer/highlight";
import type { Relation } from "../api/catalog";
import { identifier } from "../lib/quote";

const words = (text: string) => text.split(/\s+/).join(" ");

const dialect = SQLDialect.define({
  doubleDollarQuotedStrings: true,
  operatorChars: "+-*/<>=~!@#%^&|`?",
  specialVar: "",
  keywords:
    words(`add advance after aligned all alter analyze and any as asc atomic begin between by call cascade
    case cast check checkpoint column comment commit conflict copy create cross dashboard default define delay
    delete desc distinct do drop each else emit end except exists explain filter first following for from full
    function grant group having if ilike in index inner insert intersect into is join key language last lateral
    left like limit login match_recognize materialized measures not nothing nulls of offset on or order outer over
    partition password pattern pause preceding primary procedure recursive rename replace resume return returning
    returns revoke right role rollback row rows savepoint schema select set show sink sinks source sources
    subscribe system_time table tables tablesample then to trigger truncate unbounded union unique update using
    values view views wait watermark when where window with within`),
  types:
    words(`bigint boolean bytea cidr date double float4 float8 inet int integer interval json jsonb numeric
    precision real serial smallint text time timestamp timestamptz uuid varchar`),
  builtin: "tumble hop cumulate session",
});

const FUNCTIONS: Completion[] =
  words(`abs approx_count_distinct approx_percentile array_agg avg changes coalesce
  concat count current_epoch date_bin date_trunc dense_rank extract generate_series greatest lag lead least length
  lower max min now nullif proctime rank regexp_replace round row_number split_part stddev string_agg substring
  sum to_char unnest upper`)
    .split(" ")
    .map((label) => ({ label, type: "function", detail: "function", boost: -1 }));

function named(label: string, type: string, detail: string): Completion {
  return { label, apply: identifier(label), type, detail, boost: 1 };
}

const columnsOf = (relation: Relation) =>
  relation.columns.map(({ name, type }) => named(name, "property", type));

function namespace(catalog: Relation[]): SQLNamespace {
  const key = (name: string) => name.replaceAll(".", "\\.");
  return Object.fromEntries(
    catalog.map((relation) => [
      `${key(relation.schema)}.${key(relation.table)}`,
      { self: named(relation.table, "class", relation.kind), children: columnsOf(relation) },
    ]),
  );
}

/** Offers functions, and the columns of the relations that the statement at the cursor names. */
function bareNames(catalog: Relation[]): CompletionSource {
  return (context) => {
    const word = context.matchBefore(/[\w.]*/);
    if (!word || word.text.includes(".") || (word.text === "" && !context.explicit)) return null;
    const before = context.state.sliceDoc(0, word.from).split(";").at(-1);
    const after = context.state.sliceDoc(word.to).split(";")[0];
    const tokens = `${before} ${after}`.match(/"(?:[^"]|"")+"|\w+/g) ?? [];
    const names = new Set(
      tokens.map((token) =>
        token[0] === '"' ? token.slice(1, -1).replaceAll('""', '"') : token.toLowerCase(),
      ),
    );
    const columns = catalog.filter(({ table }) => names.has(table)).flatMap(columnsOf);
    return { from: word.from, options: [...columns, ...FUNCTIONS], validFor: /^\w*$/ };
  };
}

export function sqlSupport(catalog: Relation[]): Extension {
  const sources = [
    keywordCompletionSource(dialect, true),
    schemaCompletionSource({ dialect, schema: namespace(catalog), defaultSchema: "public" }),
    bareNames(catalog),
  ];
  const override = sources.map((source) => ifNotIn(["String", "LineComment", "BlockComment"], source));
  return [dialect.language, autocompletion({ override, icons: false, selectOnOpen: false })];
}

const colours = HighlightStyle.define([
  { tag: tags.keyword, color: "var(--code-keyword)" },
  { tag: tags.string, color: "var(--code-string)" },
  { tag: tags.special(tags.string), color: "var(--text)" },
  { tag: [tags.number, tags.bool, tags.null], color: "var(--code-number)" },
  { tag: [tags.typeName, tags.standard(tags.name)], color: "var(--code-type)" },
  { tag: tags.comment, color: "var(--text-faint)" },
]);

/**
 * Tab takes the chosen completion, or the first. With none on offer it moves the focus, so the keyboard is never
 * trapped. Enter takes only one that was chosen, so that ending a line never changes its last word.
 */
function complete(view: EditorView): boolean {
  if (!selectedCompletion(view.state)) moveCompletionSelection(true)(view);
  return acceptCompletion(view);
}

/** Types over a selection. Left to it, Chromium keeps the old colours in an inline style, which the policy forbids. */
function typeOverSelection({ inputType, data, isComposing }: InputEvent, view: EditorView): boolean {
  // Only Chromium gives a shadow root this method.
  const selection = (view.root as Partial<Document>).getSelection?.();
  const range = selection?.rangeCount ? selection.getRangeAt(0) : undefined;
  if (inputType !== "insertText" || !data || isComposing || !range || range.collapsed) return false;
  // The editor hears of a new selection a moment after the browser makes it.
  if (view.state.selection.main.empty) {
    const anchor = view.posAtDOM(range.startContainer, range.startOffset);
    view.dispatch({ selection: { anchor, head: view.posAtDOM(range.endContainer, range.endOffset) } });
  }
  const { state } = view;
  const { from, to } = state.selection.main;
  if (state.readOnly) return true;
  const replace = () =>
    state.update(state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
  const handled = state
    .facet(EditorView.inputHandler)
    .some((handle) => handle(view, from, to, data, replace));
  if (!handled) view.dispatch(replace());
  return true;
}

export const basics: Extension = [
  EditorView.domEventHandlers({ beforeinput: typeOverSelection }),
  history(),
  closeBrackets(),
  bracketMatching(),
  syntaxHighlighting(colours),
  EditorView.lineWrapping,
  keymap.of([{ key: "Tab", run: complete }, ...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap]),
];
