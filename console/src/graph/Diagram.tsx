import { graphlib, layout } from "@dagrejs/dagre";
import { Maximize, Minus, Plus } from "lucide-react";
import { type PointerEvent, type ReactNode, useLayoutEffect, useMemo, useRef, useState } from "react";
import { IconButton } from "../ui";

export interface Box {
  id: string;
  width: number;
  height: number;
  content: ReactNode;
}

export interface Arrow {
  from: string;
  to: string;
  className?: string;
}

interface Point {
  x: number;
  y: number;
}

interface Shape {
  boxes: [width: number, height: number][];
  arrows: [from: number, to: number][];
  downward: boolean;
}

const MARGIN = 28;
const HEAD = 7;
const ZOOM = { least: 0.25, leastFitted: 0.7, most: 1.5, step: 1.25 };

/** A smooth path through `points` that leaves and reaches each one in the diagram's direction. */
function curve(points: Point[], downward: boolean): string {
  return points
    .map(({ x, y }, index) => {
      const last = points[index - 1];
      if (!last) return `M${x},${y}`;
      const [midX, midY] = [(last.x + x) / 2, (last.y + y) / 2];
      return `C${downward ? `${last.x},${midY} ${x},${midY}` : `${midX},${last.y} ${midX},${y}`} ${x},${y}`;
    })
    .join("");
}

function arrange({ boxes, arrows, downward }: Shape) {
  const graph = new graphlib.Graph();
  const rankdir = downward ? "TB" : "LR";
  graph.setGraph({ rankdir, nodesep: 20, ranksep: downward ? 32 : 64, marginx: MARGIN, marginy: MARGIN });
  boxes.forEach(([width, height], index) => graph.setNode(String(index), { width, height }));
  arrows.forEach(([from, to]) => graph.setEdge(String(from), String(to), {}));
  layout(graph);

  const placed = (index: number) => graph.node(String(index)) as Point & { width: number; height: number };
  const side = (index: number, sign: number) => {
    const { x, y, width, height } = placed(index);
    return downward ? { x, y: y + (sign * height) / 2 } : { x: x + (sign * width) / 2, y };
  };
  const paths = arrows.map(([from, to]) => {
    // The layout has a point in each rank that an arrow passes, and one between ranks. A lane spans each such rank.
    const { points } = graph.edge(String(from), String(to)) as { points: Point[] };
    const reach = (downward ? placed(from).height : placed(from).width) / 2;
    const lanes = points
      .slice(1, -1)
      .filter((_, index) => index % 2 === 1)
      .flatMap(({ x, y }) =>
        [-reach, reach].map((step) => (downward ? { x, y: y + step } : { x: x + step, y })),
      );
    const tip = side(to, -1);
    const neck = downward ? { ...tip, y: tip.y - HEAD } : { ...tip, x: tip.x - HEAD };
    const barbs = downward ? `l-4,-${HEAD}h8` : `l-${HEAD},-4v8`;
    return { line: curve([side(from, 1), ...lanes, neck], downward), head: `M${tip.x},${tip.y}${barbs}z` };
  });
  const corners = boxes.map(([width, height], index) => {
    const { x, y } = placed(index);
    return { left: x - width / 2, top: y - height / 2 };
  });
  const { width, height } = graph.graph() as { width: number; height: number };
  return { width, height, corners, paths };
}

interface Props {
  label: string;
  boxes: Box[];
  arrows: Arrow[];
  downward?: boolean;
  /** The box to keep in sight. */
  current?: string;
}

/** Boxes and arrows that can be scrolled, dragged and zoomed. They move only when the graph's shape changes. */
export function Diagram({ label, boxes, arrows, downward = false, current }: Props) {
  const indexes = new Map(boxes.map(({ id }, index) => [id, index]));
  const shape = JSON.stringify({
    boxes: boxes.map(({ width, height }) => [width, height]),
    arrows: arrows.map(({ from, to }) => [indexes.get(from), indexes.get(to)]),
    downward,
  });
  const { width, height, corners, paths } = useMemo(() => arrange(JSON.parse(shape) as Shape), [shape]);

  const viewport = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState({ width: 0, height: 0 });
  const [chosenZoom, setZoom] = useState<number>();
  const fitting = Math.min(1, room.width / width, room.height / height);
  const zoom = chosenZoom ?? Math.max(ZOOM.leastFitted, downward ? Math.min(1, room.width / width) : fitting);
  const zoomTo = (zoom: number) => setZoom(Math.min(ZOOM.most, Math.max(ZOOM.least, zoom)));

  useLayoutEffect(() => {
    const element = viewport.current;
    if (!element) return;
    const measure = () => setRoom({ width: element.offsetWidth - 1, height: element.offsetHeight - 1 });
    const observer = new ResizeObserver(measure);
    measure();
    observer.observe(element, { box: "border-box" });
    return () => observer.disconnect();
  }, []);

  useLayoutEffect(() => {
    const element = viewport.current;
    if (element && downward) element.scrollLeft = (element.scrollWidth - element.clientWidth) / 2;
  }, [downward, width, room.width]);

  useLayoutEffect(() => {
    viewport.current?.querySelector(".current")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }, [current, room, corners]);

  const grab = ({ currentTarget, target, pointerType, pointerId, button }: PointerEvent) => {
    const onBackground = target !== currentTarget && !(target as Element).closest(".diagram-box");
    if (pointerType === "mouse" && button === 0 && onBackground) currentTarget.setPointerCapture(pointerId);
  };
  const drag = ({ currentTarget, pointerId, movementX, movementY }: PointerEvent) => {
    if (currentTarget.hasPointerCapture(pointerId)) currentTarget.scrollBy(-movementX, -movementY);
  };
  // Plain arrows go under those that stand out.
  const layered = arrows
    .map(({ className }, index) => ({ className, index }))
    .sort((a, b) => Number(Boolean(a.className)) - Number(Boolean(b.className)));
  // The keyboard visits the boxes in the direction of flow.
  const order = corners
    .map((corner, index) => ({ ...corner, index }))
    .sort((a, b) => (downward ? a.top - b.top || a.left - b.left : a.left - b.left || a.top - b.top));

  return (
    <section className="diagram" aria-label={label}>
      <div ref={viewport} className="diagram-viewport" tabIndex={0} onPointerDown={grab} onPointerMove={drag}>
        <div className="diagram-extent" style={{ width: width * zoom, height: height * zoom }}>
          <div className="diagram-canvas" style={{ width, height, scale: zoom }}>
            <svg width={width} height={height} aria-hidden>
              {layered.map(({ className, index }) => (
                <g key={index} className={className}>
                  <path className="line" d={paths[index]?.line} />
                  <path d={paths[index]?.head} />
                </g>
              ))}
            </svg>
            {order.map(({ left, top, index }) => {
              const { id, width, height, content } = boxes[index]!;
              const className = id === current ? "diagram-box current" : "diagram-box";
              return (
                <div key={id} className={className} style={{ left, top, width, height }}>
                  {content}
                </div>
              );
            })}
          </div>
        </div>
      </div>
      <div className="card zoom">
        <IconButton icon={Minus} label="Zoom out" onClick={() => zoomTo(zoom / ZOOM.step)} />
        <IconButton icon={Plus} label="Zoom in" onClick={() => zoomTo(zoom * ZOOM.step)} />
        <IconButton icon={Maximize} label="Fit to the window" onClick={() => zoomTo(fitting)} />
      </div>
    </section>
  );
}
