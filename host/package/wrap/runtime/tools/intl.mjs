// Packs FormatJS's classes, and its data for the commonest locales, as `js/intl/locales.js` reads them.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { brotliCompressSync, constants } from "node:zlib";

/** Each locale adds about 30 KB to every wrapped server's file. */
const LOCALES = `
  ar cs da de de-AT de-CH el en en-AU en-CA en-GB en-IE en-IN en-NZ en-SG en-ZA es es-419 es-AR es-MX es-US fi fr fr-BE
  fr-CA fr-CH he hi hu id it ja ko nb nl nl-BE no pl pt pt-PT ro ru sv tr uk vi zh zh-Hans zh-Hant zh-Hant-HK
`
  .trim()
  .split(/\s+/);
const FORMATTERS = ["DateTimeFormat", "ListFormat", "NumberFormat", "PluralRules", "RelativeTimeFormat"];
const OTHERS = ["Locale", "getCanonicalLocales", "supportedValuesOf"];
/** Several classes import this, and it is large. */
const MATCHER = "localematcher";

const folderOf = (name) => join("node_modules/@formatjs", `intl-${name.toLowerCase()}`);

function compress(text) {
  const params = { [constants.BROTLI_PARAM_QUALITY]: 9, [constants.BROTLI_PARAM_LGWIN]: 18 };
  return brotliCompressSync(text, { params });
}

/** A script whose value is a function from the loader of the other libraries to this one. */
async function library(esbuild, name) {
  const built = await esbuild.build({
    entryPoints: [join(folderOf(name), "index.js")],
    external: [`@formatjs/intl-${MATCHER}`],
    bundle: true,
    minify: true,
    format: "cjs",
    write: false,
  });
  const exported = name === MATCHER ? "module.exports" : `module.exports.${name} ?? module.exports.default`;
  const prelude = `const module = {}, require = () => library("${MATCHER}");`;
  return `((library) => {${prelude}${built.outputFiles[0].text};return ${exported};})`;
}

/** FormatJS's data files are scripts that end by registering one value. This is a script for that value alone. */
function data(name, locale) {
  const folder = join(folderOf(name), "locale-data");
  const names = readdirSync(folder);
  // Rules for plurals belong to a language.
  const file = [`${locale}.js`, `${locale.split("-")[0]}.js`].find((candidate) => names.includes(candidate));
  const register = `const Intl = { ${name}: { __addLocaleData: (data) => (value = data) } };`;
  return `(() => {let value;${register}${readFileSync(join(folder, file), "utf8")};return value;})()`;
}

function zones() {
  const script = readFileSync(join(folderOf("DateTimeFormat"), "add-all-tz.js"), "utf8");
  return JSON.stringify(JSON.parse(script.slice(script.indexOf("({") + 1, script.lastIndexOf("})") + 1)));
}

export async function intl(esbuild) {
  const files = readdirSync(join(folderOf("DateTimeFormat"), "locale-data"));
  const all = files.filter((file) => file.endsWith(".js")).map((file) => file.slice(0, -".js".length));
  const texts = { catalogue: JSON.stringify({ all, here: LOCALES }), zones: zones() };
  for (const name of [...FORMATTERS, ...OTHERS, MATCHER]) texts[name] = await library(esbuild, name);
  for (const name of FORMATTERS) for (const locale of LOCALES) texts[`${name}/${locale}`] = data(name, locale);
  return Object.entries(texts).map(([name, text]) => [`intl/${name}`, compress(text)]);
}
