// Finds where a file loads a module whose name is computed, which esbuild cannot follow, and leaves that to the
// launcher.

import { edited, nodes } from "../launcher/syntax.js";

/** A call whose argument is anything but one plain name. */
const MAY_COMPUTE = /\b(?:import|require)\s*\((?!\s*(["'`])(?![/]|file:)[^"'`$\n]*\1\s*\))/;

/** What the text of an expression is known to begin with, and whether that is all of it. */
function beginning(node) {
  if (node.type === "Literal") return [String(node.value), true];
  if (node.type === "TemplateLiteral") return [node.quasis[0].value.cooked, node.expressions.length === 0];
  return [node.type === "BinaryExpression" ? beginning(node.left)[0] : "", false];
}

/** esbuild follows a plain name, and bundles every file that a relative pattern can match. */
function isFollowed(node) {
  if (node.type === "ConditionalExpression") return isFollowed(node.consequent) && isFollowed(node.alternate);
  const [text, isWhole] = beginning(node);
  return isWhole ? !/^(\/|file:)/.test(text) : /^\.\.?\//.test(text);
}

export function parse(acorn, source) {
  const lenient = { ecmaVersion: "latest", allowReturnOutsideFunction: true, allowAwaitOutsideFunction: true };
  for (const sourceType of ["module", "script"]) {
    try {
      return acorn.parse(source, { ...lenient, sourceType });
    } catch {
      // Source that is neither is TypeScript, or is for esbuild to report.
    }
  }
  return {};
}

/** The source with those loads sent to `__here`, or nothing if it has none. */
export function redirectComputed(acorn, source) {
  if (!MAY_COMPUTE.test(source)) return undefined;
  const edits = [];
  for (const node of nodes(parse(acorn, source))) {
    if (node.type === "ImportExpression" && !isFollowed(node.source)) {
      edits.push([node.start, node.start + "import".length, "__here.import"]);
    } else if (node.callee?.name === "require" && node.type === "CallExpression" && node.arguments.length === 1) {
      if (!isFollowed(node.arguments[0])) edits.push([node.callee.start, node.callee.end, "__here.own(require)"]);
    }
  }
  return edits.length > 0 ? edited(source, edits) : undefined;
}
