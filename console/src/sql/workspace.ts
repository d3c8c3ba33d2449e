// The editor's text and history, which this browser keeps for each login.
import { useCallback, useState } from "react";
import { recall, remember } from "../lib/storage";
import { navigate } from "../shell/router";
import { useSession } from "../shell/session";

export interface HistoryEntry {
  sql: string;
  at: number;
  failed: boolean;
}

const HISTORY_ENTRIES = 100;
const LONGEST_ENTRY = 20_000;
/** Text that may hold a credential is never stored. */
const SECRET = /password|secret|jaas|:\/\/[^\s/]*:[^\s/]*@/i;

/** The text of each login's editor, which outlasts the page even when it cannot be stored. */
const drafts = new Map<string, string>();

export function useWorkspace() {
  const { user } = useSession();
  const [text, setText] = useState(() => drafts.get(user) ?? recall(`draft.${user}`, ""));
  const [history, setHistory] = useState(() => recall<HistoryEntry[]>(`history.${user}`, []));

  const write = (text: string) => {
    setText(text);
    drafts.set(user, text);
    remember(`draft.${user}`, SECRET.test(text) ? "" : text);
  };
  const keep = useCallback(
    (entries: HistoryEntry[]) => {
      setHistory(entries);
      remember(`history.${user}`, entries);
    },
    [user],
  );
  const record = useCallback(
    (text: string, failed: boolean) => {
      const sql = text.trim();
      if (sql === "" || sql.length > LONGEST_ENTRY || SECRET.test(sql)) return;
      const others = recall<HistoryEntry[]>(`history.${user}`, []).filter((entry) => entry.sql !== sql);
      keep([{ sql, at: Date.now(), failed }, ...others].slice(0, HISTORY_ENTRIES));
    },
    [user, keep],
  );
  return { text, write, history, record, clearHistory: () => keep([]) };
}

export interface Handover {
  sql: string;
  live: boolean;
}

// This is not in the address, so that no link from elsewhere can run anything.
let handover: Handover | undefined;

/** Goes to the editor with `sql` added to its text, and follows it if it is `live`. */
export function openInEditor(sql: string, { live = false } = {}): void {
  handover = { sql, live };
  navigate("/sql");
}

export function takeHandover(): Handover | undefined {
  const taken = handover;
  handover = undefined;
  return taken;
}
