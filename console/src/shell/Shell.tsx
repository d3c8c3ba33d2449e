import { Activity, House, LayoutDashboard, SquareTerminal, Workflow } from "lucide-react";
import type { ReactNode } from "react";
import { Link } from "./router";
import { LogoutButton, useSession } from "./session";
import { ThemeToggle } from "./theme";
import "./shell.css";

const SECTIONS = [
  { section: "", label: "Overview", icon: House },
  { section: "sql", label: "SQL", icon: SquareTerminal },
  { section: "graph", label: "Graph", icon: Workflow },
  { section: "dashboards", label: "Dashboards", icon: LayoutDashboard },
  { section: "status", label: "Status", icon: Activity },
];

/** The navigation around a page. `current` is the section that the page belongs to. */
export function Shell({ current, children }: { current: string; children: ReactNode }) {
  const { user, version } = useSession();
  return (
    <div className="shell">
      <a className="button skip" href="#page">
        Skip to the page
      </a>
      <header className="top-bar">
        <Link className="brand" href="/">
          <img src="/assets/icon.svg" alt="" width={24} height={24} />
          Millrace
        </Link>
        <nav aria-label="Console">
          {SECTIONS.map(({ section, label, icon: Icon }) => (
            <Link
              key={section}
              className="nav-link"
              href={`/${section}`}
              aria-current={section === current && "page"}
            >
              <Icon />
              {label}
            </Link>
          ))}
        </nav>
        <span className="account" title={`Millrace ${version}`}>
          {user}
        </span>
        <ThemeToggle />
        <LogoutButton />
      </header>
      <main id="page" tabIndex={-1}>
        {children}
      </main>
    </div>
  );
}
