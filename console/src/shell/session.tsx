import { LogOut } from "lucide-react";
import { createContext, type FormEvent, type ReactNode, use, useEffect, useState } from "react";
import { ApiError, LOGIN_NEEDED, request, send, toSqlError } from "../api/client";
import type { Session, SqlError } from "../api/types";
import { Button, ErrorNote, Field, IconButton, Loading } from "../ui";
import { navigate, useLocation, useTitle } from "./router";

const RETRY_MS = 2000;
const SessionContext = createContext<Session | null>(null);

export function useSession(): Session {
  const session = use(SessionContext);
  if (!session) throw new Error("useSession needs a SessionGate above it");
  return session;
}

/** Shows its children to a client that the server accepts, and the login form to any other. */
export function SessionGate({ children }: { children: ReactNode }) {
  const [session, setSession] = useState<Session | "login">();
  const [error, setError] = useState<SqlError>();
  const atLogin = useLocation().segments[0] === "login";

  useEffect(() => {
    const ask = () => setSession("login");
    let retry: number | undefined;
    const load = () =>
      request<Session>("/api/session").then(setSession, (thrown: unknown) => {
        if (thrown instanceof ApiError && thrown.status === 401) return;
        setError(toSqlError(thrown));
        retry = window.setTimeout(load, RETRY_MS);
      });
    addEventListener(LOGIN_NEEDED, ask);
    void load();
    return () => {
      removeEventListener(LOGIN_NEEDED, ask);
      clearTimeout(retry);
    };
  }, []);

  if (session === "login" || atLogin) {
    const enter = (session: Session) => {
      setSession(session);
      if (atLogin) navigate("/", { replace: true });
    };
    return <Login onLogin={enter} />;
  }
  if (!session) return <main className="gate">{error ? <ErrorNote error={error} /> : <Loading />}</main>;
  return <SessionContext value={session}>{children}</SessionContext>;
}

function Login({ onLogin }: { onLogin: (session: Session) => void }) {
  const [error, setError] = useState<SqlError>();
  const [busy, setBusy] = useState(false);
  useTitle("Log in");
  const submit = (event: FormEvent<HTMLFormElement>) => {
    event.preventDefault();
    setBusy(true);
    void request<Session>("/api/login", Object.fromEntries(new FormData(event.currentTarget)))
      .then(onLogin, (thrown: unknown) => setError(toSqlError(thrown)))
      .finally(() => setBusy(false));
  };
  return (
    <main className="gate">
      <form className="card login" onSubmit={submit}>
        <img src="/assets/icon.svg" alt="" width={40} height={40} />
        <h1>Log in to Millrace</h1>
        <Field label="User">
          <input name="user" autoComplete="username" autoCapitalize="none" required autoFocus />
        </Field>
        <Field label="Password">
          <input name="password" type="password" autoComplete="current-password" />
        </Field>
        {error && <ErrorNote error={error} />}
        <Button type="submit" variant="primary" busy={busy}>
          Log in
        </Button>
      </form>
    </main>
  );
}

/** Shows only if there is a login to end. */
export function LogoutButton() {
  const { user, password_required } = useSession();
  if (!password_required && user === "millrace") return null;
  const logOut = () => void send("/api/logout", {}).finally(() => location.reload());
  return <IconButton icon={LogOut} label={`Log out ${user}`} onClick={logOut} />;
}
