// A UMD module hands `require` to a function of its own, in which esbuild takes it for any other parameter.

import { edited, nodes } from "../launcher/syntax.js";
import { parse } from "./computed.mjs";

const MAY_HAND_ON = /\(\s*require\s*[,)]/g;

/** The parameter that gets the module's `require`, where `wrapper` is called with `factory` in the place `index`. */
function receiver(wrapper, factory, index) {
  const name = wrapper.params[index]?.name;
  if (!name || factory.params?.[0]?.name !== "require") return undefined;
  const handsOn = (node) => node.callee?.name === name && node.arguments[0]?.name === "require";
  return [...nodes(wrapper.body)].some(handsOn) ? factory.params[0] : undefined;
}

/** The source with each such parameter renamed, so that the function calls the module's own `require`. */
export function withOwnRequire(acorn, source) {
  if ((source.match(MAY_HAND_ON)?.length ?? 0) < 2) return source;
  const edits = [];
  for (const { callee, arguments: given } of nodes(parse(acorn, source))) {
    if (!callee?.params) continue;
    for (const found of given.map((factory, index) => receiver(callee, factory, index))) {
      if (found) edits.push([found.start, found.end, "__handedRequire"]);
    }
  }
  return edited(source, edits);
}
