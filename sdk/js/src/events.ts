/** Events for agents. They leave after the commit, and wait in the outbox for whoever is away. */

import * as wit from "vivarium:plugin/events@0.1.1";
import { type Content, toBlocks } from "./content.js";
import { extra, host, json, oneOf, optionalText, text } from "./host.js";

export interface EventOptions {
  /** By default, the feature set of the running handler. */
  feature?: string;
  /** Each is `namespace:value` or `namespace:key=value`. */
  tags?: string[];
  /** Where the event came from. */
  origin?: object;
  /** `caller`, the default, means everyone when the call has no caller. */
  audience?: "caller" | "everyone";
  _meta?: object;
}

/** Queues an event and returns its id. Throws `denied` unless its feature set is enabled and uses `pushEvents`. */
export function push(content: Content, options: EventOptions = {}): string {
  const { feature, tags = [], origin, audience = "caller", ...rest } = options;
  return host(() =>
    wit.push({
      featureSet: optionalText(feature),
      content: toBlocks(content),
      tags: tags.map(text),
      origin: json(origin),
      audience: oneOf(audience, "caller", "everyone"),
      extra: extra(rest),
    }),
  );
}
