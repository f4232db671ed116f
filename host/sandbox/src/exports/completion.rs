use vivarium_policy::Name;
use wasmtime::Store;

use super::{Entered, Entry, Exports};
use crate::guest::Guest;

pub struct Complete {
    pub handler: Name,
    pub argument: String,
    pub typed: String,
    pub context: Vec<(String, String)>,
}

impl Entry for Complete {
    type Output = Vec<String>;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Vec<String>> {
        exports
            .completion()?
            .call_complete(
                store,
                &self.handler,
                &self.argument,
                &self.typed,
                &self.context,
            )
            .await
    }
}
