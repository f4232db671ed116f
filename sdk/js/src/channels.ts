import * as wit from "vivarium:plugin/channels@0.1.1";
import type { Block as HostBlock, Open, Option, Variant } from "vivarium:plugin/types@0.1.1";
import { type Block, type Content, fromBlock, toBlocks } from "./content.js";
import { PluginError } from "./error.js";
import { extra, host, json, oneOf, optionalText, plain, text, u64 } from "./host.js";
import { type Awaitable, type Gated, Handlers } from "./registry.js";
import { settle } from "./runtime/promise.js";

export interface Channel {
  /** Unique within the plugin. */
  id: string;
  label: string;
  /** `bidirectional` by default. */
  direction?: "inbound" | "outbound" | "bidirectional";
  address?: object;
  metadata?: object;
}

export interface IncomingMessage {
  channelId: string;
  /** Agents tell a repeated delivery by it. */
  messageId: string;
  author: { id: string; name: string };
  content: Content;
  threadId?: string;
  timestamp?: Date | number;
  tags?: string[];
  metadata?: object;
}

export interface Publication {
  channelId: string;
  content: Block[];
  conversationId?: string;
  threadId?: string;
}

/** More of what the agent may publish, or all of it. Never deliver a draft. */
export type Draft = { channelId: string; inferenceId: string; conversationId?: string } & (
  { index: number; delta: string; content?: undefined } | { content: Block[] }
);

interface Opening {
  /** Set when the agent names a channel that is already declared. */
  channelId?: string;
  address?: Record<string, unknown>;
  metadata?: Record<string, unknown>;
}

interface Acknowledgement {
  channelId: string;
  messageId: string;
  intent?: string;
  value?: string;
}

/** What an agent does with a channel. The host has checked the grant, and that the channel exists. */
export interface ChannelHandler {
  /** Needs `channels.publish`. Returns the message's id. */
  publish?(publication: Publication): Awaitable<string | void>;
  /** Needs `channels.lifecycle`. The host declares the channel that this returns. */
  open?(opening: Opening): Awaitable<Channel>;
  close?(channelId: string): Awaitable<unknown>;
  /** Needs `channels.streaming`. */
  preview?(draft: Draft): Awaitable<unknown>;
  /** Needs `channels.acknowledge`. Returns how it was shown, such as an emoji. */
  acknowledge?(acknowledgement: Acknowledgement): Awaitable<string | void>;
  /** Needs `channels.typing`. */
  typing?(channelId: string, isTyping: boolean): Awaitable<unknown>;
}

export interface Channels {
  /** Replaces all the channels of this type. Needs `channels.register`. */
  declare(channels: Channel[]): void;
  /** Queues a message for every subscriber. Needs `channels.incoming`. */
  deliver(message: IncomingMessage): void;
}

const handlers = new Handlers<ChannelHandler>("channel");

/** Declares a type of channel: a place where the agent hears and speaks, such as a chat room. */
export function onChannel(type: string, options: Gated, handler: ChannelHandler): Channels {
  handlers.declare(type, options, handler);
  return { declare: (channels) => host(() => wit.declare(type, channels.map(toChannel))), deliver };
}

function toChannel({ id, label, direction = "bidirectional", address, metadata, ...rest }: Channel): wit.Channel {
  return {
    id: text(id),
    label: text(label),
    direction: { tag: oneOf(direction, "inbound", "outbound", "bidirectional") },
    address: json(address),
    metadata: json(metadata),
    extra: extra(rest),
  };
}

function deliver(message: IncomingMessage): void {
  const { channelId, messageId, author, content, threadId, timestamp, tags = [], metadata, ...rest } = message;
  const { id, name, ...aboutAuthor } = author;
  host(() =>
    wit.deliver({
      channelId: text(channelId),
      messageId: text(messageId),
      threadId: optionalText(threadId),
      author: { id: text(id), name: text(name), extra: extra(aboutAuthor) },
      timestamp: timestamp === undefined ? null : u64(timestamp),
      content: toBlocks(content),
      tags: tags.map(text),
      metadata: json(metadata),
      extra: extra(rest),
    }),
  );
}

const lacks = (type: string, method: string) =>
  new PluginError(`Channels of the type "${type}" have no \`${method}\``, { kind: "invalid" });

type Progress = Variant<{ chunk: [bigint, string]; complete: HostBlock[]; other: string }>;

export const channelExports = {
  open(type: string, { address, metadata, ...rest }: Open<Record<"address" | "metadata", Option<string>>>) {
    const handler = handlers.get(type);
    if (!handler.open) throw lacks(type, "open");
    const objects = {
      address: address ? JSON.parse(address) : undefined,
      metadata: metadata ? JSON.parse(metadata) : undefined,
    };
    return { channel: toChannel(settle(handler.open({ ...plain<Opening>(rest), ...objects }))) };
  },

  publish(type: string, publication: Open<{ content: HostBlock[] }>) {
    const handler = handlers.get(type);
    if (!handler.publish) throw lacks(type, "publish");
    const content = publication.content.map(fromBlock);
    return {
      messageId: optionalText(settle(handler.publish({ ...plain<Publication>(publication), content })) ?? undefined),
    };
  },

  preview(type: string, { progress: { tag, val }, ...rest }: Open<{ progress: Progress }>): void {
    if (tag === "other") return;
    const progress = tag === "chunk" ? { index: Number(val[0]), delta: val[1] } : { content: val.map(fromBlock) };
    settle(handlers.get(type).preview?.({ ...plain<Draft>(rest), ...progress } as Draft));
  },

  acknowledge: (type: string, acknowledgement: Open<object>) =>
    optionalText(settle(handlers.get(type).acknowledge?.(plain(acknowledgement))) ?? undefined),
  close: (type: string, channelId: string) => void settle(handlers.get(type).close?.(channelId)),
  typing: (type: string, channelId: string, isTyping: boolean) =>
    void settle(handlers.get(type).typing?.(channelId, isTyping)),
};
