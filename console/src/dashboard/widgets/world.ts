// The world's countries, projected once, and the spellings by which a query may name them.

import { geoEqualEarth, geoPath } from "d3-geo";
import type { FeatureCollection, Geometry } from "geojson";
import isoCodes from "i18n-iso-countries/codes.json";
import isoNames from "i18n-iso-countries/langs/en.json";
import { feature } from "topojson-client";
import type { GeometryCollection, Topology } from "topojson-specification";
import atlas from "world-atlas/countries-110m.json";
// Longitude and latitude of the countries that are too small for the atlas, from its 1:50m edition.
import smallCountries from "./small-countries.json";

export const WORLD_WIDTH = 960;
export const WORLD_HEIGHT = 420;

export type Point = [x: number, y: number];

export interface Country {
  /** The ISO alpha-2 code, or the name of a territory that has none. */
  code: string;
  name: string;
  /** An SVG path. */
  outline: string;
  /** Drawn as a dot, and only when it has a value. */
  small: boolean;
}

export interface World {
  countries: Country[];
  find: (spelling: string) => Country | undefined;
  project: (longitude: number, latitude: number) => Point | null;
}

const ANTARCTICA = "010";
const DOT_RADIUS = 4;

/** Makes `Côte d’Ivoire` and `cote d'ivoire` one key. */
function fold(spelling: string): string {
  return spelling
    .normalize("NFD")
    .toLowerCase()
    .replace(/&/g, "and")
    .replace(/[^a-z0-9]/g, "");
}

function build(): World {
  const topology = atlas as unknown as Topology<{ countries: GeometryCollection<{ name: string }> }>;
  const features = feature(topology, topology.objects.countries).features.filter(
    ({ id }) => id !== ANTARCTICA,
  );
  const land: FeatureCollection<Geometry> = { type: "FeatureCollection", features };
  const projection = geoEqualEarth().rotate([-11, 0]).fitSize([WORLD_WIDTH, WORLD_HEIGHT], land);
  const path = geoPath(projection).digits(1).pointRadius(DOT_RADIUS);
  const displayNames = new Intl.DisplayNames("en", { type: "region" });
  const aliases: Record<string, string | string[] | undefined> = isoNames.countries;

  const countries: Country[] = [];
  const bySpelling = new Map<string, Country>();
  const add = (iso: string[] | undefined, atlasName: string, outline: string | null, small: boolean) => {
    const code = iso?.[0];
    const name = (code && displayNames.of(code)) ?? atlasName;
    const country = { code: code ?? atlasName, name, outline: outline ?? "", small };
    countries.push(country);
    for (const spelling of [
      ...(iso?.slice(0, 3) ?? []),
      name,
      atlasName,
      aliases[country.code] ?? [],
    ].flat()) {
      if (!bySpelling.has(fold(spelling))) bySpelling.set(fold(spelling), country);
    }
  };
  for (const shape of features) {
    const { name } = shape.properties;
    const iso = isoCodes.find(([alpha2, , numeric]) =>
      name === "Kosovo" ? alpha2 === "XK" : numeric === shape.id,
    );
    add(iso, name, path(shape), false);
  }
  for (const [code, coordinates] of Object.entries(smallCountries)) {
    const iso = isoCodes.find(([alpha2]) => alpha2 === code);
    add(iso, code, path({ type: "Point", coordinates }), true);
  }

  return {
    countries,
    find: (spelling) => bySpelling.get(fold(/^\d+$/.test(spelling) ? spelling.padStart(3, "0") : spelling)),
    project: (longitude, latitude) =>
      Math.abs(longitude) <= 180 && Math.abs(latitude) <= 90 ? projection([longitude, latitude]) : null,
  };
}

let built: World | undefined;

export function world(): World {
  return (built ??= build());
}
