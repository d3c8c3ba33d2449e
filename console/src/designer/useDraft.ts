import { useState } from "react";
import type { Definition } from "../api/types";

const UNDO_STEPS = 200;

/** Changes in a row with the same `topic`, such as the letters of a title, are undone together. */
export type Change = (next: Definition, topic?: string) => void;

interface History {
  past: Definition[];
  draft: Definition;
  future: Definition[];
  topic?: string;
}

/** The definition being edited, with undo and redo, which are absent when there is nothing to do. */
export function useDraft(initial: Definition) {
  const [{ past, draft, future }, setHistory] = useState<History>({ past: [], draft: initial, future: [] });
  const change: Change = (next, topic) =>
    setHistory((last) => ({
      past:
        topic !== undefined && topic === last.topic
          ? last.past
          : [...last.past, last.draft].slice(-UNDO_STEPS),
      draft: next,
      future: [],
      topic,
    }));
  const [previous, next] = [past.at(-1), future[0]];
  return {
    draft,
    change,
    undo:
      previous &&
      (() => setHistory({ past: past.slice(0, -1), draft: previous, future: [draft, ...future] })),
    redo: next && (() => setHistory({ past: [...past, draft], draft: next, future: future.slice(1) })),
  };
}
