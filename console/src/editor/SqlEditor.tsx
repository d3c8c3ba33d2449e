import { setDiagnostics } from "@codemirror/lint";
import { Compartment, EditorState, Prec } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder as showPlaceholder } from "@codemirror/view";
import { type Ref, useEffect, useImperativeHandle, useRef } from "react";
import type { Relation } from "../api/catalog";
import { basics, sqlSupport } from "./language";
import shadowStyles from "./shadow.css" with { type: "text" };
import "./editor.css";

/** A message to show at an offset in the text. */
export interface Mark {
  at: number;
  message: string;
}

/** The offset in `text` of an error's position, which counts characters from 1. */
export function offsetOf(text: string, position: number): number {
  return [...text].slice(0, position - 1).join("").length;
}

interface Props {
  value: string;
  /** Without it, the text is read-only. */
  onChange?: (value: string) => void;
  label: string;
  placeholder?: string;
  /** What completion offers. */
  catalog?: Relation[];
  mark?: Mark;
  /** Called for Ctrl+Enter, and with `true` for Ctrl+Shift+Enter. */
  onRun?: (shifted: boolean) => void;
  numbered?: boolean;
  ref?: Ref<EditorView | null>;
}

const language = new Compartment();
const sheet = new CSSStyleSheet();
sheet.replaceSync(shadowStyles);

export function SqlEditor(props: Props) {
  const { value, catalog, mark, ref } = props;
  const view = useRef<EditorView>(null);
  const latest = useRef(props);
  latest.current = props;

  const attach = useRef((element: HTMLDivElement) => {
    const { value, label, placeholder = "", numbered, onChange } = latest.current;
    const run = (shifted: boolean) => () => {
      latest.current.onRun?.(shifted);
      return latest.current.onRun !== undefined;
    };
    // Only in a shadow root does CodeMirror style itself in a way that the content security policy allows.
    const root = element.shadowRoot ?? element.attachShadow({ mode: "open" });
    if (!root.adoptedStyleSheets.includes(sheet)) root.adoptedStyleSheets.push(sheet);
    const editor = new EditorView({
      root,
      parent: root,
      doc: value,
      extensions: [
        Prec.highest(keymap.of([{ key: "Mod-Enter", run: run(false), shift: run(true) }])),
        basics,
        language.of(sqlSupport([])),
        numbered ? lineNumbers() : [],
        showPlaceholder(placeholder),
        EditorState.readOnly.of(!onChange),
        EditorView.contentAttributes.of({ "aria-label": label }),
        EditorView.updateListener.of(({ docChanged, state }) => {
          const text = docChanged ? state.doc.toString() : latest.current.value;
          if (text !== latest.current.value) latest.current.onChange?.(text);
        }),
      ],
    });
    view.current = editor;
    return () => editor.destroy();
  });
  useImperativeHandle<EditorView | null, EditorView | null>(ref, () => view.current, []);

  useEffect(() => {
    const editor = view.current;
    if (editor && editor.state.doc.toString() !== value) {
      editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert: value } });
    }
  }, [value]);

  useEffect(() => {
    if (catalog) view.current?.dispatch({ effects: language.reconfigure(sqlSupport(catalog)) });
  }, [catalog]);

  const { at, message } = mark ?? {};
  useEffect(() => {
    const editor = view.current;
    if (!editor) return;
    const { state } = editor;
    if (at === undefined || message === undefined) return editor.dispatch(setDiagnostics(state, []));
    const from = Math.min(at, state.doc.length);
    const to = state.wordAt(from)?.to ?? Math.min(from + 1, state.doc.length);
    editor.dispatch(setDiagnostics(state, [{ from, to, message, severity: "error" }]));
  }, [at, message]);

  return <div className={props.onChange ? "sql-editor" : "sql-editor read-only"} ref={attach.current} />;
}
