//! `wasi:config/store`, where components written for other hosts look for their settings. It holds
//! the environment.

use wasmtime::{
    StoreContextMut,
    component::{ComponentType, Linker, Lower},
};
use wasmtime_wasi::{cli::WasiCliView as _, p2::bindings::cli::environment::Host as _};

use crate::guest::Guest;

/// Pre-releases match only by their exact version.
const VERSIONS: [&str; 2] = ["0.2.0-draft", "0.2.0-rc.1"];

#[derive(ComponentType, Lower)]
#[component(variant)]
#[expect(
    dead_code,
    reason = "the interface has these errors, and reading the environment meets none"
)]
enum Error {
    #[component(name = "upstream")]
    Upstream(String),
    #[component(name = "io")]
    Io(String),
}

pub(crate) fn link(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    for version in VERSIONS {
        let mut interface = linker.instance(&format!("wasi:config/store@{version}"))?;
        interface.func_wrap(
            "get",
            |mut store: StoreContextMut<'_, Guest>, (key,): (String,)| {
                let found = store
                    .data_mut()
                    .cli()
                    .get_environment()?
                    .into_iter()
                    .find(|(name, _)| *name == key);
                Ok((Ok::<_, Error>(found.map(|(_, value)| value)),))
            },
        )?;
        interface.func_wrap(
            "get-all",
            |mut store: StoreContextMut<'_, Guest>, (): ()| {
                Ok((Ok::<_, Error>(store.data_mut().cli().get_environment()?),))
            },
        )?;
    }
    Ok(())
}
