// `Intl`, and the methods that use it. The formatters are FormatJS's, and each is loaded when it is first used.

import { comparison } from "vivarium:collation";

import { localZone } from "../time.js";
import { choose, defaultLocale, library, provide } from "./locales.js";

/** Each formatter, and the class that must be loaded before it, since FormatJS calls no getter to find that. */
const FORMATTERS = {
  DateTimeFormat: "NumberFormat",
  ListFormat: "Locale",
  NumberFormat: "PluralRules",
  PluralRules: "Locale",
  RelativeTimeFormat: "NumberFormat",
};
const MAX_REMEMBERED = 100;
const DATE = ["weekday", "year", "month", "day"];
const TIME = ["dayPeriod", "hour", "minute", "second", "fractionalSecondDigits"];
const DATE_DEFAULTS = { year: "numeric", month: "numeric", day: "numeric" };
const TIME_DEFAULTS = { hour: "numeric", minute: "numeric", second: "numeric" };
const SENSITIVITIES = ["base", "accent", "case", "variant"];

const hidden = (value) => ({ value, writable: true, configurable: true });

function define(object, members) {
  for (const [name, value] of Object.entries(members)) Object.defineProperty(object, name, hidden(value));
}

/** FormatJS looks for a class as it loads that very class, and must then find none. */
function defineLazily(name, make) {
  const set = (value) => Object.defineProperty(Intl, name, hidden(value));
  function get() {
    set(undefined);
    return set(make())[name];
  }
  Object.defineProperty(Intl, name, { get, set, configurable: true });
}

/** FormatJS would use the Gregorian calendar in place of one that it lacks. */
function withZone(locale, options) {
  const calendar = options?.calendar ?? /-u-(?:.*-)?ca-(\w+)/.exec(locale)?.[1] ?? "gregory";
  if (!["gregory", "iso8601"].includes(calendar)) {
    throw new RangeError(`The sandbox's Intl has no data for the calendar ${calendar}`);
  }
  const timeZone = options?.timeZone ?? localZone();
  if (timeZone !== "UTC") provide("zones");
  return Object.create(options ?? null, { timeZone: { value: timeZone } });
}

/** Node writes a plain space where CLDR has a narrow one, since programs parse these texts. */
function widenSpaces(prototype) {
  const { get } = Object.getOwnPropertyDescriptor(prototype, "format");
  Object.defineProperty(prototype, "format", {
    get() {
      const format = get.call(this);
      return (date) => format(date).replaceAll("\u202f", " ");
    },
  });
}

function formatter(name) {
  void Intl[FORMATTERS[name]];
  const Class = library(name);
  if (name === "DateTimeFormat") widenSpaces(Class.prototype);
  function prepare(locales, options) {
    const locale = choose(locales);
    provide(name, locale);
    return [locale, name === "DateTimeFormat" ? withZone(locale, options) : options];
  }
  const { supportedLocalesOf } = Class;
  Class.supportedLocalesOf = (locales, options) => {
    for (const locale of Intl.getCanonicalLocales(locales)) provide(name, locale);
    return supportedLocalesOf(locales, options);
  };
  const Public = new Proxy(Class, {
    construct: (_, given, made) => Reflect.construct(Class, prepare(...given), made),
    apply: (_, self, given) => Class.apply(self, prepare(...given)),
  });
  return (Class.prototype.constructor = Public);
}

class Collation {
  #options;
  #compare;

  constructor(locales, options) {
    const locale = locales === undefined ? defaultLocale() : (Intl.getCanonicalLocales(locales)[0] ?? defaultLocale());
    const keyword = (key) => new RegExp(`-u-(?:.*-)?${key}(?:-(\\w{3,})|\\b)`).exec(locale);
    const {
      usage = "sort",
      sensitivity = "variant",
      ignorePunctuation = false,
      collation = keyword("co")?.[1] ?? "default",
      numeric = keyword("kn") !== null && keyword("kn")[1] !== "false",
      caseFirst = keyword("kf")?.[1] ?? "false",
    } = options ?? {};
    if (!SENSITIVITIES.includes(sensitivity)) {
      throw new RangeError(`Value ${sensitivity} out of range for Intl.Collator options property sensitivity`);
    }
    this.#options = { locale, usage, sensitivity, ignorePunctuation, collation, numeric, caseFirst };
    const keywords = `${collation === "default" ? "" : `-co-${collation}`}-kn-${Boolean(numeric)}`;
    const tag = `${locale.replace(/-\w-.*/, "")}-u${keywords}${caseFirst === "false" ? "" : `-kf-${caseFirst}`}`;
    this.#compare = comparison(tag, sensitivity, Boolean(ignorePunctuation));
  }

  get compare() {
    return this.#compare;
  }

  resolvedOptions() {
    return { ...this.#options };
  }

  static supportedLocalesOf(locales) {
    return Intl.getCanonicalLocales(locales);
  }
}

const remembered = new Map();

/** Making a formatter takes far longer than using one, and the methods of dates and numbers are called in loops. */
function shared(name, locales, options) {
  const key = `${name} ${localZone()} ${locales} ${JSON.stringify(options)}`;
  if (remembered.size === MAX_REMEMBERED) remembered.clear();
  if (!remembered.has(key)) remembered.set(key, new Intl[name](locales, options));
  return remembered.get(key);
}

/** A method of dates, which shows the `defaults` unless the options name one of its `fields`. */
function dateMethod(fields, defaults) {
  return function (locales, options) {
    if (Number.isNaN(this.getTime())) return "Invalid Date";
    const isNamed = [...fields, "dateStyle", "timeStyle"].some((field) => options?.[field] !== undefined);
    const given = Object.entries(options ?? {}).filter(([, value]) => value !== undefined);
    return shared("DateTimeFormat", locales, { ...(!isNamed && defaults), ...Object.fromEntries(given) }).format(this);
  };
}

function formatNumber(locales, options) {
  return shared("NumberFormat", locales, options).format(this.valueOf());
}

function supportedValuesOf(key) {
  return library("supportedValuesOf")(key);
}

export function installIntl() {
  // The skeleton's other classes know only English, whatever locale they are given.
  const { Segmenter } = Intl;
  define(globalThis, { Intl: Object.defineProperty({}, Symbol.toStringTag, { value: "Intl" }) });
  const Collator = new Proxy(Collation, { apply: (_, __, [locales, options]) => new Collation(locales, options) });
  const getCanonicalLocales = (locales) => library("getCanonicalLocales")(locales);
  define(Intl, { Collator, Segmenter, getCanonicalLocales, supportedValuesOf });
  defineLazily("Locale", () => library("Locale"));
  for (const name in FORMATTERS) defineLazily(name, () => formatter(name));

  define(Date.prototype, {
    toLocaleString: dateMethod([...DATE, ...TIME], { ...DATE_DEFAULTS, ...TIME_DEFAULTS }),
    toLocaleDateString: dateMethod(DATE, DATE_DEFAULTS),
    toLocaleTimeString: dateMethod(TIME, TIME_DEFAULTS),
  });
  for (const Type of [Number, BigInt]) define(Type.prototype, { toLocaleString: formatNumber });
  let usual;
  define(String.prototype, {
    localeCompare(other, locales, options) {
      const isUsual = locales === undefined && options === undefined;
      return (isUsual ? (usual ??= new Collation()) : shared("Collator", locales, options)).compare(this, other);
    },
  });
  define(Array.prototype, {
    toLocaleString(locales, options) {
      return Array.from(this, (item) => item?.toLocaleString(locales, options) ?? "").join();
    },
  });
}
