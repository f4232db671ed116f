/** Tells agents of changes, when the call commits. */

import * as wit from "vivarium:plugin/changes@0.1.1";
import { host, text } from "./host.js";
import { surface } from "./surface.js";

/** Notifies the agents that subscribed to this resource. */
export const resourceUpdated = (uri: string): void => host(() => wit.resourceUpdated(text(uri)));

/** Notifies agents that a resource's `list` would now answer differently. */
export const resourceListChanged = (): void => host(wit.resourceListChanged);

/**
 * Offers only the tools, prompts and resources whose names pass, until this is called again or the plugin is
 * replaced. Needs `dynamic = true` in `plugin.toml`.
 */
export function offerOnly(isOffered: (name: string) => boolean): void {
  const { tools, prompts, resources, templates } = surface();
  const only = (all: { name: string }[]) => all.filter(({ name }) => isOffered(name));
  host(() => wit.replaceOffering(only(tools), only(prompts), only(resources), only(templates)));
}
