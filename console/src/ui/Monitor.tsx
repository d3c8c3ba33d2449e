import { Lock } from "lucide-react";
import type { ReactNode } from "react";
import { Empty, ErrorNote, Loading } from ".";
import type { Loaded } from "../api/useLoad";
import { Link } from "../shell/router";

export const NO_PRIVILEGE = "42501";

/** Shows what was polled from the system relations, or why there is nothing. Old figures stay, under a warning. */
export function Monitor<T>({ loaded, children }: { loaded: Loaded<T>; children: (data: T) => ReactNode }) {
  const { data, error } = loaded;
  if (error?.sqlstate === NO_PRIVILEGE) {
    return (
      <Empty
        icon={Lock}
        title="This login cannot see that"
        action={<Link href="/dashboards">Open a dashboard</Link>}
      >
        The server said: {error.message}. An administrator can grant SELECT on the system relations.
      </Empty>
    );
  }
  const stale = {
    message: error?.message ?? "",
    hint: "Trying again. These figures are the last that were read.",
  };
  return (
    <>
      {error && (
        <div className="monitor-note">
          {data === undefined ? <ErrorNote error={error} /> : <ErrorNote tone="warn" error={stale} />}
        </div>
      )}
      {data === undefined ? !error && <Loading /> : children(data)}
    </>
  );
}
