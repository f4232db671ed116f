import type { Block as HostBlock } from "vivarium:plugin/types@0.1.1";
import { bytes, describe, extra, oneOf, plain, text } from "./host.js";

interface Annotated {
  annotations?: object;
  _meta?: object;
}

/** A blob that the host holds. As content it becomes a reference. */
export interface StoredBlob {
  type: "blob";
  id: string;
  name?: string;
  mimeType: string;
  size: number;
  digest: string;
}

/** MCP's content blocks. `data` may be bytes or base64; put anything large in a blob. */
export type Block = Annotated &
  (
    | { type: "text"; text: string }
    | { type: "image" | "audio"; data: Uint8Array | string; mimeType: string }
    | { type: "resource_link"; uri: string; name: string; description?: string; mimeType?: string }
    | { type: "resource"; resource: { uri: string; mimeType?: string } & ({ text: string } | { blob: string }) }
    /** With `disposition: "never"`, the model sees neither the bytes nor their address. */
    | { type: "blob"; id: string; disposition?: "reference" | "never" }
  );

/** A string is a block of text. */
export type Content = string | Block | readonly (string | Block)[];

/** The text of all the text blocks. */
export function textOf(content: Content): string {
  const one = (block: string | Block) => (typeof block === "string" ? block : block.type === "text" ? block.text : "");
  return [content].flat().map(one).join("");
}

export function toBlocks(content: Content): HostBlock[] {
  if (!Array.isArray(content)) return [toBlock(content as string | Block)];
  // The engine's `map` costs more than a block does.
  return content.length === 1 ? [toBlock(content[0])] : content.map(toBlock);
}

export function toBlock(block: string | Block): HostBlock {
  if (typeof block === "string") return { tag: "text", val: { text: block.toWellFormed(), extra: null } };
  if (typeof block?.type !== "string") {
    throw new TypeError(
      `Content is a string or a block with a \`type\`, not ${describe(block)}. ` +
        "For data, use JSON.stringify, or give the tool an `output` schema.",
    );
  }
  const { annotations, _meta } = block;
  const rest = annotations === undefined && _meta === undefined ? undefined : extra({ annotations, _meta });
  switch (block.type) {
    case "text":
      return { tag: "text", val: { text: text(block.text), extra: rest } };
    case "image":
    case "audio": {
      const data = typeof block.data === "string" ? Uint8Array.fromBase64(block.data) : bytes(block.data);
      return { tag: block.type, val: { data, mimeType: text(block.mimeType), extra: rest } };
    }
    case "blob": {
      const disposition = oneOf(block.disposition ?? "reference", "reference", "never");
      return { tag: "blob", val: { id: text(block.id), disposition, extra: rest } };
    }
    default:
      return { tag: "other", val: JSON.stringify(block) };
  }
}

export function fromBlock(block: HostBlock): Block {
  return block.tag === "other" ? JSON.parse(block.val) : ({ ...plain<object>(block.val), type: block.tag } as Block);
}
