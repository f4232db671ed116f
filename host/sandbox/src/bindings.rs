//! The host's side of `wit/`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "plugin",
    imports: {
        "vivarium:plugin/blobs.[method]reader.info": trappable,
        "vivarium:plugin/blobs.[method]reader.read": async | trappable,
        "vivarium:plugin/blobs.[method]writer.finish": async | trappable,
        "vivarium:plugin/blobs.[method]writer.write": async | trappable,
        "vivarium:plugin/blobs.create": async | trappable,
        "vivarium:plugin/blobs.open": async | trappable,
        "vivarium:plugin/call.commit": async,
        "vivarium:plugin/ask.sample": async,
        "vivarium:plugin/channels": async,
        "vivarium:plugin/events.push": async,
        "vivarium:plugin/locks.[method]file.is-free": async | trappable,
        "vivarium:plugin/locks.[method]file.is-in-place": async | trappable,
        "vivarium:plugin/locks.[method]file.try-lock": async | trappable,
        "vivarium:plugin/locks.[method]file.unlock": async | trappable,
        "vivarium:plugin/locks.open": async | trappable,
        "vivarium:plugin/store.get": async,
        "vivarium:plugin/store.scan": async,
    },
    exports: { default: async },
    with: {
        "vivarium:plugin/blobs.reader": crate::imports::blobs::Reader,
        "vivarium:plugin/blobs.writer": crate::imports::blobs::Writer,
        "vivarium:plugin/locks.file": crate::imports::locks::Handle,
    },
    additional_derives: [PartialEq],
});

pub(crate) use exports::vivarium::plugin::{
    background, channel_handler, completion, describe, hooks, inference_results, prompts,
    resources, tools,
};
pub(crate) use vivarium::plugin::{
    ask, blobs, call, changes, channels, events, inference, locks, offering, requests, settings,
    sockets, store, timers, types,
};
