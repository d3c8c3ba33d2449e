import "./theme.css";
import { Compass } from "lucide-react";
import { createRoot } from "react-dom/client";
import { Boundary } from "./shell/Boundary";
import { Link, useLocation } from "./shell/router";
import { SessionGate } from "./shell/session";
import { Shell } from "./shell/Shell";
import { Empty } from "./ui";
// Pages come last, so that their styles override the shared ones.
import { DashboardList } from "./dashboard/DashboardList";
import { DashboardPage } from "./dashboard/DashboardPage";
import { DesignerPage } from "./designer/DesignerPage";
import { GraphPage } from "./graph/GraphPage";
import { OperatorsPage } from "./graph/OperatorsPage";
import { SqlPage } from "./sql/SqlPage";
import { OverviewPage } from "./status/OverviewPage";
import { StatusPage } from "./status/StatusPage";

function Page({ section, name }: { section: string; name?: string }) {
  switch (section) {
    case "":
      return <OverviewPage />;
    case "sql":
      return <SqlPage />;
    case "graph":
      return name === undefined ? <GraphPage /> : <OperatorsPage name={name} />;
    case "status":
      return <StatusPage path={name} />;
    case "dashboards":
      return <DashboardList />;
    case "design":
      return <DesignerPage name={name} />;
    default:
      return (
        <Empty
          icon={Compass}
          title="There is no page here"
          action={<Link href="/">Go to the overview</Link>}
        />
      );
  }
}

function App() {
  const [section = "", name] = useLocation().segments;
  if (section === "d" && name !== undefined) {
    return (
      <Boundary key={name}>
        <DashboardPage name={name} />
      </Boundary>
    );
  }
  return (
    <Shell current={section === "design" ? "dashboards" : section}>
      <Boundary key={section}>
        <Page section={section} name={name} />
      </Boundary>
    </Shell>
  );
}

createRoot(document.getElementById("root")!).render(
  <SessionGate>
    <App />
  </SessionGate>,
);
