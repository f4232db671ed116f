// `Intl` and `Date`, in named zones and in the one that TZ names.

const [winter, summer] = [new Date("2026-01-02T03:04:05Z"), new Date("2026-07-02T15:04:05Z")];

export const local = {
  zone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  texts: [winter, summer].flatMap((date) => [date.toString(), date.toLocaleString(), date.toLocaleDateString("de")]),
  offsets: [winter.getTimezoneOffset(), summer.getTimezoneOffset()],
  // The clocks of New York skip the first of these, and show the second twice.
  readings: [new Date(2026, 2, 8, 2, 30), new Date(2026, 10, 1, 1, 30), new Date("2026-07-02T12:00")],
};

export const named = [
  summer.toLocaleString("en-GB", { timeZone: "Asia/Tokyo" }),
  summer.toLocaleString("de-DE", { timeZone: "Europe/Berlin", dateStyle: "long", timeStyle: "short" }),
  summer.toLocaleTimeString("en-US", { timeZone: "America/Los_Angeles", timeZoneName: "short" }),
  summer.toLocaleString("sv-SE", { timeZone: "Asia/Kathmandu" }),
  summer.toLocaleDateString("en-CA", { timeZone: "Pacific/Auckland" }),
  new Intl.DateTimeFormat("en-US", { timeZone: "Europe/Oslo", hour: "2-digit", hourCycle: "h23" }).formatToParts(
    winter,
  ),
];

export const unknown = await (async () => winter.toLocaleString("en", { timeZone: "Mars/Olympus" }))().catch(
  (error) => error.name,
);

export const numbers = [
  (1234567.891).toLocaleString(),
  (1234.5).toLocaleString("de-DE", { style: "currency", currency: "EUR" }),
  new Intl.NumberFormat("en", { notation: "compact" }).format(1_250_000),
];

export const words = [
  new Intl.RelativeTimeFormat("en", { numeric: "auto" }).format(-1, "day"),
  new Intl.ListFormat("fr").format(["a", "b", "c"]),
  new Intl.PluralRules("pl").select(3),
  ["Zoë", "ada", "Ärger", "zoe"].sort((a, b) => a.localeCompare(b)),
  ["a10", "a9"].sort(new Intl.Collator("en", { numeric: true }).compare),
  Array.from(new Intl.Segmenter().segment("é🇳🇴"), ({ segment }) => segment),
];
