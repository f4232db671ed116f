// `Date` in the zone that the variable TZ names.

import { expect_instants, set_zone } from "vivarium:zones";

const SETTERS = ["FullYear", "Year", "Month", "Date", "Hours", "Minutes", "Seconds", "Milliseconds"];
const NativeDate = Date;
const { getTime } = Date.prototype;

let zone = "UTC";

/** The zone's name, or its rule if TZ gives one in place of a name. */
export const localZone = () => zone;

/** Does something that reads a local clock, after it has looked at this many instants. */
function readingClock(instants, act) {
  expect_instants(instants);
  try {
    return act();
  } finally {
    expect_instants(undefined);
  }
}

/** A zone with one offset has no need of this, so a server in UTC keeps the engine's own `Date`. */
function heedChangesOfOffset() {
  if (globalThis.Date !== NativeDate) return;
  for (const name of SETTERS) {
    const set = NativeDate.prototype[`set${name}`];
    NativeDate.prototype[`set${name}`] = function (...given) {
      const numbers = given.map((value) => +value);
      return readingClock(Number.isNaN(getTime.call(this)) ? 0 : 1, () => set.apply(this, numbers));
    };
  }
  const { parse } = NativeDate;
  NativeDate.parse = (text) => readingClock(0, parse.bind(undefined, `${text}`));
  globalThis.Date = NativeDate.prototype.constructor = new Proxy(NativeDate, {
    construct: (target, given, made) => readingClock(0, () => Reflect.construct(target, given, made)),
  });
}

function useZone(variable) {
  zone = variable?.replace(/^:?(\/.*\/zoneinfo\/)?/, "") || "UTC";
  if (!set_zone(zone === "UTC" ? "UTC0" : zone)) {
    console.error(`TZ is ${JSON.stringify(variable)}, which is no known time zone, so times are in UTC`);
    zone = "UTC";
  }
  if (zone !== "UTC") heedChangesOfOffset();
}

/** Takes up the zone now, and again whenever the server sets the variable, as Node does. */
export function followZone() {
  const change = (variables, name, value) => {
    if (value === undefined) delete variables[name];
    else variables[name] = value;
    if (name === "TZ") useZone(value);
    return true;
  };
  process.env = new Proxy(
    { ...process.env },
    { set: (variables, name, value) => change(variables, name, `${value}`), deleteProperty: change },
  );
  if (process.env.TZ) useZone(process.env.TZ);
}

function zoneName(date, offset) {
  if (zone === "UTC") return "Coordinated Universal Time";
  try {
    const parts = new Intl.DateTimeFormat("en-US", { timeZoneName: "long" }).formatToParts(date);
    return parts.find(({ type }) => type === "timeZoneName").value;
  } catch {
    // A zone that is given as a rule has no name.
    return offset.replace(/\d\d$/, ":$&");
  }
}

/** Node ends a date's text with the name of its zone. */
export function mendDates() {
  for (const name of ["toString", "toTimeString"]) {
    const write = NativeDate.prototype[name];
    NativeDate.prototype[name] = function () {
      const text = write.call(this);
      return Number.isNaN(getTime.call(this)) ? text : `${text} (${zoneName(this, text.slice(-8))})`;
    };
  }
}
