/** What the operator configured. */

import * as wit from "vivarium:plugin/settings@0.1.1";
import { getEnvironment } from "wasi:cli/environment@0.2.12";
import { host, text } from "./host.js";

/** A setting that `plugin.toml` declares: the operator's value, else its default. */
export const get = (name: string): string | undefined => host(() => wit.get(text(name))) ?? undefined;

/** A placeholder, for which the host swaps in the secret at the address and place that `plugin.toml` declares. */
export const secret = (name: string): string => host(() => wit.secret(text(name)));

/** An environment variable that the permit names. */
export const env = (name: string): string | undefined => new Map(host(getEnvironment)).get(name);
