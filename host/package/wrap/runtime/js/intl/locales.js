// Finds and loads FormatJS's classes and data, which `tools/intl.mjs` has packed.

import { evaluate, resource } from "vivarium:host";

const libraries = new Map();
const provided = new Set();
/** The names of all CLDR's locales, and of those whose data is here. */
let catalogue;

const unpack = (name) => globalThis.require("node:zlib").brotliDecompressSync(resource(`intl/${name}`));

/** The libraries get the ones that they import from here too. */
export function library(name) {
  if (!libraries.has(name)) libraries.set(name, evaluate(`Intl.${name}`, unpack(name))(library));
  return libraries.get(name);
}

/** The locale of the server's variables, as under Node. */
export function defaultLocale() {
  const { LC_ALL, LC_MESSAGES, LANG } = process.env;
  return (
    /^[a-z]{2,3}(_[A-Z]{2})?(?=$|[.@])/.exec(LC_ALL || LC_MESSAGES || LANG || "")?.[0].replace("_", "-") ?? "en-US"
  );
}

/** The locale of CLDR's that serves a tag, if its language has any. */
function nearest(tag) {
  catalogue ??= JSON.parse(unpack("catalogue").toString());
  const base = tag.replace(/-\w-.*/, "");
  if (base === "en-US") return "en";
  if (catalogue.all.includes(base)) return base;
  const { language, script, region } = new Intl.Locale(base).maximize();
  const names = [`${language}-${script}-${region}`, `${language}-${region}`, `${language}-${script}`, language];
  return names.find((name) => catalogue.all.includes(name));
}

function isHere(tag) {
  const name = nearest(tag);
  return catalogue.here.includes(name);
}

/** The first of these locales whose data is here. Using another in place of a real one would give wrong text. */
export function choose(locales) {
  // The usual tag needs no parser, which is large.
  const asked = locales === "en-US" ? [locales] : locales === undefined ? [] : Intl.getCanonicalLocales(locales);
  const real = asked.some(nearest) ? asked.filter(nearest) : [defaultLocale()];
  const chosen = real.find(isHere);
  if (!chosen) throw new RangeError(`The sandbox's Intl has no data for the locale ${real[0]}`);
  return chosen;
}

/** Gives a class its data for a locale, under the very tag that was asked for. */
export function provide(name, tag) {
  const locale = tag?.replace(/-\w-.*/, "");
  if (provided.has(`${name} ${locale}`)) return;
  if (name === "zones") {
    library("DateTimeFormat").__addTZData(JSON.parse(unpack("zones").toString()));
  } else {
    if (!isHere(locale)) return;
    library(name).__addLocaleData({ ...evaluate(name, unpack(`${name}/${nearest(locale)}`)), locale });
  }
  provided.add(`${name} ${locale}`);
}
