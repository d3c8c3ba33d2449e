import {
  ArrowRightFromLine,
  Eye,
  Layers,
  LayoutDashboard,
  ListOrdered,
  type LucideIcon,
  RadioTower,
  SquareFunction,
  Table2,
  Zap,
} from "lucide-react";

const KINDS: Record<string, [LucideIcon, number]> = {
  source: [RadioTower, 1],
  table: [Table2, 6],
  view: [Eye, 8],
  "materialized view": [Layers, 3],
  index: [ListOrdered, 8],
  sink: [ArrowRightFromLine, 2],
  trigger: [Zap, 7],
  dashboard: [LayoutDashboard, 5],
};

/** The icon of a kind of relation, in that kind's colour. */
export function KindIcon({ kind }: { kind: string }) {
  const [Icon, series] = KINDS[kind] ?? [SquareFunction, 8];
  return <Icon style={{ color: `var(--series-${series})` }} />;
}
