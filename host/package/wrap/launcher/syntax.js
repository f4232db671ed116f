// Rewrites a module as a script, since the engine's own loader knows neither our files nor our built-in modules.
// Every edit keeps the lines where they were, for stack traces.

const MAY_IMPORT = /(?:^|await|return|[=>(,;{?:])\s*import\s*\(/m;
/** Code that hides an `import()` from bundlers in a string. */
export const HIDES_IMPORT = /\bFunction\s*\([^)]*\bimport\s*\(/;

/** Every node of a syntax tree. */
export function* nodes(root) {
  const pending = [root];
  while (pending.length > 0) {
    const node = pending.pop();
    if (typeof node.type === "string") yield node;
    for (const child of Object.values(node)) if (child && typeof child === "object") pending.push(child);
  }
}

/** Applies edits of the form [start, end, text], which do not overlap. */
export function edited(source, edits) {
  let [result, at] = ["", 0];
  for (const [start, end, text] of edits.sort((a, b) => a[0] - b[0])) {
    result += source.slice(at, start) + text + source.slice(start, end).replace(/[^\n]/g, "");
    at = end;
  }
  return result + source.slice(at);
}

function importEdits(tree) {
  const edits = [];
  for (const { type, start, end, meta } of nodes(tree)) {
    if (type === "ImportExpression") edits.push([start, start + "import".length, "__here.import"]);
    if (type === "MetaProperty" && meta.name === "import") edits.push([start, end, "__here.meta"]);
  }
  return edits;
}

/** CommonJS with each `import()` sent to `__here`. `parser` gives acorn. */
export function fromCommonJs(parser, source) {
  if (!MAY_IMPORT.test(source)) return source;
  const tree = parser().parse(source, { ecmaVersion: "latest", allowReturnOutsideFunction: true });
  return edited(source, importEdits(tree));
}

function declaredBy(node) {
  if (!node) return [];
  if (node.type === "Identifier") return [node.name];
  const parts = node.declarations ?? node.properties ?? node.elements;
  return parts?.flatMap(declaredBy) ?? declaredBy(node.id ?? node.value ?? node.argument ?? node.left);
}

function awaitsAtTop(node) {
  if (!node || typeof node !== "object" || /Function/.test(node.type)) return false;
  if (node.type === "AwaitExpression" || node.await === true || node.kind === "await using") return true;
  return Object.values(node).some(awaitsAtTop);
}

const nameOf = (node) => node.name ?? node.value;

/**
 * An ES module as a generator function. Its first step hands getters of its exports to `__export`, and its second runs
 * its body, so that modules in a cycle see each other's functions.
 *
 * Each request names a module, and lists what is taken from it as pairs of a name here and a name there. A name there
 * of "*" is the whole module.
 */
export function fromModule(parser, source) {
  const tree = parser().parse(source, { ecmaVersion: "latest", sourceType: "module" });
  const edits = /\bimport\s*[(.]/.test(source) ? importEdits(tree) : [];
  const [requests, exported] = [[], []];
  for (const node of tree.body) {
    const { type, start, end, declaration, specifiers = [] } = node;
    if (!/^(Import|Export)/.test(type)) continue;
    if (node.source) {
      requests.push(request(node));
      edits.push([start, end, ";"]);
    } else if (!declaration) {
      exported.push(...specifiers.map((it) => [nameOf(it.exported), it.local.name]));
      edits.push([start, end, ";"]);
    } else if (type === "ExportNamedDeclaration") {
      exported.push(...declaredBy(declaration).map((name) => [name, name]));
      edits.push([start, declaration.start, ";"]);
    } else if (declaration.id && /Declaration$/.test(declaration.type)) {
      exported.push(["default", declaration.id.name]);
      edits.push([start, declaration.start, ";"]);
    } else {
      exported.push(["default", "__default"]);
      const keywordsEnd = source.indexOf("default", start) + "default".length;
      edits.push([start, keywordsEnd, ";const __default ="], [end, end, ";"]);
    }
  }
  const getters = exported.map(([name, local]) => `[${JSON.stringify(name)}, () => ${local}]`);
  const isAsync = source.includes("await") && awaitsAtTop(tree);
  const head = `${isAsync ? "async " : ""}function* (__export) {"use strict"; __export([${getters}]); yield;`;
  return { code: `${head}${edited(source, edits)}\n}`, requests, isAsync };
}

function request({ type, source, specifiers = [], exported }) {
  const found = { specifier: source.value, imports: [], exports: [], exportsAll: false };
  if (type === "ExportAllDeclaration" && exported) found.exports.push([nameOf(exported), "*"]);
  else if (type === "ExportAllDeclaration") found.exportsAll = true;
  for (const it of specifiers) {
    if (it.type === "ExportSpecifier") found.exports.push([nameOf(it.exported), nameOf(it.local)]);
    else if (it.type === "ImportSpecifier") found.imports.push([it.local.name, nameOf(it.imported)]);
    else found.imports.push([it.local.name, it.type === "ImportDefaultSpecifier" ? "default" : "*"]);
  }
  return found;
}
