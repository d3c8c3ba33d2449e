// The draft's grid, live, where widgets are selected, moved and resized by pointer or by keyboard.

import { GripHorizontal } from "lucide-react";
import { type KeyboardEvent, useEffect, useId, useMemo, useState } from "react";
import GridLayout, { type Layout, useContainerWidth } from "react-grid-layout";
import type { Widget } from "../api/types";
import { arrange, COLUMNS, GAP, MAX_HEIGHT, type Place, ROW_HEIGHT, settle } from "../dashboard/layout";
import { titleOf } from "../dashboard/options";
import { WidgetCard } from "../dashboard/WidgetCard";
import { isBlank, moved, resized } from "./edits";
import { KINDS } from "./kinds";
import type { Preview } from "./usePreview";

const GRID = { cols: COLUMNS, rowHeight: ROW_HEIGHT, margin: [GAP, GAP], containerPadding: [0, 0] } as const;
const DRAG = { handle: ".grip", enableUserSelectHack: false };
const RESIZE = { enableUserSelectHack: false };
const ARROWS: Record<string, [number, number] | undefined> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, -1],
  ArrowDown: [0, 1],
};

const describe = ({ x, y, w, h }: Place) => `Column ${x + 1}, row ${y + 1}, ${w} wide and ${h} high`;

function Blank({ widget }: { widget: Widget }) {
  const { icon: Icon } = KINDS[widget.kind];
  return (
    <section className="card widget blank">
      <header>
        <h2>{titleOf(widget)}</h2>
      </header>
      <p className="widget-empty">
        <Icon /> Choose its data
      </p>
    </section>
  );
}

interface Props {
  preview: Preview;
  selected?: string;
  onSelect: (name: string) => void;
  /** Selects a widget and goes to its settings. */
  onOpen: (name: string) => void;
  onPlace: (places: Place[]) => void;
  onRemove: (name: string) => void;
}

export function Canvas({ preview, selected, onSelect, onOpen, onPlace, onRemove }: Props) {
  const { widgets } = preview;
  const { width, containerRef, mounted } = useContainerWidth({ measureBeforeMount: true });
  const places = useMemo(() => arrange(widgets).map((place) => ({ ...place, maxH: MAX_HEIGHT })), [widgets]);
  const [announcement, setAnnouncement] = useState("");
  const help = useId();

  useEffect(() => {
    // The grid draws a new widget a moment after it is given one.
    const frame = requestAnimationFrame(() =>
      containerRef.current
        ?.querySelector(".cell.selected:not(:active)")
        ?.scrollIntoView({ block: "nearest" }),
    );
    return () => cancelAnimationFrame(frame);
  }, [selected, announcement, containerRef]);

  const place = (layout: Layout) => {
    const next = settle(layout);
    const outline = (places: Place[]) => places.map((place) => place.i + describe(place)).join();
    if (outline(next) !== outline(places)) onPlace(next);
  };
  const onKeyDown = (event: KeyboardEvent, name: string) => {
    const arrow = ARROWS[event.key];
    if (event.key === "Delete" || event.key === "Backspace") {
      containerRef.current?.focus({ preventScroll: true });
      onRemove(name);
    }
    if (!arrow || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = (event.shiftKey ? resized : moved)(places, name, ...arrow);
    onSelect(name);
    place(next);
    setAnnouncement(
      next
        .filter(({ i }) => i === name)
        .map(describe)
        .join(),
    );
  };

  return (
    <div className="canvas" ref={containerRef} tabIndex={-1}>
      {mounted && (
        <GridLayout
          width={width}
          layout={places}
          gridConfig={GRID}
          dragConfig={DRAG}
          resizeConfig={RESIZE}
          onDragStop={place}
          onResizeStop={place}
        >
          {widgets.map((widget) => (
            <div
              key={widget.name}
              className={widget.name === selected ? "cell selected" : "cell"}
              data-kind={widget.kind}
              data-height={places.find(({ i }) => i === widget.name)?.h}
              onPointerDownCapture={() => onSelect(widget.name)}
            >
              <button
                type="button"
                className="grip"
                aria-label={`Arrange ${titleOf(widget)}`}
                aria-describedby={help}
                aria-pressed={widget.name === selected}
                // A pointer has selected it already, and may be dragging it.
                onClick={({ detail }) => detail === 0 && onOpen(widget.name)}
                onKeyDown={(event) => onKeyDown(event, widget.name)}
              >
                <GripHorizontal />
              </button>
              {isBlank(widget) ? (
                <Blank widget={widget} />
              ) : (
                <WidgetCard
                  widget={widget}
                  result={preview.resultOf(widget.name)}
                  controls={preview.controls}
                />
              )}
            </div>
          ))}
        </GridLayout>
      )}
      <p className="canvas-help" id={help}>
        Drag a widget by its title, and resize it by its corner. Arrow keys move it; with Shift, they resize
        it.
      </p>
      <p className="visually-hidden" role="status">
        {announcement}
      </p>
    </div>
  );
}
